"""Slices of any lengths, split into tiles with one row count so that they fit in one array.

Each slice has less than one tile of padding, however unequal the slices are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from steadfact.numerics.chunking import ceil_divide
from steadfact.numerics.linalg import iterate_subspace
from steadfact.numerics.typing import AnyArray
from steadfact.parafac2.factors import compute_row_offsets, compute_sum_of_squares, count_rows
from steadfact.parafac2.solvers.array_types import FactorRows, RunFlags, TiledFactor
from steadfact.parafac2.solvers.missing_data import TiledMissingPatterns, fill_missing_cells

# Sums within a tile are unrolled, so compilation time grows with its row count. Heuristic.
_MAX_TILE_ROWS = 24
# The fixed cost of a tile, as an equivalent number of rows. Heuristic.
_TILE_OVERHEAD_ROWS = 4
# Matrix products are faster when the column count is a multiple of this.
_COLUMN_ALIGNMENT = 8
# Data with fewer cells are not sketched. Heuristic.
_MIN_SKETCHED_CELLS = 500_000
# A sketch must be this many times smaller than the data's shorter side. Heuristic.
_MIN_SKETCH_REDUCTION = 3
# Subspace iterations for a sketch. Few are needed, because runs finish on the exact data. Heuristic.
_SKETCH_ITERATION_COUNT = 3


class Sketch(NamedTuple):
    """The low-rank approximation X ≈ scores · basisᵀ, which runs use until their progress slows."""

    scores: Float[AnyArray, "rows size"]
    scores_transposed: Float[AnyArray, "size rows"]
    basis: Float[AnyArray, "K size"]
    basis_transposed: Float[AnyArray, "size K"]

    def multiply_data(self, matrix: Float[Array, "K n"]) -> Float[Array, "rows n"]:
        """Approximate X · matrix."""
        return jnp.matmul(self.scores, jnp.matmul(self.basis_transposed, matrix))

    def multiply_transposed_data(self, matrix: Float[Array, "rows n"]) -> Float[Array, "K n"]:
        """Approximate Xᵀ · matrix."""
        return jnp.matmul(self.basis, jnp.matmul(self.scores_transposed, matrix))


def _multiply_aligned(X: AnyArray, matrix: Array) -> Array:
    """Return X · matrix, computed with the column count padded to a multiple of `_COLUMN_ALIGNMENT`."""
    column_count = matrix.shape[1]
    padded = jnp.pad(matrix, ((0, 0), (0, -column_count % _COLUMN_ALIGNMENT)))
    return jnp.matmul(X, padded)[:, :column_count]


class Tiles(NamedTuple):
    """The tiled data: NumPy arrays on the host, and JAX arrays inside kernels."""

    values: Float[AnyArray, "tiles tile_rows K"]  # zero in the padding; see `fill_missing_cells` for NaN
    # A contiguous copy, because XLA multiplies by a transposed matrix 20 times slower.
    values_transposed: Float[AnyArray, "K rows"]
    valid_mask: Float[AnyArray, "tiles tile_rows"]  # 0 in the padding
    slice_index: Int[AnyArray, " tiles"]
    index_in_slice: Int[AnyArray, " tiles"]
    sum_of_squares: Float[AnyArray, " I"]  # of each slice's observed cells
    missing_patterns: TiledMissingPatterns | None
    sketch: Sketch | None = None

    @property
    def slice_count(self) -> int:
        """The number of slices."""
        return len(self.sum_of_squares)

    @property
    def rows_per_tile(self) -> int:
        """The number of rows in a tile."""
        return self.values.shape[1]

    @property
    def column_count(self) -> int:
        """The number of columns of the data."""
        return self.values.shape[-1]

    @property
    def rows(self) -> Float[AnyArray, "rows K"]:
        """The rows of all tiles, including the padding."""
        return self.values.reshape(-1, self.column_count)

    @property
    def has_approximation(self) -> bool:
        """Whether runs can begin on a sketch or on interpolated rows."""
        if self.sketch is not None:
            return True
        return self.missing_patterns is not None and bool(self.missing_patterns.empty_mask.any())

    @property
    def _has_one_tile_per_slice(self) -> bool:
        return len(self.slice_index) == self.slice_count

    def broadcast_to_tiles(self, per_slice: Float[Array, "I ..."]) -> Float[Array, "tiles ..."]:
        """Repeat each slice's entry for each of its tiles."""
        return per_slice if self._has_one_tile_per_slice else per_slice[self.slice_index]

    def broadcast_to_rows(self, per_slice: Float[Array, "I ..."]) -> Float[Array, "rows ..."]:
        """Repeat each slice's entry for each row of its tiles."""
        return jnp.repeat(self.broadcast_to_tiles(per_slice), self.rows_per_tile, 0)

    def sum_by_slice(self, per_tile: Float[Array, "tiles ..."]) -> Float[Array, "I ..."]:
        """Sum the entries of each slice's tiles."""
        if self._has_one_tile_per_slice:
            return per_tile
        return jax.ops.segment_sum(per_tile, self.slice_index, self.slice_count, indices_are_sorted=True)

    def sum_by_slice_on_host(self, per_tile: NDArray) -> NDArray:
        """Compute `sum_by_slice` in NumPy."""
        return np.add.reduceat(per_tile, np.flatnonzero(self.index_in_slice == 0))

    def _multiply_exact_or_sketch(
        self,
        data: AnyArray,
        multiply_sketch: Callable[[Sketch, Array], Array],
        factor: Array,
        use_approximation: RunFlags,
    ) -> Array:
        """Return data · factor, from the sketch where `use_approximation`. An unused product is skipped."""
        matrix = factor.reshape(data.shape[1], -1)
        shape = (len(data), *factor.shape[-2:])
        sketch = self.sketch
        if sketch is None:
            return jnp.matmul(data, matrix).reshape(shape)
        approximate = jax.lax.cond(
            use_approximation.any(),
            lambda: multiply_sketch(sketch, matrix).reshape(shape),
            lambda: jnp.zeros(shape),
        )
        return jax.lax.cond(
            use_approximation.all(),
            lambda: approximate,
            lambda: jnp.where(use_approximation, approximate, _multiply_aligned(data, matrix).reshape(shape)),
        )

    def multiply_data(self, C: FactorRows, use_approximation: RunFlags) -> TiledFactor:
        """Return XᵢC for all slices."""
        XC = self._multiply_exact_or_sketch(self.rows, Sketch.multiply_data, C, use_approximation)
        XC = XC.reshape(*self.valid_mask.shape, *C.shape[1:])
        if self.missing_patterns is None:
            return XC
        return self.missing_patterns.mask_empty_rows(XC, use_approximation)

    def multiply_transposed_data(self, B: TiledFactor, use_approximation: RunFlags) -> FactorRows:
        """Return Σᵢ XᵢᵀBᵢ."""
        if self.missing_patterns is not None:
            B = self.missing_patterns.mask_empty_rows(B, use_approximation)
        return self._multiply_exact_or_sketch(
            self.values_transposed, Sketch.multiply_transposed_data, B, use_approximation
        )

    def tile_stacked_rows(self, rows: NDArray, padding: NDArray | float = 0.0) -> NDArray:
        """Arrange a matrix with one row for each row of the data in tiles."""
        tiled = np.full((*self.valid_mask.shape, rows.shape[1]), padding)
        tiled[self.valid_mask > 0] = rows
        return tiled


def choose_sketch_size(tiles: Tiles, rank: int) -> int:
    """Return the sketch's dimension for `rank`, or 0 if the data are incomplete or too small to benefit."""
    # An aligned size that exceeds the rank by more than `_COLUMN_ALIGNMENT`.
    size = _COLUMN_ALIGNMENT * (rank // _COLUMN_ALIGNMENT + 2)
    shorter_side = min(tiles.values_transposed.shape)
    is_small = tiles.values.size < _MIN_SKETCHED_CELLS or shorter_side < _MIN_SKETCH_REDUCTION * size
    return 0 if is_small or tiles.missing_patterns is not None else size


def attach_sketch(tiles: Tiles, size: int) -> Tiles:
    """Return the tiles with a sketch of dimension `size`, or with none if `size` is 0."""
    if size == 0:
        return tiles._replace(sketch=None)
    X = np.asarray(tiles.rows)
    Xt = np.asarray(tiles.values_transposed)
    random_basis = np.random.default_rng(0).normal(size=(tiles.column_count, size))
    basis = iterate_subspace(lambda vectors: Xt @ (X @ vectors), random_basis, _SKETCH_ITERATION_COUNT)
    scores = X @ basis
    sketch = Sketch(
        scores=scores, scores_transposed=scores.T.copy(), basis=basis, basis_transposed=basis.T.copy()
    )
    return tiles._replace(sketch=sketch)


def _choose_rows_per_tile(row_counts: NDArray) -> int:
    def compute_cost(rows_per_tile: int) -> int:
        return ceil_divide(row_counts, rows_per_tile).sum() * (rows_per_tile + _TILE_OVERHEAD_ROWS)

    return min(range(1, _MAX_TILE_ROWS + 1), key=compute_cost)


def create_tiles(slices: Sequence[NDArray], data_scale: float, interpolated_rows: NDArray) -> Tiles:
    """Tile the slices divided by `data_scale`, with `interpolated_rows` in their empty rows."""
    row_counts = count_rows(slices)
    column_count = slices[0].shape[1]
    rows_per_tile = _choose_rows_per_tile(row_counts)
    tile_counts = ceil_divide(row_counts, rows_per_tile)
    slice_index = np.repeat(np.arange(len(slices)), tile_counts)
    index_in_slice = np.concatenate([np.arange(count) for count in tile_counts])
    row_in_slice = index_in_slice[:, None] * rows_per_tile + np.arange(rows_per_tile)
    is_valid = row_in_slice < row_counts[slice_index, None]

    values = np.zeros((*is_valid.shape, column_count))
    rows = values.reshape(-1, column_count)
    for X, offset in zip(slices, rows_per_tile * compute_row_offsets(tile_counts), strict=True):
        np.divide(X, data_scale, out=rows[offset : offset + len(X)])
    missing_patterns = fill_missing_cells(values, slice_index, interpolated_rows / data_scale)
    return Tiles(
        values=values,
        values_transposed=rows.T.copy(),
        valid_mask=is_valid.astype(float),
        slice_index=slice_index,
        index_in_slice=index_in_slice,
        sum_of_squares=np.array([compute_sum_of_squares(X) for X in slices]) / data_scale**2,
        missing_patterns=missing_patterns,
    )
