"""Detection of a step whose output for one row or slice depends on the others, as `X - X.mean(0)` does."""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from steadfact.preprocess.step_calls import StepCall, count_units, select_units, try_step_call

# The two interleaved halves cover every unit and separate neighbors. A single unit exposes a statistic that
# the halves have in common, such as a minimum of zero.
_PROBED_UNITS = (slice(0, None, 2), slice(1, None, 2), slice(0, 1), slice(-1, None))
# Two outputs are equal within this fraction of the column's range, which allows for float32 arithmetic, plus
# this fraction of the value, which allows for float64 rounding in a constant column. Heuristic.
_RANGE_TOLERANCE = 1e-5
_VALUE_TOLERANCE = 1e-12


def depends_on_other_units(
    call: StepCall, rows: NDArray, slice_lengths: Sequence[int] | None, output: NDArray
) -> bool:
    """Return whether `call` on subsets of the units contradicts `output`, or fails on all of them."""
    if count_units(rows, slice_lengths) < 2:
        return False
    column_ranges = np.nan_to_num(np.fmax.reduce(output) - np.fmin.reduce(output))
    tolerances = _RANGE_TOLERANCE * column_ranges
    has_matching_subset = False
    for units in _PROBED_UNITS:
        actual = try_step_call(call, *select_units(rows, slice_lengths, units))
        if actual is None:
            continue
        expected, _ = select_units(output, slice_lengths, units)
        if not np.allclose(actual, expected, rtol=_VALUE_TOLERANCE, atol=tolerances, equal_nan=True):
            return True
        has_matching_subset = True
    return not has_matching_subset


def compute_digest(rows: NDArray, slice_lengths: Sequence[int] | None) -> str:
    """Return a hash of the values and the shape, which is the same on every platform."""
    # NaN has many bit patterns, and validated data have no infinity. Adding 0.0 turns −0.0 into 0.0.
    values = np.where(np.isnan(rows), np.inf, rows + 0.0)
    digest = sha256(np.array([*rows.shape, *(slice_lengths or ())], "<i8").tobytes())
    digest.update(np.ascontiguousarray(values, "<f8").data)
    return digest.hexdigest()
