"""The L-BFGS solver on objectives with known optima."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.linear_model import Lasso

from steadfact.factor.density.lbfgs_solver import LbfgsSolver, OptimizerInputs, create_initial_state
from steadfact.numerics.backend import BatchLimits
from steadfact.numerics.batch_solver import create_batch, run_jobs
from steadfact.protocol import Status

SIZE = 6


@dataclass(frozen=True)
class PenalizedRegression:
    def compute_log_density(self, arguments, position):
        X, y, l1_penalty = arguments
        return -((y - X @ position) ** 2).sum() / 2 - l1_penalty * jnp.abs(position).sum()


@dataclass(frozen=True)
class Rosenbrock:
    def compute_log_density(self, arguments, position):
        return -(100 * (position[1:] - position[:-1] ** 2) ** 2 + (1 - position[:-1]) ** 2).sum()


@dataclass(frozen=True)
class VanishingScale:
    """The density of a normal variable at its mean, as a function of log σ. It has no mode."""

    def compute_log_density(self, arguments, position):
        return -position.sum()


@pytest.fixture(scope="module")
def regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, SIZE)) + rng.normal(size=(40, 1))
    return X, X @ [2, -1, 0, 0, 0.5, 0] + 0.3 * rng.normal(size=40)


def solve_from_starts(objective, arguments, starts, max_steps=1000, **overrides):
    """Return the result of each start. `overrides` replace fields of the default `OptimizerInputs`."""
    inputs = OptimizerInputs(
        arguments=arguments,
        row_count=np.float64(40),
        scales=np.ones(SIZE),
        lower_bounds=np.full(SIZE, -np.inf),
        upper_bounds=np.full(SIZE, np.inf),
        nonsmooth_mask=None,
        divergence_thresholds=np.full(SIZE, -np.inf),
    )._replace(**overrides)
    batch = create_batch(
        LbfgsSolver(objective),
        1e-9,
        [(0, start_index) for start_index in range(len(starts))],
        lambda task: (inputs, create_initial_state(starts[task[1]])),
        max_steps=max_steps,
        run_entries=SIZE,
        step_flops=1000,
        limits=BatchLimits(max_size=2, max_entries=1000),
    )
    ((_, results),) = run_jobs([batch], lambda result: result)
    return results


def draw_starts():
    return np.random.default_rng(1).uniform(0.1, 2, (3, SIZE))


def test_scaled_coordinates_give_the_least_squares_solution(regression):
    X, y = regression
    scales = np.linspace(0.5, 3, SIZE)
    expected, (residual_sum,), *_ = np.linalg.lstsq(X, y)

    for result in solve_from_starts(PenalizedRegression(), (X, y, 0.0), draw_starts(), scales=scales):
        assert result.status == Status.CONVERGED
        assert_allclose(result.state.scaled_position * scales, expected, atol=1e-7)
        assert result.loss == pytest.approx(residual_sum / len(y))


def test_bounds_give_the_nonnegative_solution_with_exact_zeros(regression):
    X, y = regression
    expected, _ = nnls(X, y)
    assert (expected == 0).any()

    results = solve_from_starts(
        PenalizedRegression(), (X, y, 0.0), draw_starts(), lower_bounds=np.zeros(SIZE)
    )

    for result in results:
        assert result.status == Status.CONVERGED
        assert_allclose(result.state.scaled_position, expected, atol=1e-7)
        assert_array_equal(result.state.scaled_position == 0, expected == 0)


def test_nonsmooth_mask_gives_the_lasso_solution_with_exact_zeros(regression):
    X, y = regression
    expected = Lasso(alpha=4 / len(y), fit_intercept=False, tol=1e-14, max_iter=10**5).fit(X, y).coef_
    assert (expected == 0).any()
    starts = np.vstack([draw_starts(), np.zeros(SIZE)])

    results = solve_from_starts(
        PenalizedRegression(), (X, y, 4.0), starts, nonsmooth_mask=np.ones(SIZE, bool)
    )

    for result in results:
        assert result.status == Status.CONVERGED
        assert_allclose(result.state.scaled_position, expected, atol=1e-7)
        assert_array_equal(result.state.scaled_position == 0, expected == 0)


def test_rosenbrock_function_converges_in_few_evaluations():
    (result,) = solve_from_starts(Rosenbrock(), (), np.zeros((1, SIZE)))

    assert result.status == Status.CONVERGED
    assert_allclose(result.state.scaled_position, 1, atol=1e-6)
    # Steepest descent needs thousands.
    assert result.steps < 150


def test_step_limit_is_reported():
    (result,) = solve_from_starts(Rosenbrock(), (), np.zeros((1, SIZE)), max_steps=5)

    assert result.status == Status.OUT_OF_ITERATIONS


def test_loss_is_minus_infinity_past_the_divergence_threshold():
    thresholds = np.full(SIZE, -12.0)

    (result,) = solve_from_starts(VanishingScale(), (), np.zeros((1, SIZE)), divergence_thresholds=thresholds)

    assert result.loss == -np.inf
    assert result.steps < 50
