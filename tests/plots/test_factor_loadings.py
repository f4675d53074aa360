import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadfact as sf
from tests.plots.inspection import get_glyph_data


@pytest.fixture
def standardized_W(table_posterior):
    draws = table_posterior.idata.posterior
    return draws["W"] / np.sqrt((draws["W"] ** 2).sum("factor") + draws["sigma"] ** 2)


def test_posterior_loadings_show_central_intervals(table_posterior, standardized_W):
    intervals = get_glyph_data(sf.plots.loadings(table_posterior, prob=0.8), "F2", "intervals")
    expected = standardized_W.sel(factor="F2").quantile([0.1, 0.9], ("chain", "draw"))
    assert_allclose([intervals["lower1"], intervals["upper1"]], expected)


def test_map_vs_posterior_shows_the_map_and_the_mean_of_the_loadings(table_posterior, standardized_W):
    markers = get_glyph_data(sf.plots.map_vs_posterior(table_posterior), "W", "values")
    assert_allclose(markers["map"], table_posterior.map.standardized_loadings.ravel())
    assert_allclose(markers["mean"], standardized_W.mean(("chain", "draw")).values.ravel())


def test_parafac2_loadings_show_C(tensor_study):
    fit = tensor_study.subset_fit(2, 3)
    assert_allclose(get_glyph_data(sf.plots.loadings(fit), "C2", "values")["value1"], fit.C[:, 1])


def test_loadings_rejects_an_object_without_components(table):
    with pytest.raises(ValueError, match=r"loadings plots a FactorFit or a Parafac2Fit.*got a DataFrame"):
        sf.plots.loadings(table)
