"""Missing cells in the solvers.

An empty row, one with no observed cell, leaves its slice's aᵢ partly unidentified: aᵢ can grow while that
row accounts for more of BᵢᵀBᵢ. So a run begins with interpolated values in empty rows, and then continues
without them to a nearby optimum. The flag `use_approximation` marks the runs that are in the first phase.
If a run inflates its imputed values anyway, `imputation_penalty` gives the missing cells a small weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from steadfact.numerics.batched_linalg import compute_outer_product, materialize, sum_leading_axis
from steadfact.numerics.chunking import halve_to_fit
from steadfact.numerics.typing import AnyArray
from steadfact.parafac2.solvers.array_types import FactorRows, PerRun, RunFlags, TiledFactor

# The patterns are padded to at least this count, so that data of one shape share a compilation. Heuristic.
_MIN_PATTERN_COUNT = 8
# Beyond the first and last observed row, interpolated values shrink by this factor per row. Heuristic.
_EXTRAPOLATION_DECAY = 0.5


class TiledMissingPatterns(NamedTuple):
    """The observed cells of tiled data. Rows with the same pattern share their Gram matrix."""

    observed_mask: Float[
        AnyArray, "patterns K"
    ]  # 1 where observed; elsewhere 0, or see `weight_missing_cells`
    observed_mask_transposed: Float[AnyArray, "K patterns"]
    pattern_index: Int[AnyArray, "tiles tile_rows"]  # of each row
    empty_mask: Float[AnyArray, " patterns"]  # 1 for the pattern of empty rows
    interpolated_sum_of_squares: Float[AnyArray, " I"]  # of each slice's empty rows
    final_interpolation_weight: float = 0.0  # of the interpolated values, after the first phase

    def weight_missing_cells(self, weights: Float[np.ndarray, " patterns"]) -> TiledMissingPatterns:
        """Return patterns whose filled-in cells, zeros or interpolated values, have `weights` in the loss."""
        is_empty = np.asarray(self.empty_mask) > 0
        mask = np.maximum(np.asarray(self.observed_mask), np.where(is_empty, 0, weights)[:, None])
        return self._replace(
            observed_mask=mask,
            observed_mask_transposed=mask.T.copy(),
            final_interpolation_weight=float(weights[is_empty].max(initial=0)),
        )

    def get_interpolation_weight(self, use_approximation: RunFlags) -> PerRun:
        """Return the weight of the interpolated values in each run's loss."""
        return jnp.where(use_approximation, 1.0, self.final_interpolation_weight)

    def mask_empty_rows(self, rows: TiledFactor, use_approximation: RunFlags) -> TiledFactor:
        """Multiply the empty rows by the weight of their interpolated values."""
        is_empty = self.empty_mask[self.pattern_index][..., None, None]
        return rows * (1 - is_empty * (1 - self.get_interpolation_weight(use_approximation)))

    def compute_row_grams(
        self, C: FactorRows, use_approximation: RunFlags
    ) -> Float[Array, "tiles tile_rows R R batch"]:
        """Return, for each row, CᵀC over the columns that are observed in it."""
        is_empty = self.empty_mask[:, None, None, None]
        weight = self.get_interpolation_weight(use_approximation)
        interpolated = is_empty * sum_leading_axis(compute_outer_product(C)) * weight
        observed = jnp.tensordot(self.observed_mask, compute_outer_product(C), 1)
        return materialize(observed + interpolated)[self.pattern_index]

    def compute_column_grams(
        self, B: TiledFactor, use_approximation: RunFlags
    ) -> Float[Array, "K R R batch"]:
        """Return, for each column, BᵀB over the rows that are observed in it."""
        products = compute_outer_product(B.reshape(-1, *B.shape[2:]))
        by_pattern = jax.ops.segment_sum(products, self.pattern_index.ravel(), len(self.observed_mask))
        observed = jnp.tensordot(self.observed_mask_transposed, by_pattern, 1)
        weight = self.get_interpolation_weight(use_approximation)
        return observed + jnp.tensordot(self.empty_mask, by_pattern, 1) * weight


def interpolate_rows(matrix: NDArray, is_observed: Bool[np.ndarray, " rows"]) -> NDArray:
    """Return values for the unobserved rows, interpolated linearly between the observed ones."""
    observed_indices = np.flatnonzero(is_observed)
    target_indices = np.flatnonzero(~is_observed)
    coordinates = np.interp(target_indices, observed_indices, np.arange(len(observed_indices)))
    left = coordinates.astype(int)
    right = np.minimum(left + 1, len(observed_indices) - 1)
    fraction = (coordinates % 1)[:, None]
    values = (1 - fraction) * matrix[observed_indices[left]] + fraction * matrix[observed_indices[right]]
    outside_distance = abs(target_indices - target_indices.clip(observed_indices[0], observed_indices[-1]))
    return _EXTRAPOLATION_DECAY ** outside_distance[:, None] * np.nan_to_num(values)


def interpolate_empty_rows(slices: Sequence[NDArray]) -> Float[np.ndarray, "empty_rows K"]:
    """Return interpolated values for the empty rows of all slices, in order."""
    interpolated = [np.empty((0, slices[0].shape[1]))]
    for X in slices:
        # Checking the first column avoids a full pass over a complete slice.
        if np.isnan(X[:, 0]).any():
            interpolated.append(interpolate_rows(X, ~np.isnan(X).all(1)))
    return np.concatenate(interpolated)


def fill_missing_cells(
    values: Float[np.ndarray, "tiles tile_rows K"],
    slice_index: Int[np.ndarray, " tiles"],
    interpolated_rows: Float[np.ndarray, "empty_rows K"],
) -> TiledMissingPatterns | None:
    """Overwrite NaN in `values`: empty rows with `interpolated_rows`, and other cells with zero.

    Return the patterns, or None if no cell is missing.
    """
    tile_count, tile_rows, column_count = values.shape
    rows = values.reshape(-1, column_count)
    missing_mask = np.isnan(rows)
    if not missing_mask.any():
        return None
    _, first_rows, pattern_index = np.unique(
        np.packbits(missing_mask, 1), return_index=True, return_inverse=True, axis=0
    )
    padded_count = max(halve_to_fit(len(rows), len(first_rows)), _MIN_PATTERN_COUNT)
    first_rows = np.resize(first_rows, padded_count)
    observed_mask = 1.0 - missing_mask[first_rows]

    is_empty_row = missing_mask.all(1)
    rows[missing_mask] = 0
    rows[is_empty_row] = interpolated_rows
    interpolated_sum_of_squares = np.bincount(
        np.repeat(slice_index, tile_rows)[is_empty_row],
        weights=(interpolated_rows**2).sum(1),
        minlength=slice_index[-1] + 1,
    )
    return TiledMissingPatterns(
        observed_mask=observed_mask,
        observed_mask_transposed=observed_mask.T.copy(),
        pattern_index=pattern_index.reshape(tile_count, tile_rows),
        empty_mask=is_empty_row[first_rows].astype(float),
        interpolated_sum_of_squares=interpolated_sum_of_squares.astype(float),
    )
