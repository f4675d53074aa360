"""Models that the data do not identify raise an error, and those that they identify are fitted."""

import identification
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfact as sf

MODEL = sf.FactorAnalysis()
ROW_COUNT = 600
# Variable d loads on factor d mod 3.
LOADINGS = np.tile(0.8 * np.eye(3), (7, 1))
COVARIANCE = LOADINGS @ LOADINGS.T + 0.36 * np.eye(21)
LABELS = [f"q{index}" for index in range(21)]
FACTORS = {name: LABELS[index::3] for index, name in enumerate("xyz")}
BLOCKS = {"x": list("abc"), "y": list("def"), "z": list("ghi")}


def simulate_items(factor_correlation=0.0):
    rng = np.random.default_rng(0)
    Phi = factor_correlation + (1 - factor_correlation) * np.eye(3)
    scores = rng.normal(size=(ROW_COUNT, 3)) @ np.linalg.cholesky(Phi).T
    return pd.DataFrame(scores @ LOADINGS.T + 0.6 * rng.normal(size=(ROW_COUNT, 21)), columns=LABELS)


def split_forms(items, shared_columns):
    """Give each half of the rows one half of the columns that are not shared."""
    first_form, second_form = np.array_split(np.setdiff1d(range(items.shape[1]), shared_columns), 2)
    forms = items.copy()
    forms.iloc[: len(items) // 2, second_form] = np.nan
    forms.iloc[len(items) // 2 :, first_form] = np.nan
    return forms


def add_dropouts(table, answer_counts):
    """Add two completion flags, and end the first rows after their `answer_counts` items."""
    counts = np.pad(answer_counts, (0, len(table) - len(answer_counts)), constant_values=table.shape[1])
    is_finished = counts == table.shape[1]
    progress = np.where(is_finished, 100, 10 * counts + np.arange(len(table)) % 10)
    items = table.where(np.arange(table.shape[1]) < counts[:, None])
    return items.assign(Progress=progress, Finished=is_finished.astype(int))


@pytest.mark.parametrize(
    "model",
    [MODEL, sf.FactorAnalysis(prior=sf.Prior()), sf.FactorAnalysis(noise="isotropic")],
    ids=["maximum_likelihood", "prior", "isotropic"],
)
@pytest.mark.parametrize("shared_columns", [[9], [9, 10]])
def test_forms_that_share_fewer_columns_than_rank_raise(model, shared_columns):
    forms = split_forms(simulate_items(), shared_columns)
    with pytest.raises(ValueError, match=rf"Rank 3 .*only through \['q9'.* at most {len(shared_columns)} "):
        model.fit(forms, 3)


def test_sample_rejects_forms_that_share_one_column():
    with pytest.raises(ValueError, match=r"only through \['q9'\]"):
        sf.sample(MODEL, split_forms(simulate_items(), [9]), 3)


@pytest.mark.parametrize("seed", [2000, 2003])
def test_surplus_factor_that_correlates_linked_forms_raises(seed):
    # On these sets, the optimum has a correlation between the forms that is off by more than 0.4.
    rng = np.random.default_rng(seed)
    Y, _ = identification.simulate_items(rng)
    with pytest.raises(ValueError, match=r"implies a correlation of 0\.[4-9]"):
        sf.FactorAnalysis(max_iter=500).fit(identification.split_forms(Y, rng, range(6)), 5)


def test_one_complete_row_does_not_link_forms():
    items = simulate_items()
    forms = split_forms(items, [9])
    forms.iloc[0] = items.iloc[0]
    assert MODEL.rank_limit(forms).rank == 1


def test_forms_whose_shared_columns_measure_one_factor_raise():
    with pytest.raises(ValueError, match=r"\['q6', 'q9', 'q12'\], which measure only 1 of the factors"):
        MODEL.fit(split_forms(simulate_items(), [6, 9, 12]), 3)


@pytest.mark.parametrize(("shared_columns", "rank"), [([9, 10, 11], 3), (range(6, 12), 5)])
def test_linked_forms_recover_unobserved_covariances(shared_columns, rank):
    fit = MODEL.fit(split_forms(simulate_items(), shared_columns), rank)
    assert_allclose(fit.covariance(), COVARIANCE, atol=0.3)


def test_planned_missing_design_recovers_covariances():
    """Each row has two of three blocks, so no column is common to all forms."""
    items = simulate_items().mask(np.arange(ROW_COUNT)[:, None] % 3 == np.arange(21) // 7)

    assert MODEL.rank_limit(items).rank == MODEL.rank_limit(simulate_items()).rank
    assert_allclose(MODEL.fit(items, 3).covariance(), COVARIANCE, atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [None, sf.Prior()])
def test_study_stops_at_highest_identified_rank(prior):
    forms = split_forms(simulate_items(), [9, 10, 11])

    with pytest.warns(sf.FitWarning, match=r"stopped at rank 3.*only through \['q9', 'q10', 'q11'\]"):
        study = sf.select_rank(sf.FactorAnalysis(prior=prior), forms, range(2, 6), repeats=2)

    assert study.rank == 3


@pytest.mark.slow
def test_study_counts_unidentified_fits_as_not_replicating():
    forms = split_forms(simulate_items(), [6, 9, 12])

    with pytest.warns(sf.FitWarning, match="leave unidentified"):
        study = sf.select_rank(MODEL, forms, range(1, 4), repeats=2)

    assert study.rank in (None, 1)
    assert set(study.runs.query("rank == 3")["status"]) == {"unidentified"}


@pytest.mark.slow
def test_shrinkage_prior_may_have_more_factors_than_shared_columns():
    fit = sf.FactorAnalysis(prior=sf.ARD()).fit(split_forms(simulate_items(), [9, 10, 11]), 5)
    assert_allclose(fit.covariance(), COVARIANCE, atol=0.3)


def test_prior_allows_rank_above_maximum_likelihood_limit(table):
    data = table.assign(a=table["a"].iloc[:250], d=table["d"].iloc[150:])

    fit = sf.FactorAnalysis(prior=sf.Prior()).fit(data, 7)

    assert MODEL.rank_limit(data).rank == 5
    correlation = fit.covariance() / np.outer(fit.scale, fit.scale)
    assert_allclose(correlation[6:, 6:], table.corr().iloc[6:, 6:], atol=0.03)


def test_prior_does_not_supply_the_correlation_of_an_uninformed_pair(table):
    # The planted correlation is 0, and the MAP at rank 7 has one of about 0.3 in magnitude.
    data = table.assign(a=table["a"].iloc[:200], d=table["d"].iloc[200:])
    model = sf.FactorAnalysis(prior=sf.Prior())

    fit = model.fit(data, 3)

    assert abs(fit.covariance()[0, 3]) < 0.2 * fit.scale[0] * fit.scale[3]
    with pytest.raises(ValueError, match=r"\['d'\] are linked to \['a'\].*use a lower rank"):
        model.fit(data, 7)


def test_flags_that_are_constant_where_items_are_observed_raise(table):
    data = add_dropouts(table, np.zeros(40, int))
    message = r"\['Progress', 'Finished'\] never vary in the rows that observe \['a', .*'i'\].*drop="

    with pytest.raises(ValueError, match=message):
        MODEL.fit(data, 3)
    with pytest.raises(ValueError, match=message):
        sf.sample(MODEL, data, 3)
    with pytest.raises(ValueError, match=message):
        sf.select_rank(MODEL, data)


@pytest.mark.parametrize("answer_counts", [[3], range(9)], ids=["first_page", "any_item"])
def test_flags_of_partial_responses_raise(table, answer_counts):
    data = add_dropouts(table, np.resize(answer_counts, 45))
    with pytest.raises(ValueError, match=r"\['Progress', 'Finished'\] never vary in the rows .*'i'\]"):
        sf.FactorAnalysis(starts=1, max_iter=300).fit(data, 3)


def test_question_that_decides_whether_item_is_asked_is_fitted():
    items = simulate_items()
    is_asked = items["q0"] + np.random.default_rng(1).normal(size=ROW_COUNT) > 0

    fit = MODEL.fit(items.assign(q0=is_asked.astype(int), q3=items["q3"].where(is_asked)), 3)

    assert_allclose(fit.covariance()[1:, 1:], COVARIANCE[1:, 1:], atol=0.2)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (
            sf.Pattern({"general": list("abcdefghi")} | BLOCKS),
            r"\['general', 'x', 'y', 'z'\].*correlated=False",
        ),
        (sf.Pattern({"x": list("ab")}), r"\['x'\].*\['a', 'b'\] cannot be separated from their noise"),
        (sf.Pattern(BLOCKS | {"y": list("de")}, correlated=False), r"\['y'\].*\['d', 'e'\].*correlated=True"),
        (sf.Pattern({"x": list("abcdef"), "y": list("def")}), r"\['x', 'y'\].*rotated"),
    ],
    ids=["correlated_bifactor", "two_indicators", "uncorrelated_two_indicators", "nested_factor"],
)
def test_unidentified_pattern_raises(table, pattern, message):
    model = sf.FactorAnalysis(prior=pattern)
    rank = len(pattern.factors)

    with pytest.raises(ValueError, match=message):
        model.fit(table, rank)
    with pytest.raises(ValueError, match=message):
        sf.sample(model, table, rank)
    with pytest.raises(ValueError, match=message):
        sf.select_rank(model, table, [rank])


def test_bifactor_pattern_of_thousands_of_variables_is_tested():
    factors = {"general": range(4000)} | {index: range(index, 4000, 20) for index in range(20)}

    sf.FactorAnalysis(prior=sf.Pattern(factors, correlated=False)).validate_rank(21)
    with pytest.raises(ValueError, match="correlated=False"):
        sf.FactorAnalysis(prior=sf.Pattern(factors)).validate_rank(21)


@pytest.mark.parametrize(
    "pattern",
    [
        sf.Pattern({"x": list("abc")}),
        sf.Pattern({"x": list("ab"), "y": list("de")}),
        sf.Pattern(BLOCKS | {"x": list("abcdg")}),
        sf.Pattern(BLOCKS | {"general": list("abcdefghi")}, correlated=False),
        sf.Pattern({"x": list("ab")}, noise_shape=100, noise_scale=30),
    ],
    ids=["three_indicators", "two_indicators", "cross_loadings", "orthogonal_bifactor", "known_noise"],
)
def test_standard_pattern_is_identified(pattern):
    sf.FactorAnalysis(prior=pattern).validate_rank(len(pattern.factors))


@pytest.mark.slow
def test_pattern_raises_if_its_indicator_is_constant(table):
    model = sf.FactorAnalysis(
        prior=sf.Pattern(np.kron(np.eye(3), np.ones((3, 1))), correlated=False), starts=1
    )
    with pytest.raises(ValueError, match=r"\['a', 'b'\] cannot be separated"):
        model.fit(table.assign(c=1.0), 3)


@pytest.mark.slow
def test_pattern_links_forms_only_through_correlated_factors():
    model = sf.FactorAnalysis(prior=sf.Pattern(FACTORS))

    fit = model.fit(split_forms(simulate_items(0.5), [9]), 3)

    assert_allclose(fit.loadings, LOADINGS, atol=0.15)
    with pytest.raises(ValueError, match=r"\['y', 'z'\] fall into groups"):
        model.fit(split_forms(simulate_items(), [9]), 3)


@pytest.mark.slow
def test_pattern_raises_if_two_factors_are_never_observed_together(table):
    data = split_forms(table, [3, 4, 5])
    with pytest.raises(ValueError, match=r"factor\(s\) \['x', 'z'\].*never vary together"):
        sf.FactorAnalysis(prior=sf.Pattern(BLOCKS), starts=1).fit(data, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        (["noise", "d", "g"], "loadings of 'noise' are zero"),
        (["a", "d", "e"], r"loadings of 'e' are a combination of those of \['a', 'd'\]"),
    ],
)
def test_anchors_that_do_not_fix_axes_raise(table, anchors, message):
    data = table.assign(noise=np.random.default_rng(1).normal(size=len(table)))
    model = sf.FactorAnalysis(prior=sf.Triangular(anchors=anchors))

    with pytest.raises(ValueError, match=rf"{message}.*omit anchors="):
        model.fit(data, 3)
    with pytest.raises(ValueError, match=message):
        sf.sample(model, data, 3)


@pytest.mark.slow
@pytest.mark.parametrize("anchors", [None, ["c", "f", "i", "b"]], ids=["default", "given"])
def test_anchor_of_surplus_factor_is_accepted(table, anchors):
    fit = sf.FactorAnalysis(prior=sf.Triangular(anchors=anchors)).fit(table, 4)
    assert_allclose(fit.covariance() / np.outer(table.std(), table.std()), table.corr(), atol=0.06)


@pytest.mark.parametrize("name", ["bfi", "golub", "holzinger_swineford", "lsat7", "wine"])
def test_missing_cells_do_not_unlink_real_data(shared, name):
    data = pd.read_csv(shared / f"factor/{name}.csv")
    incomplete = data.mask(np.random.default_rng(0).random(data.shape) < 0.3)
    expected = min(MODEL.rank_limit(data).rank, incomplete.count().min() - 2)

    assert MODEL.rank_limit(incomplete).rank == expected
