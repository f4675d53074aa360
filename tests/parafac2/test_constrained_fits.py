"""Fits under constraints: against MatCoupLy, planted factors, and separate fits of a subset."""

from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from measure import record_compilations
from numpy.testing import assert_allclose, assert_array_equal
from parafac2_constraints import BALL, POSITIVE, RIDGE, evaluate_factors

import steadfact as sf
from steadfact import constraints as c
from steadfact.data.simulate import shifting_peaks
from tests.parafac2.support import fit_subset

X, TRUE_FACTORS = shifting_peaks((6, 14, 8), rank=2)
RAGGED_SLICES = [matrix[: 14 - 2 * (i % 2)] for i, matrix in enumerate(X)]
pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class UnitMeanSquare(c.Constraint):
    """Each column has mean square 1. Padding or an excluded slice would change the mean."""

    bounded = True

    def prox(self, values, weight):
        return values / jnp.sqrt((values**2).mean(0))


class VariancePenalty(c.Constraint):
    def __init__(self, strength):
        self.strength = strength

    def prox(self, values, weight):
        mean = values.mean(0)
        return mean + (values - mean) * weight / (weight + self.strength)

    def value(self, values):
        return self.strength / 2 * ((values - values.mean(0)) ** 2).sum(0)


REFERENCE_CONSTRAINTS = {
    "several on B": {"B": [c.Smoothness(0.02), POSITIVE], "AC": [POSITIVE, RIDGE]},
    "across slices": {
        "B": c.SliceSmoothness(0.05),
        "A": [POSITIVE, RIDGE],
        "C": [c.TotalVariation(0.002), POSITIVE],
    },
    "simplex": {"C": [c.Simplex(), c.Smoothness(0.05)], "A": c.Box(0, 0.5), "B": POSITIVE},
}


@cache
def compute_matcouply_objective(name, start_count):
    """Return the objective of the best of MatCoupLy's starts, which must have converged."""
    model = sf.Parafac2(
        constraints=REFERENCE_CONSTRAINTS[name], solver="matcouply", starts=start_count, tol=1e-7
    )
    fit = model.fit(X, 2)
    objective, _ = evaluate_factors(model, fit, X)
    assert fit.converged
    assert fit.objective == pytest.approx(objective, rel=1e-5)
    return objective


@pytest.mark.parametrize("name", REFERENCE_CONSTRAINTS)
def test_default_fit_is_feasible_and_reaches_the_matcouply_objective(name):
    model = sf.Parafac2(constraints=REFERENCE_CONSTRAINTS[name])
    fit = model.fit(X, 2)
    objective, max_violation = evaluate_factors(model, fit, X)
    assert max_violation < 2e-5
    assert objective <= 1.001 * compute_matcouply_objective(name, 1)
    assert fit.objective == pytest.approx(objective, rel=1e-5)
    assert fit.diagnostics.loss_history.iloc[-1] == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "start_count"),
    [
        ("several on B", 1),
        ("simplex", 1),
        pytest.param(
            "across slices",
            1,
            marks=pytest.mark.xfail(reason="The first start ends in a local optimum: 0.0425 against 0.0253."),
        ),
        *(pytest.param(name, 5, marks=pytest.mark.exhaustive) for name in REFERENCE_CONSTRAINTS),
    ],
)
def test_objective_matches_matcouply_with_equally_many_starts(name, start_count):
    model = sf.Parafac2(constraints=REFERENCE_CONSTRAINTS[name], starts=start_count)
    objective, max_violation = evaluate_factors(model, model.fit(X, 2), X)
    assert max_violation < 2e-5
    assert objective <= 1.001 * compute_matcouply_objective(name, start_count)


def test_strengths_are_in_data_units_and_do_not_recompile():
    def fit_scaled_data(scale):
        model = sf.Parafac2(constraints={"B": c.L1(0.002 * scale), "AC": [POSITIVE, BALL]})
        return model.fit(X * scale, 2)

    fit = fit_scaled_data(1)
    _, B, C = fit.unnormalized
    with record_compilations() as compilations:
        for scale in (1e-12, 1e12):
            _, scaled_B, _ = fit_scaled_data(scale).unnormalized
            assert_allclose(np.array(scaled_B) / scale, B, atol=1e-6)
    assert not compilations
    assert (np.array(fit.B) == 0).mean() > 0.2
    assert_allclose(np.linalg.norm(C, axis=0), 1)


def test_penalty_that_zeroes_every_component_raises():
    with pytest.raises(ValueError, match="penalty is too strong"):
        sf.Parafac2(constraints={"B": c.L1(10), "AC": [POSITIVE, BALL]}).fit(X, 2)


@pytest.mark.parametrize(
    "constraints",
    [
        {
            "A": [c.TotalVariation(0.002), POSITIVE, BALL],
            "B": [c.Smoothness(0.01), POSITIVE],
            "C": c.Simplex(),
        },
        {"A": UnitMeanSquare(), "B": VariancePenalty(0.2), "C": [POSITIVE, BALL]},
    ],
    ids=["built-in", "custom"],
)
def test_masked_subset_of_ragged_slices_equals_a_separate_fit(constraints):
    model = sf.Parafac2(constraints=constraints)
    slice_indices = np.array([0, 1, 3, 4])
    expected = model.fit([RAGGED_SLICES[i] for i in slice_indices], 2)

    actual = fit_subset(model, RAGGED_SLICES, 2, slice_indices)

    assert actual.converged
    assert actual.objective == pytest.approx(expected.objective, rel=1e-4)
    assert sf.factor_match_score(actual.C, expected.C) > 0.999


def test_fixed_component_is_exact_and_ordered_first():
    A, _, C = TRUE_FACTORS
    minor_component = A.sum(0).argmin()
    zero_slice = A[:, minor_component].argmin()
    fixed_A = np.full((6, 2), np.nan)
    fixed_A[zero_slice, 0] = 0
    # The ripple makes this column multimodal, so it must be exempt from Unimodal.
    fixed_C = C[:, minor_component] + 0.01 * (np.arange(8) % 2)

    def create_model(C_values):
        constraints = {"C": [c.Fixed(C_values), c.Unimodal()], "A": c.Fixed(fixed_A)}
        return sf.Parafac2(non_negative=True, constraints=constraints)

    fit = create_model(fixed_C).fit(X, 2)
    assert_array_equal(fit.unnormalized[2][:, 0], fixed_C)
    assert fit.A[zero_slice, 0] == 0
    assert fit.weights[0] < fit.weights[1]
    assert sf.factor_match_score(fit.C, C) > 0.99

    # Labeled values in reverse order, and a warm start that has the fixed component last.
    init = [matrix[..., [1 - minor_component, minor_component]] for matrix in TRUE_FACTORS]
    warm_fit = create_model(pd.Series(fixed_C)[::-1]).fit(list(map(pd.DataFrame, X)), 2, init=init)
    assert_allclose(warm_fit.C, fit.C, atol=1e-3)


def test_fixed_profiles_with_unequal_cross_products_raise():
    profiles = [np.full((len(matrix), 1), i + 1.0) for i, matrix in enumerate(RAGGED_SLICES)]
    with pytest.raises(ValueError, match="could not meet the constraints"):
        sf.Parafac2(constraints={"B": c.Fixed(profiles)}, max_iter=50).fit(RAGGED_SLICES, 1)
