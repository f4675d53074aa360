import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from tests.plots.inspection import get_glyph_data


def test_A_is_colored_by_the_covariates_of_the_fitted_slices(tensor_study):
    fit = tensor_study.subset_fit(2, 3)
    bars = get_glyph_data(sf.plots.amounts(fit, covariates={"dose": np.arange(25) / 2}), "C1", "values")
    assert_allclose(bars["value0"], fit.A[:, 0])
    assert_allclose(bars["colour0"], fit.slice_index / 2)


def test_unscaled_profiles_show_B(tensor_study):
    fit = tensor_study.subset_fit(2, 3)
    lines = get_glyph_data(sf.plots.profiles(fit, scaled=False), "C2", "profiles")
    assert_allclose(lines["ys1"], np.array(fit.B)[..., 1])


def test_duration_labels_become_coordinates_in_days(tensor):
    days = np.arange(20) ** 2
    slices = [pd.DataFrame(X, pd.to_timedelta(days, "D")) for X in tensor]
    fit = sf.Parafac2(non_negative=True).fit(slices, 2)
    assert_array_equal(get_glyph_data(sf.plots.profiles(fit), "C1", "profiles")["xs"][0], days)


def test_slices_with_a_missing_label_are_colored_by_their_order(tensor):
    fit = sf.Parafac2(non_negative=True).fit(dict(zip(["a", None, "c", "d"], tensor, strict=False)), 2)
    assert_array_equal(get_glyph_data(sf.plots.amounts(fit), "C1", "values")["colour0"], [0, 1, 2, 3])


def test_profiles_rejects_a_factor_analysis(table_study):
    with pytest.raises(ValueError, match="plots a Parafac2Fit"):
        sf.plots.profiles(table_study)
