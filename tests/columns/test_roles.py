"""Which numeric columns are fitted."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets

from steadfact import read
from tests.surveys import simulate_metadata, simulate_ratings

ITEMS = [f"q{number}" for number in range(1, 10)]
SCALES = [(1, 5), (0, 3), (1, 7), (0, 10), (-2, 2)]


@pytest.mark.parametrize(("low", "high"), SCALES)
@pytest.mark.parametrize("has_known_names", [True, False])
def test_columns_off_the_rating_scale_are_covariates(low, high, has_known_names):
    ratings = simulate_ratings(low=low, high=high)
    metadata = simulate_metadata()
    if not has_known_names:
        metadata = metadata.drop(columns=["Status", "Finished"]).set_axis(list("vwxyz"), axis=1)

    dataset = read(pd.concat([metadata, ratings], axis=1))

    pd.testing.assert_frame_equal(dataset.data, ratings.astype(float))
    pd.testing.assert_frame_equal(dataset.covariates, metadata)


def test_metadata_may_outnumber_the_items():
    assert list(read(simulate_metadata().join(simulate_ratings(item_count=4))).data) == ITEMS[:4]


def test_platform_metadata_beside_continuous_items_are_covariates(table):
    assert list(read(simulate_metadata(row_count=400).drop(columns="age").join(table)).data) == list(table)


@pytest.mark.parametrize("name", ["patient", "I am up to date", "social_id", "status", "Education", "time"])
@pytest.mark.parametrize(("low", "high"), [(1, 5), (0, 100)])
def test_item_is_fitted_whatever_its_name(name, low, high):
    ratings = simulate_ratings(low=low, high=high).rename(columns={"q4": name})
    assert list(read(ratings).data) == list(ratings)


@pytest.mark.parametrize(("name", "high"), [("site", 5), ("education", 5), ("x", 9), ("x", 2), ("q10", 4)])
def test_unrelated_column_that_could_be_an_item_raises(name, high):
    survey = simulate_ratings().assign(**{name: np.random.default_rng(1).integers(1, high + 1, 200)})

    with pytest.raises(ValueError, match=f"covariates='{name}'"):
        read(survey)
    assert list(read(survey, covariates=name).data) == ITEMS
    assert name in read(survey, columns="*").data


def test_coded_sex_and_sorted_site_are_covariates():
    survey = simulate_ratings().assign(sex=[1, 2, 2, 1] * 50, site=np.repeat([1, 2, 3, 4, 5], 40))
    assert list(read(survey).covariates) == ["sex", "site"]


def test_blocks_on_other_scales_and_skewed_items_are_fitted():
    other_block = simulate_ratings(1, item_count=4, low=0, high=10).add_prefix("nps_")
    survey = simulate_ratings().join(other_block)
    survey["q1"] = survey["q1"].clip(upper=2)
    survey["q2"] = survey["q2"].where(survey.index % 10 > 0, 3.21)

    assert_array_equal(read(survey).data, survey)


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits])
def test_real_measurements_are_read_whole(load):
    measurements = load(as_frame=True).data
    assert_array_equal(read(measurements).data, measurements)


@pytest.mark.parametrize("mean_log_rate", [-2, 0, 2])
@pytest.mark.parametrize("spread", [0.2, 1, 2])
@pytest.mark.parametrize("shape", [(40, 30), (500, 30), (60, 400)])
def test_counts_are_read_whole(mean_log_rate, spread, shape):
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(mean_log_rate, spread, shape[1]) + rng.normal(0, 0.3, (shape[0], 1)))
    counts = pd.DataFrame(rng.poisson(rates)).add_prefix("taxon")

    assert_array_equal(read(counts).data, counts)


def test_dilution_series_is_read_whole():
    peak = np.exp(-(np.linspace(-3, 3, 60) ** 2))
    noise = np.random.default_rng(0).normal(0, 0.002, (12, 60))
    spectra = pd.DataFrame(np.outer(np.arange(1, 13), peak) + noise).add_prefix("nm")

    assert_array_equal(read(spectra).data, spectra)


def test_indicators_do_not_displace_measurements(table):
    indicators = simulate_ratings(1, row_count=400, item_count=12, low=0, high=1)

    assert read(table.join(indicators)).data.shape == (400, 21)
    assert list(read(table.join(indicators.replace({0: "No", 1: "Yes"}))).data) == list(table)


def test_correlated_block_off_the_scale_is_ambiguous_unless_it_holds_totals():
    ratings = simulate_ratings()
    sliders = simulate_ratings(1, item_count=6, low=0, high=100).add_prefix("slider_")
    totals = {f"total{factor}": ratings.iloc[:, factor::3].mean(axis=1) + 0.1 for factor in range(3)}

    with pytest.raises(ValueError, match=r"'slider_q1'.*columns="):
        read(ratings.join(sliders))
    assert list(read(ratings.assign(**totals)).data) == ITEMS


def test_distinct_integers_that_correlate_are_a_measurement(table):
    income = (table["a"].rank() * 97 + 20_000).astype(int)
    assert "income" in read(table.assign(income=income)).data


def test_time_that_jumps_at_a_clock_change_is_not_fitted(table):
    seconds = np.arange(400) * 600.0 - 3600 * (np.arange(400) > 20)
    assert list(read(table.assign(local=seconds)).data) == list(table)


def test_every_column_is_accounted_for():
    notes = pd.DataFrame("text", range(200), [f"comment {number}" for number in range(15)])
    survey = pd.concat([simulate_metadata(), simulate_ratings(item_count=30), notes], axis=1)
    survey = survey.assign(id=range(200), blank=np.nan, unused=1.5)

    description = " ".join(read(survey, drop="unused").format_lines(abbreviate=False))

    assert [name for name in survey if repr(name) not in description] == []
