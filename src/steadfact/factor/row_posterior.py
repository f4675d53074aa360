"""Factor scores and log densities of a table's rows, computed in chunks and for uncorrelated factors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from steadfact.factor.em.e_step_missing import choose_block_size
from steadfact.metrics.row_density import (
    RowPosteriors,
    compute_complete_row_gain,
    compute_log_densities,
    compute_row_posteriors,
)
from steadfact.numerics.chunking import choose_chunk_size, iterate_chunks
from steadfact.numerics.jit_cache import jit_with_lru_cache
from steadfact.numerics.threading import limit_blas_threads, map_partitions

# The row count that `choose_block_size` is given. It is large and fixed, so that one compilation for each
# shape of W serves tables of every length.
_NOMINAL_ROW_COUNT = 2**18
# Array entries in one chunk of rows: 1 MB, which stays in a CPU's cache.
_MAX_CHUNK_ENTRIES = 2**17
# The fraction of a factor's variance that a row must explain to have a Bartlett score. Below it, the
# fraction cannot be told from rounding error. Heuristic.
_MIN_EXPLAINED_FRACTION = 1e-9

# With a Σz for each row, the compiled kernel is faster than LAPACK's call for each matrix.
_compute_incomplete_posteriors = jit_with_lru_cache(compute_row_posteriors)


class ScoredRows(NamedTuple):
    """Some rows of a table, all complete or all incomplete, and their latent posteriors."""

    row_indices: Int[np.ndarray, " n"]  # indices of the rows in the table
    deviations: Float[np.ndarray, "D n"]  # yᵢ − μ, and zero in missing cells
    is_observed: Bool[np.ndarray, " D #n"] | None  # False for constant variables; None if all are True
    posteriors: RowPosteriors

    @property
    def E(self) -> Float[np.ndarray, "n L"]:
        """The regression scores."""
        return np.asarray(self.posteriors.E).T

    @property
    def Sigma_z(self) -> Float[np.ndarray, "#n L L"]:
        """The posterior covariance of the scores. For complete rows, the first axis has length 1."""
        return np.asarray(self.posteriors.Sigma_z).T


class RowScorer:
    """Scores rows in the data's units, given `W` and `sigma2` on the correlation scale.

    A variable whose `scale` is zero is constant, and is treated as missing in every row.
    """

    def __init__(
        self,
        W: Float[np.ndarray, "D L"],
        sigma2: Float[np.ndarray, " D"],
        mean: Float[np.ndarray, " D"],
        scale: Float[np.ndarray, " D"],
    ) -> None:
        self._is_varying = scale > 0
        self._mean = mean
        self._W = W * scale[:, None]
        self._sigma2 = np.where(self._is_varying, sigma2 * scale**2, 1.0)
        self._complete_row_gain = compute_complete_row_gain(self._W, self._sigma2)

    @property
    def complete_row_covariance(self) -> Float[np.ndarray, "L L"]:
        """The Σz of every complete row."""
        return np.asarray(self._complete_row_gain.Sigma_z)

    def map_rows(
        self,
        compute_values: Callable[[ScoredRows], np.ndarray],
        Y: Float[np.ndarray, "N D"],
        value_shape: tuple[int, ...],
    ) -> Float[np.ndarray, "N ..."]:
        """Return a value of `value_shape` for each row of `Y`. Large tables are divided among threads."""
        values = np.empty((len(Y), *value_shape))

        def fill_partition(partition: slice) -> None:
            for rows in self.iterate_posteriors(Y[partition]):
                values[partition][rows.row_indices] = compute_values(rows)

        with limit_blas_threads():
            map_partitions(fill_partition, len(Y), Y.size)
        return values

    def iterate_posteriors(self, Y: Float[np.ndarray, "N D"]) -> Iterator[ScoredRows]:
        """Yield every row of `Y` once, in groups and out of order. NaN marks a missing cell."""
        D = len(self._W)
        block_size = choose_block_size(_NOMINAL_ROW_COUNT, D)
        chunk_size = block_size * choose_chunk_size(block_size * D, _MAX_CHUNK_ENTRIES)
        complete_mask = None if self._is_varying.all() else self._is_varying[:, None]
        for chunk in iterate_chunks(len(Y), chunk_size):
            deviations = Y[chunk] - self._mean
            posteriors = self._complete_row_gain.compute_posteriors(deviations.T)
            # A missing cell makes its row's scores NaN, which saves a pass over the data.
            is_incomplete = np.isnan(np.asarray(posteriors.E)[0])
            complete_indices = np.flatnonzero(~is_incomplete)
            incomplete_indices = np.flatnonzero(is_incomplete)
            selection = complete_indices if len(incomplete_indices) else slice(None)
            yield ScoredRows(
                row_indices=chunk.start + complete_indices,
                deviations=deviations[selection].T,
                is_observed=complete_mask,
                posteriors=posteriors._replace(E=posteriors.E[:, selection]),
            )
            for block in iterate_chunks(len(incomplete_indices), block_size):
                indices = incomplete_indices[block]
                yield self._score_incomplete_rows(chunk.start + indices, deviations[indices], block_size)

    def _score_incomplete_rows(
        self, row_indices: Int[np.ndarray, " n"], deviations: Float[np.ndarray, "n D"], block_size: int
    ) -> ScoredRows:
        row_count = len(deviations)
        is_observed = (~np.isnan(deviations) & self._is_varying).T
        filled = np.where(is_observed, deviations.T, 0)
        padding = ((0, 0), (0, block_size - row_count))
        with jax.enable_x64(True):
            padded_posteriors = _compute_incomplete_posteriors(
                np.pad(filled, padding), np.pad(is_observed.astype(float), padding), self._W, self._sigma2
            )
            posteriors = jax.tree.map(lambda array: np.asarray(array)[..., :row_count], padded_posteriors)
        return ScoredRows(
            row_indices=row_indices, deviations=filled, is_observed=is_observed, posteriors=posteriors
        )

    def compute_bartlett_scores(self, rows: ScoredRows) -> Float[np.ndarray, "n L"]:
        """Return (WᵀΨ⁻¹W)⁻¹WᵀΨ⁻¹(yᵢ − μ) = (I − Σz)⁻¹Eᵢ, or NaN for a row with too few observed cells."""
        # A factor with no loadings has Σz = 1. A 2 in its place in I gives it a zero score, and leaves the
        # other factors determined.
        diagonal = np.where(self._W.any(0), 1.0, 2.0)
        explained_fractions, eigenvectors = np.linalg.eigh(np.diag(diagonal) - rows.Sigma_z)
        divisors = np.where(explained_fractions > _MIN_EXPLAINED_FRACTION, explained_fractions, np.nan)
        inverse = eigenvectors / divisors[:, None] @ eigenvectors.mT
        return (inverse @ rows.E[..., None])[..., 0]

    def compute_log_densities(self, rows: ScoredRows) -> Float[np.ndarray, " n"]:
        """Return the log density of each row's observed cells."""
        return np.asarray(
            compute_log_densities(rows.deviations, rows.is_observed, self._W, self._sigma2, rows.posteriors)
        )
