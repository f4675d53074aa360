"""A numerical check that a custom constraint treats each column separately.

The solvers put the columns of different components, slices and starts in one matrix, so a function that
depends on another column, or on a column's index or the number of columns, would give a wrong fit.
"""

from functools import partial
from itertools import product

import jax
import numpy as np
from numpy.typing import NDArray

from steadfact.constraints.base import Constraint

# The weights of the test columns, relative to each other. They differ, as those in a solver do.
_RELATIVE_WEIGHTS = np.array([1.0, 3.0, 0.4])
# A bound or a threshold has an effect only at some magnitudes of the values and weights. Heuristic.
_VALUE_SCALES = (1.0, 1e4, 1e8)
_WEIGHT_SCALES = (1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4, 1e6)
# Results may differ by this fraction of the largest, which allows for an iterative or ill-conditioned method.
_RELATIVE_TOLERANCE = 1e-3
# Results of `prox` may also differ by this fraction of the largest input, which allows for cancellation.
_ROUNDING_TOLERANCE = 1e-12

_CONTRACT = (
    "It must treat each column separately and in the same way, for any number of columns, because the "
    "columns belong to different components, slices and starts. Reduce along axis=0 only."
)


@partial(jax.jit, static_argnames="method_name")
def _call_method(constraint: Constraint, method_name: str, *arguments: NDArray) -> jax.Array:
    return getattr(constraint, method_name)(*arguments)


def _evaluate_method(constraint: Constraint, method_name: str, label: str, *arguments: NDArray) -> NDArray:
    """Return the result of `prox` or `value` with one column for each column of the `arguments`."""
    shape = arguments[0].shape
    expected_shape = shape if method_name == "prox" else shape[1:]
    try:
        result = np.asarray(_call_method(constraint, method_name, *arguments))
    except (TypeError, ValueError) as error:
        # Shape errors have exactly these types. Subclasses, such as JAX's tracer errors, have other causes.
        if type(error) not in (TypeError, ValueError):
            raise
        raise ValueError(f"{label} failed for values of shape {shape}. {_CONTRACT}\n{error}") from error
    if result.size != np.prod(expected_shape):
        raise ValueError(
            f"{label} returned shape {result.shape} for values of shape {shape}; expected {expected_shape}. "
            f"{_CONTRACT}"
        )
    return result.reshape(-1, shape[1])


def _validate_method(constraint: Constraint, method_name: str, name: str, *arguments: NDArray) -> NDArray:
    """Return the method's result for all columns, if it equals the results for one column at a time."""
    label = f"{name}: {type(constraint).__name__}.{method_name}"
    evaluate = partial(_evaluate_method, constraint, method_name, label)
    joint_result = evaluate(*arguments)
    values = arguments[0]
    column_results = [evaluate(*(item[:, [j]] for item in arguments)) for j in range(values.shape[1])]
    max_magnitude = abs(joint_result).max(initial=0, where=np.isfinite(joint_result))
    tolerance = _RELATIVE_TOLERANCE * max_magnitude
    if method_name == "prox":
        tolerance += _ROUNDING_TOLERANCE * abs(values).max()
    if not np.allclose(joint_result, np.hstack(column_results), rtol=0, atol=tolerance, equal_nan=True):
        raise ValueError(
            f"{label} gives a column different results alone and beside other columns. {_CONTRACT}"
        )
    return joint_result


def validate_column_independence(constraint: Constraint, row_count: int, name: str) -> None:
    """Raise a ValueError unless `prox` and `value` treat random columns of `row_count` rows separately.

    `name` identifies the argument in error messages.
    """
    rng = np.random.default_rng(0)
    shape = (row_count, len(_RELATIVE_WEIGHTS))
    with jax.enable_x64(True):
        for value_scale, weight_scale in product(_VALUE_SCALES, _WEIGHT_SCALES):
            values = value_scale * rng.normal(size=shape)
            weight = np.broadcast_to(weight_scale * _RELATIVE_WEIGHTS, shape)
            # A penalty need not be defined outside the range of `prox`.
            feasible_values = _validate_method(constraint, "prox", name, values, weight)
            if constraint.is_penalty:
                _validate_method(constraint, "value", name, feasible_values)
