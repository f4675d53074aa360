import numpy as np
import pandas as pd
import pytest
from bokeh.models import Select
from matplotlib.path import Path as Polygon
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from tests.oracles import mask_random_cells
from tests.plots.inspection import get_glyph_data

# The 97.5th percentile of the standard normal distribution.
Z_95 = 1.959964


def sample_scores(fit, y, draw_count, rng):
    """Draw from a row's posterior by conditioning the joint normal, not by the library's formula."""
    is_observed = ~np.isnan(y)
    W = fit.loadings[is_observed]
    Phi = fit.factor_correlation
    gain = Phi @ W.T @ np.linalg.inv(fit.covariance()[np.ix_(is_observed, is_observed)])
    return rng.multivariate_normal(gain @ (y - fit.mean)[is_observed], Phi - gain @ W @ Phi, draw_count)


@pytest.mark.parametrize("prob", [0.95, 0.5])
def test_ellipses_contain_prob_of_a_correlated_posterior(prob):
    rng = np.random.default_rng(0)
    W = np.kron(np.eye(3), [[0.9], [0.6], [0.5]]) * [1, 0.7, 0.9]
    z = rng.multivariate_normal(np.zeros(3), 0.3 * np.eye(3) + 0.7, 400)
    Y = np.asarray(mask_random_cells(pd.DataFrame(z @ W.T + 0.6 * rng.normal(size=(400, 9))), 0.2))
    # A target that is far from the loadings makes Σz strongly correlated.
    target = sf.Target(W @ [[1, 0, 0.8], [0, 1, 0], [0.8, 0, 1]], oblique=True)
    fit = sf.FactorAnalysis(rotation=target).fit(Y, 3)
    outlines = get_glyph_data(sf.plots.scores(fit, Y[:12], (3, 1), prob=prob), "ellipses")
    for y, xs, ys in zip(Y[:12], outlines["xs"], outlines["ys"], strict=True):
        draws = sample_scores(fit, y, 100_000, rng)[:, [2, 0]]
        coverage = Polygon(np.column_stack([xs, ys])).contains_points(draws).mean()
        standard_error = np.sqrt(prob * (1 - prob) / len(draws))
        assert abs(coverage - prob) < 0.001 + 4 * standard_error
        assert abs(np.corrcoef(draws.T)[0, 1]) > 0.5


def test_a_single_factor_is_drawn_with_intervals(table, table_study):
    fit = table_study.fit
    intervals = get_glyph_data(sf.plots.scores(fit, table, [2], ellipses=400), "ellipses")
    half_width = Z_95 * np.sqrt(fit.latent_covariance[1, 1])
    expected = fit.transform(table)[["F2"]].to_numpy() + np.array([-half_width, half_width])
    assert_allclose(intervals["ys"], expected, atol=1e-6)


def test_covariates_are_aligned_with_the_rows(table, table_study):
    sex = pd.Series(["m", "f", None, "f"] * 100)[::-1]
    data = table.assign(age=table.index / 4)
    layout = sf.plots.scores(table_study, data, covariates={"sex": sex}, color="age")
    assert [name for _, name in layout.select_one({"type": Select}).options] == ["age", "sex", "row"]
    markers = get_glyph_data(layout, "points")
    assert_array_equal(markers["colour1"][:4], [1, 0, np.nan, 0])
    assert_allclose(markers["z1"], table_study.fit.transform(table)["F2"])


def test_an_array_covariate_is_matched_by_position_and_a_series_by_label(table, table_study):
    rows = table.sort_values("a")
    for covariate in rows["b"].to_numpy(), table["b"]:
        layout = sf.plots.scores(table_study, rows, covariates={"x": covariate})
        assert_array_equal(get_glyph_data(layout, "points")["colour0"], rows["b"])
    layout = sf.plots.scores(table_study, rows[:50], covariates=table[["b"]])
    assert_array_equal(get_glyph_data(layout, "points")["colour0"], rows["b"][:50])


def test_a_fit_to_correlations_scores_only_standardized_rows(table):
    fit = sf.FactorAnalysis().fit_covariance(table.corr(), 400, 3)
    with pytest.raises(ValueError, match="standardize the rows"):
        sf.plots.scores(fit, table)
    layout = sf.plots.scores(fit, (table - table.mean()) / table.std())
    assert abs(get_glyph_data(layout, "points")["z0"].mean()) < 1e-9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"factors": (1, 4)}, "numbers from 1"),
        ({"color": "sex"}, "Cannot colour by 'sex'"),
        ({"covariates": {"x": [1, 2]}}, "each of the 400"),
    ],
)
def test_invalid_arguments_are_rejected(table, table_study, arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.plots.scores(table_study, table, **arguments)
