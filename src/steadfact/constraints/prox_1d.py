"""Weighted least-squares fits to sequences: piecewise constant, unimodal and smooth.

Each column of a matrix is one sequence, and all columns advance together. A row of zero weight is
interpolated from its neighbours.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from steadfact.numerics.batched_linalg import TINY

type Columns = Float[Array, "rows columns"]
type PerColumn = Float[Array, " columns"]

# Replaces a zero weight, relative to the column's largest, so that every division is defined.
_MIN_RELATIVE_WEIGHT = 1e-10


def _normalize_weight(values: Columns, weight: Array) -> tuple[Columns, PerColumn]:
    """Return weights from `_MIN_RELATIVE_WEIGHT` to 1, and each column's divisor."""
    weight = jnp.broadcast_to(weight, values.shape)
    max_weight = weight.max(0) + TINY
    return jnp.maximum(weight / max_weight, _MIN_RELATIVE_WEIGHT), max_weight


def _gather_rows(
    table: Float[Array, "rows columns fields"], rows: Int[Array, " columns"]
) -> tuple[Array, ...]:
    """Return each field at a different row for each column."""
    return jnp.unstack(table.at[rows, jnp.arange(len(rows))].get(mode="clip"), axis=1)


class _KnotQueue(NamedTuple):
    """The knots of a piecewise linear derivative, in a double-ended queue for each column."""

    knots: Float[Array, "2*rows columns 3"]  # the location, and the changes of the coefficients a and b
    left: Int[Array, " columns"]
    right: Int[Array, " columns"]
    tail_level: PerColumn  # the derivative's absolute value beyond both ends


class _KnotSearch(NamedTuple):
    """A position in a `_KnotQueue`, where the derivative is a·x + b."""

    knot_index: Int[Array, " columns"]
    a: PerColumn
    b: PerColumn
    has_advanced: Bool[Array, ""]


def _find_crossing(
    knots: Array, start: Array, end: Array, direction: int, a: PerColumn, b: PerColumn, level: PerColumn
) -> tuple[PerColumn, _KnotSearch]:
    """Pop knots from `start` towards `end`, and return the x where the derivative equals `level`."""

    def pop_knot(search: _KnotSearch) -> _KnotSearch:
        x, a_change, b_change = _gather_rows(knots, search.knot_index)
        is_in_queue = direction * (end - search.knot_index) >= 0
        is_passed = is_in_queue & (direction * (search.a * x + search.b - level) < 0)
        return _KnotSearch(
            knot_index=search.knot_index + direction * is_passed,
            a=search.a + direction * is_passed * a_change,
            b=search.b + direction * is_passed * b_change,
            has_advanced=is_passed.any(),
        )

    initial = _KnotSearch(knot_index=start, a=a, b=b, has_advanced=jnp.array(True))
    final = jax.lax.while_loop(lambda search: search.has_advanced, pop_knot, initial)
    return (level - final.b) / jnp.maximum(final.a, _MIN_RELATIVE_WEIGHT), final


def solve_total_variation(values: Columns, weight: Array, strength: Array | float) -> Columns:
    """Minimize ½ Σ weight (x − values)² + strength Σ |xⱼ₊₁ − xⱼ| in linear time (Johnson 2013).

    The derivative of the minimal cost up to a row is piecewise linear in that row's x. The forward pass
    records where it equals ±strength, and the backward pass clips each x to that interval.
    """
    row_count, column_count = values.shape
    weight, max_weight = _normalize_weight(values, weight)
    # Above this bound the fit is constant, and a larger strength would only lose digits.
    level = jnp.minimum(strength / max_weight, 2 * abs(values).sum(0))
    column_indices = jnp.arange(column_count)

    def add_row(queue: _KnotQueue, row: tuple[Array, Array]) -> tuple[_KnotQueue, tuple[Array, Array]]:
        w, y = row
        lower, left = _find_crossing(
            queue.knots, queue.left, queue.right, 1, w, -w * y - queue.tail_level, -level
        )
        upper, right = _find_crossing(
            queue.knots, queue.right, left.knot_index, -1, w, -w * y + queue.tail_level, level
        )
        ends = jnp.stack([left.knot_index - 1, right.knot_index + 1])
        left_knot = jnp.stack([lower, left.a, left.b + level], 1)
        right_knot = jnp.stack([upper, -right.a, level - right.b], 1)
        knots = queue.knots.at[ends, column_indices].set(
            jnp.stack([left_knot, right_knot]), unique_indices=True
        )
        return _KnotQueue(knots=knots, left=ends[0], right=ends[1], tail_level=level), (lower, upper)

    def clip_previous(x: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        previous = jnp.clip(x, *bounds)
        return previous, previous

    zero = jnp.zeros(column_count)
    middle = jnp.full(column_count, row_count)
    empty_queue = _KnotQueue(
        knots=jnp.zeros((2 * row_count, column_count, 3)), left=middle, right=middle - 1, tail_level=zero
    )
    queue, bounds = jax.lax.scan(add_row, empty_queue, (weight[:-1], values[:-1]))
    last_intercept = -weight[-1] * values[-1] - queue.tail_level
    last, _ = _find_crossing(queue.knots, queue.left, queue.right, 1, weight[-1], last_intercept, zero)
    _, earlier = jax.lax.scan(clip_previous, last, bounds, reverse=True)
    return jnp.concatenate([earlier, last[None]])


class _IsotonicBlock(NamedTuple):
    """The last block of equal values in the isotonic fit to a prefix."""

    level: PerColumn
    weight: PerColumn
    start: Int[Array, " columns"]
    explained_before: PerColumn  # the sum of squares that the earlier blocks explain
    has_merged: Bool[Array, ""]


def _fit_isotonic_prefixes(
    values: Columns, weight: Columns, clip: Callable[[Array], Array]
) -> tuple[Columns, Float[Array, "rows+1 columns"]]:
    """Return the last level of the isotonic fit to each prefix, and the sum of squares that it explains."""
    row_count, column_count = values.shape

    def add_row(row: Array, blocks: Array) -> Array:
        def merge_with_previous(block: _IsotonicBlock) -> _IsotonicBlock:
            previous_level, previous_weight, previous_start, explained = _gather_rows(blocks, block.start)
            should_merge = (block.start > 0) & (previous_level >= block.level)
            total_weight = block.weight + should_merge * previous_weight
            level_change = should_merge * (previous_level - block.level) * previous_weight / total_weight
            return _IsotonicBlock(
                level=block.level + level_change,
                weight=total_weight,
                start=jnp.where(should_merge, previous_start.astype(int), block.start),
                explained_before=explained,
                has_merged=should_merge.any(),
            )

        single_row = _IsotonicBlock(
            level=values[row],
            weight=weight[row],
            start=jnp.full(column_count, row),
            explained_before=jnp.zeros(column_count),
            has_merged=jnp.array(True),
        )
        block = jax.lax.while_loop(lambda block: block.has_merged, merge_with_previous, single_row)
        clipped = clip(block.level)
        explained = block.explained_before + block.weight * clipped * (2 * block.level - clipped)
        return blocks.at[row + 1].set(jnp.stack([block.level, block.weight, block.start, explained], 1))

    # Row k holds the level, weight, start and explained sum of squares for the first k rows.
    blocks = jax.lax.fori_loop(0, row_count, add_row, jnp.zeros((row_count + 1, column_count, 4)))
    return blocks[1:, :, 0], blocks[:, :, 3]


def fit_unimodal(values: Columns, weight: Array, clip: Callable[[Array], Array]) -> Columns:
    """Return the closest sequence that rises and then falls, within the bounds of `clip` (Stout 2008)."""

    def append_reversed(columns: Columns) -> Columns:
        return jnp.concatenate([columns, columns[::-1]], 1)

    def accumulate_minimum(minimum: Array, level: Array) -> tuple[Array, Array]:
        minimum = jnp.minimum(minimum, level)
        return minimum, minimum

    row_count = len(values)
    weight, _ = _normalize_weight(values, weight)
    levels, explained = _fit_isotonic_prefixes(append_reversed(values), append_reversed(weight), clip)
    explained_rising, explained_falling = jnp.split(explained, 2, 1)
    peak_index = (explained_rising + explained_falling[::-1]).argmax(0)
    is_in_prefix = jnp.arange(row_count)[:, None] < jnp.concatenate([peak_index, row_count - peak_index])
    _, fitted = jax.lax.scan(
        accumulate_minimum,
        jnp.full(levels.shape[1], jnp.inf),
        jnp.where(is_in_prefix, levels, jnp.inf),
        reverse=True,
    )
    rising, falling = jnp.split(fitted, 2, 1)
    return clip(jnp.minimum(rising, falling[::-1]))


def solve_smoothing(values: Columns, weight: Array, strength: Array | float) -> Columns:
    """Minimize ½ Σ weight (x − values)² + strength Σ (xⱼ₊₁ − xⱼ)², as a Kalman filter and smoother.

    Unlike elimination on the tridiagonal system, this has no cancellation, so it is stable at any strength.
    """
    weight, max_weight = _normalize_weight(values, weight)
    step_variance = max_weight / (2 * strength + TINY * max_weight)

    def filter_row(
        prediction: tuple[Array, Array], row: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        precision, mean = prediction
        w, y = row
        precision += w
        mean += (y - mean) * w / precision
        gain = 1 / (1 + precision * step_variance)
        return (precision * gain, mean), (mean, gain)

    def smooth_row(next_x: Array, filtered: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, gain = filtered
        x = mean + (next_x - mean) * gain
        return x, x

    zero = jnp.zeros_like(max_weight)
    (_, last), filtered = jax.lax.scan(filter_row, (zero, zero), (weight, values))
    _, smoothed = jax.lax.scan(smooth_row, last, filtered, reverse=True)
    return smoothed
