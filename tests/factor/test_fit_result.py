"""Immutability, anonymous output, scoring at extreme scales and saved state of `FactorFit`."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from tests.oracles import mask_random_cells


@pytest.fixture(scope="module")
def fit(table):
    return sf.FactorAnalysis(prior=sf.Prior()).fit(table, 3)


def save_and_load(fit, directory):
    sf.save(fit, directory / "fit.nc")
    return sf.load(directory / "fit.nc")


def test_stored_arrays_are_read_only(fit):
    arrays = [leaf for leaf in jax.tree.leaves(vars(fit)) if isinstance(leaf, np.ndarray)]

    assert len(arrays) >= 15
    assert not any(array.flags.writeable for array in arrays)


def test_editing_kmo_series_does_not_change_statistics(fit):
    expected = fit.statistics.to_dict()

    kmo_by_variable = fit.statistics.kmo_by_variable
    kmo_by_variable.iloc[0] = -1

    assert fit.statistics.to_dict() == expected


def test_anonymous_headline_omits_row_labels(fit):
    labeled_fit = replace(fit, empty_rows=("patient_17",))

    assert "patient_17" in labeled_fit.format_headline()[-1]
    assert labeled_fit.format_anonymous_headline() == [
        *fit.format_headline(),
        "Rows with no values, which add nothing, are left out.",
    ]


@pytest.mark.parametrize("unit", [1e-135, 1e135])
def test_scores_and_densities_are_equivariant_at_extreme_scales(fit, table, unit):
    Y = mask_random_cells(table, 0.05)
    rescaled_fit = replace(fit, mean=fit.mean * unit, scale=fit.scale * unit)
    log_jacobian = Y.notna().sum(axis=1) * np.log(unit)

    assert_allclose(rescaled_fit.transform(Y * unit), fit.transform(Y), atol=1e-10)
    assert_allclose(rescaled_fit.log_density(Y * unit) + log_jacobian, fit.log_density(Y), atol=1e-9)


@pytest.mark.parametrize(
    "prior",
    [
        sf.Prior(loading_scale={"a": 2}, mean_scale=[1] * 9, noise_shape=3),
        sf.ARD(loading_scale=0.1),
        sf.Horseshoe(),
        sf.Orthogonal(),
        sf.Triangular(anchors=["a", "d", "g"]),
        sf.Pattern({"f": ["a", "b"], "g": ["d", "e"], "h": ["g", "h"]}, correlated=False),
        sf.Pattern(np.kron(np.eye(3), np.ones((3, 1)))),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_prior_survives_save_and_load(fit, prior, tmp_path):
    loaded = save_and_load(replace(fit, model=sf.FactorAnalysis(prior=prior)), tmp_path)

    assert loaded.model.prior == prior
    assert_array_equal(loaded.prior, fit.prior)


def test_labeled_target_survives_save_and_load(fit, table, planted_loadings, tmp_path):
    loadings = pd.DataFrame(np.where(planted_loadings, np.nan, 0), table.columns, list("xyz"))
    model = sf.FactorAnalysis(rotation=sf.Target(loadings, oblique=True))

    loaded = save_and_load(replace(fit, model=model), tmp_path)

    assert loaded.model.rotation.oblique
    pd.testing.assert_frame_equal(loaded.model.rotation.loadings, loadings)
