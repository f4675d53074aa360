"""Proximal operators: one contract for all, and agreement with MatCoupLy or a generic optimizer."""

import jax
import numpy as np
import pandas as pd
import pytest
from matcouply import penalties
from numpy.testing import assert_allclose, assert_array_equal
from parafac2_constraints import compute_penalty, compute_violation
from scipy.optimize import lsq_linear

import steadfact as sf
from steadfact import constraints as c
from steadfact.constraints.base import CrossSlicePenalty
from steadfact.results.state import Variable, get_saved_type

ROW_COUNT = 9
COLUMN_COUNT = 12
# At this weight, a proximal operator is the projection onto the feasible set.
PROJECTION_WEIGHT = 1e12
RNG = np.random.default_rng(0)
UPPER_EDGES = np.triu(RNG.integers(0, 2, (ROW_COUNT, ROW_COUNT)), 1)
ADJACENCY = UPPER_EDGES + UPPER_EDGES.T
LAPLACIAN = np.diag(ADJACENCY.sum(1)) - ADJACENCY
DIFFERENCES = np.diff(np.eye(ROW_COUNT), axis=0)
TRANSITION = RNG.normal(size=(4, 4))
FIXED_VALUES = np.where(RNG.uniform(size=(ROW_COUNT, 2)) < 0.5, np.nan, 1.0)
MATCOUPLY_PAIRS = [
    (c.NonNegative(), penalties.NonNegativity()),
    (c.Box(-0.5, 1), penalties.Box(-0.5, 1)),
    (c.L1(0.7), penalties.L1Penalty(0.7)),
    (c.Ridge(0.7), penalties.GeneralizedL2Penalty(0.35 * np.eye(ROW_COUNT))),
    (c.L2Ball(2), penalties.L2Ball(2)),
    (c.Simplex(), penalties.UnitSimplex()),
    (c.Unimodal(), penalties.Unimodality()),
    (c.Smoothness(0.7), penalties.GeneralizedL2Penalty(0.7 * DIFFERENCES.T @ DIFFERENCES)),
    (c.Smoothness(0.7, LAPLACIAN), penalties.GeneralizedL2Penalty(0.7 * LAPLACIAN)),
    (c.SliceSmoothness(0.7), penalties.TemporalSmoothnessPenalty(0.7)),
    (c.LinearDynamics(0.7, TRANSITION), penalties.LDSPenalty(0.7, TRANSITION)),
]
CONSTRAINTS = [constraint for constraint, _ in MATCOUPLY_PAIRS] + [
    c.TotalVariation(0.7),
    c.Fixed(FIXED_VALUES),
]

_call_prox = jax.jit(lambda constraint, values, weight: constraint.prox(values, weight))
_call_value = jax.jit(lambda constraint, values: constraint.value(values))


def apply_prox(constraint, values, weight):
    with jax.enable_x64(True):
        return np.array(_call_prox(constraint, values, np.broadcast_to(weight, values.shape)))


def evaluate_penalty(constraint, values):
    with jax.enable_x64(True):
        return np.array(_call_value(constraint, values)).sum()


def compute_prox_objective(constraint, x, values, weight):
    return evaluate_penalty(constraint, x) + weight / 2 * ((x - values) ** 2).sum()


def to_matcouply_matrices(constraint, values):
    """For a penalty across slices, each row of `values` holds one slice's 4 × 3 matrix."""
    return list(values.reshape(ROW_COUNT, 4, 3)) if isinstance(constraint, CrossSlicePenalty) else [values]


def draw_inputs(count=5):
    """Yield values and a weight of varying magnitudes, and the generator that drew them."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        values = rng.normal(size=(ROW_COUNT, COLUMN_COUNT)) * 10 ** rng.uniform(-1, 1)
        yield values, 10 ** rng.uniform(-1, 1), rng


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=repr)
def test_prox_is_feasible_optimal_and_idempotent(constraint):
    for values, weight, rng in draw_inputs():
        x = apply_prox(constraint, values, weight)
        objective = compute_prox_objective(constraint, x, values, weight)

        assert compute_violation(constraint, x) < 1e-12
        expected_penalty = compute_penalty(constraint, to_matcouply_matrices(constraint, x))
        assert evaluate_penalty(constraint, x) == pytest.approx(expected_penalty)
        assert_allclose(apply_prox(constraint, x, PROJECTION_WEIGHT), x, atol=1e-8)
        for std in np.geomspace(1e-4, 1, 20):
            perturbed = apply_prox(constraint, x + std * rng.normal(size=x.shape), PROJECTION_WEIGHT)
            assert compute_prox_objective(constraint, perturbed, values, weight) >= objective - 1e-9
        assert np.isfinite(apply_prox(constraint, 0 * values, 1e-150)).all()


@pytest.mark.parametrize(
    ("constraint", "peer"), MATCOUPLY_PAIRS, ids=[repr(pair[0]) for pair in MATCOUPLY_PAIRS]
)
def test_prox_and_value_equal_matcouplys(constraint, peer):
    for values, weight, rng in draw_inputs():
        matrices = to_matcouply_matrices(constraint, values)
        weights = weight * rng.uniform(0.1, 1, len(matrices))
        expected = np.reshape(peer.factor_matrices_update(matrices, weights, matrices), values.shape)

        assert_allclose(apply_prox(constraint, values, weights[:, None]), expected, atol=1e-7)
        assert evaluate_penalty(constraint, values) == pytest.approx(peer.penalty(matrices))


def test_total_variation_solves_its_dual():
    for unrounded_values, weight, rng in draw_inputs(10):
        values = unrounded_values.round(1)  # Rounding creates ties.
        root_weights = np.sqrt(weight * rng.uniform(0.2, 1, (ROW_COUNT, 1)))
        dual_matrix = DIFFERENCES.T / root_weights
        duals = [lsq_linear(dual_matrix, y, (-0.7, 0.7), "bvls").x for y in (values * root_weights).T]
        expected = values - DIFFERENCES.T @ np.transpose(duals) / root_weights**2

        assert_allclose(apply_prox(c.TotalVariation(0.7), values, root_weights**2), expected, atol=1e-9)


@pytest.mark.parametrize(
    "constraint", [c.L2Ball(2), c.Simplex(), c.Unimodal(), c.TotalVariation(0.7)], ids=repr
)
def test_rows_of_zero_weight_are_ignored(constraint):
    has_weight = np.array([0, 1, 1, 0, 0, 1, 1, 1, 0], bool)
    for values, weight, _ in draw_inputs():
        expected = apply_prox(constraint, values[has_weight], weight)

        actual = apply_prox(constraint, values, weight * has_weight[:, None])

        assert_allclose(actual[has_weight], expected, atol=1e-6)


def test_graph_smoothness_interpolates_rows_of_zero_weight():
    values, _, _ = next(draw_inputs())
    weight = np.arange(ROW_COUNT)[:, None] % 3.0
    expected = np.linalg.solve(np.diagflat(weight) + 1.4 * LAPLACIAN, weight * values)

    assert_allclose(apply_prox(c.Smoothness(0.7, LAPLACIAN), values, weight), expected, atol=1e-8)


def restore_from_state(constraint):
    saved_type = get_saved_type(type(constraint))
    state = saved_type.to_state(constraint)
    return saved_type.from_state(
        {key: value.values if isinstance(value, Variable) else value for key, value in state.items()}
    )


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=repr)
def test_saved_state_restores_the_prox(constraint):
    values, weight, _ = next(draw_inputs())

    restored = restore_from_state(constraint)

    assert repr(restored) == repr(constraint)
    assert_array_equal(apply_prox(restored, values, weight), apply_prox(constraint, values, weight))


def test_saved_state_restores_the_labels_and_lengths_of_fixed_values():
    assert restore_from_state(c.Fixed(pd.Series([1.0, 2.0], ["a", "b"]))).labels == ("a", "b")
    assert restore_from_state(c.Fixed([np.ones((2, 1)), np.ones((3, 1))])).lengths == (2, 3)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: c.L1(-1), "not negative"),
        (lambda: c.Ridge("1"), "finite number"),
        (lambda: c.L2Ball(0), "above zero"),
        (lambda: c.Box(1, 0), "below its upper"),
        (lambda: c.Box(np.nan), "finite number"),
        (lambda: c.Smoothness(1, ADJACENCY), "adjacency"),
        (lambda: c.LinearDynamics(1, DIFFERENCES), "square"),
        (lambda: sf.Parafac2(constraints={1: c.Simplex()}), "letters"),
        (lambda: sf.Parafac2(constraints={"B": c.Simplex}), "object from steadfact.constraints"),
        (lambda: sf.Parafac2(constraints={"A": c.SliceSmoothness(1)}), "for mode B"),
        (lambda: sf.Parafac2(non_negative=True, constraints={"C": c.Box(None, -1)}), "no room"),
        (lambda: sf.Parafac2(constraints={"B": c.L1(1)}), "B can shrink while A grows"),
        (lambda: sf.Parafac2(constraints={"B": c.L1(1), "A": c.Ridge(1), "C": c.Box(0)}), "while C grows"),
        (lambda: sf.Parafac2(constraints={"B": c.L1(1), "AC": c.Ridge(0)}), "no effect"),
    ],
)
def test_invalid_constraints_raise_an_error(create, message):
    with pytest.raises(ValueError, match=message):
        create()
