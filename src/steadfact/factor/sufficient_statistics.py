"""The two forms of a factor model's data: a subset of raw rows, and their sufficient statistics."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from steadfact.data.validation.arrays import MIN_MAGNITUDE
from steadfact.factor.informed_pairs import PairGraph, compute_pair_graph
from steadfact.factor.missing_patterns import WeightedRows, compress_rows
from steadfact.numerics.chunking import choose_chunk_size, iterate_chunks
from steadfact.numerics.threading import allocate_aligned_zeros, limit_blas_threads, map_partitions
from steadfact.results.state import State, Variable, register_saved_type

#: The rounding error allowed in a correlation: that of single precision, or of six printed digits.
CORRELATION_TOLERANCE = 1e-6
# Rounded or single-precision data give a singular correlation matrix squared Cholesky pivots up to this size.
# Heuristic.
_MAX_SINGULAR_PIVOT = 1e-7
# A column is constant if its range is at most this fraction of its maximum: a few float64 rounding errors.
_CONSTANT_TOLERANCE = 1e-15
# The first rows, which show for most columns that they vary. It affects only speed.
_SCREENING_ROW_COUNT = 20
# The approximate number of rows whose mean is subtracted before sums of squares are accumulated. Heuristic.
_ORIGIN_ROW_COUNT = 256
# The entries that are copied at once: 512 kB. Heuristic.
_CHUNK_ENTRIES = 2**16


@register_saved_type("sufficient_statistics")
class SufficientStatistics(NamedTuple):
    """All that the likelihood needs of the data.

    If cells are missing, `rows` and `log_det` describe the data with column means imputed.
    """

    n: int  # the number of non-empty rows
    mean: Float[np.ndarray, " D"]
    scale: Float[np.ndarray, " D"]  # standard deviations; 0 for a constant column
    rows: Float[np.ndarray, "min(n,D) D"]  # rowsᵀrows / len(rows) is the correlation matrix
    log_det: float  # of the varying columns' correlation matrix; −inf if that is singular
    observed_fraction: Float[np.ndarray, " D"]  # the fraction of the n rows that observe each variable
    incomplete: WeightedRows | None = None  # the standardized data, if any varying column has a missing cell
    has_mean: bool = True  # False for a covariance matrix, whose `mean` is set to zero
    empty_rows: tuple[int, ...] = ()  # the indices of rows that observe no varying column
    pair_graph: PairGraph | None = (
        None  # None if every pair is informed; only fitting needs it, so it is not saved
    )

    @property
    def is_varying(self) -> Bool[np.ndarray, " D"]:
        """Whether each column is not constant."""
        return self.scale > 0

    def to_state(self) -> State:
        """Return the state to save."""
        return {
            "row_count": self.n,
            "mean": Variable(("feature",), self.mean),
            "scale": Variable(("feature",), self.scale),
            "correlation_root": Variable(("root_row", "feature"), self.rows),
            "log_determinant": self.log_det,
            "observed_fraction": Variable(("feature",), self.observed_fraction),
            "incomplete_rows": self.incomplete,
            "has_mean": self.has_mean,
            "empty_rows": self.empty_rows,
        }

    @classmethod
    def from_state(cls, state: State) -> SufficientStatistics:
        """Restore the statistics from a saved state."""
        return cls(
            n=state["row_count"],
            mean=state["mean"],
            scale=state["scale"],
            rows=state["correlation_root"],
            log_det=state["log_determinant"],
            observed_fraction=state["observed_fraction"],
            incomplete=state["incomplete_rows"],
            has_mean=state["has_mean"],
            empty_rows=tuple(state["empty_rows"]),
        )


@register_saved_type("row_subset")
class RowSubset(NamedTuple):
    """The rows `Y[row_indices]`, without a copy: all subsets of a table refer to the same `Y`."""

    Y: Float[np.ndarray, "N D"]
    row_indices: NDArray[np.intp]
    has_missing: bool  # whether Y contains NaN, in any row

    @classmethod
    def from_matrix(cls, Y: Float[np.ndarray, "N D"]) -> RowSubset:
        """Return the subset of all rows."""
        # The minimum propagates NaN, and needs no temporary mask.
        return cls(Y=Y, row_indices=np.arange(len(Y)), has_missing=bool(np.isnan(Y.min())))

    def select_cells(self) -> Float[np.ndarray, "n D"]:
        """Return the subset's rows, without a copy if they are all of `Y`."""
        return self.Y if len(self.row_indices) == len(self.Y) else self.Y[self.row_indices]

    def find_varying_columns(self) -> Bool[np.ndarray, " D"]:
        """Return a mask of the columns that are not constant within the subset."""
        is_varying = _has_nonzero_range(self.Y[self.row_indices[:_SCREENING_ROW_COUNT]])
        undecided = np.flatnonzero(~is_varying)
        is_varying[undecided] = _has_nonzero_range(self.Y[np.ix_(self.row_indices, undecided)])
        return is_varying

    def to_state(self) -> State:
        """Return the state to save."""
        return {
            "data": Variable(("row", "feature"), self.Y),
            "row_indices": Variable(("subset_row",), self.row_indices),
            "has_missing": self.has_missing,
        }

    @classmethod
    def from_state(cls, state: State) -> RowSubset:
        """Restore the subset from a saved state."""
        return cls(Y=state["data"], row_indices=state["row_indices"], has_missing=state["has_missing"])


def _has_nonzero_range(rows: NDArray) -> NDArray[np.bool_]:
    """Return whether each column's values, ignoring NaN, differ by more than rounding error."""
    maximum = np.fmax.reduce(rows)
    return maximum - np.fmin.reduce(rows) > _CONSTANT_TOLERANCE * abs(maximum)


def _subtract_column_means(rows: NDArray) -> NDArray:
    """Center `rows` in place and return the means. Subtracting row 0 first makes constants exactly zero."""
    origin = rows[0].copy()
    rows -= origin
    shift = np.ones(len(rows)) @ rows / len(rows)
    rows -= shift
    return origin + shift


def _compute_singular_root(correlation: NDArray) -> NDArray:
    """Return R with RᵀR = `correlation`, for a matrix that has no Cholesky factor."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    if eigenvalues[0] < -CORRELATION_TOLERANCE * np.sqrt(len(correlation)):
        raise ValueError(
            "The matrix is not positive semi-definite (an eigenvalue of its correlations is "
            f"{eigenvalues[0]:.3g}), so no data could have it. Pairwise deletion, rounding or a typing "
            "error can cause this."
        )
    root = (eigenvectors * np.sqrt(eigenvalues.clip(0))).T
    return root / np.linalg.norm(root, axis=0)


def compute_covariance_statistics(
    covariance: Float[np.ndarray, "D D"], n: int, mean: Float[np.ndarray, " D"] | None = None
) -> SufficientStatistics:
    """Return the statistics of `n` rows with this symmetric covariance, and this mean if it is known."""
    scale = np.sqrt(np.diag(covariance))
    is_varying = scale > 0
    divisor = np.where(is_varying, scale, 1)
    correlation = covariance / divisor / divisor[:, None]
    np.fill_diagonal(correlation, 1)
    try:
        root = np.linalg.cholesky(correlation, upper=True)
        pivots = np.diag(root) ** 2
        log_det = float(np.log(pivots).sum()) if pivots.min() > _MAX_SINGULAR_PIVOT else -np.inf
    except np.linalg.LinAlgError:
        root = _compute_singular_root(correlation)
        log_det = -np.inf
    root *= np.sqrt(len(root)) * is_varying
    return SufficientStatistics(
        n=n,
        mean=np.zeros(len(scale)) if mean is None else mean,
        scale=scale,
        rows=root,
        log_det=log_det,
        observed_fraction=np.ones(len(scale)),
        has_mean=mean is not None,
    )


def _compute_wide_statistics(Y: NDArray, row_indices: NDArray, is_varying: NDArray) -> SufficientStatistics:
    """For n ≤ D, where the standardized rows are the smallest root of the correlation matrix."""
    n = len(row_indices)
    D = Y.shape[1]
    rows = allocate_aligned_zeros((n, D))
    mean = np.empty(D)
    scale = np.empty(D)
    chunk_size = choose_chunk_size(n, _CHUNK_ENTRIES)

    def standardize_columns(partition: slice) -> None:
        for columns in iterate_chunks(partition, chunk_size):
            chunk = Y[row_indices, columns]
            mean[columns] = _subtract_column_means(chunk)
            scale[columns] = np.sqrt(np.einsum("nd,nd->d", chunk, chunk) / n) * is_varying[columns]
            inverse_scale = 1 / np.where(scale[columns] > 0, scale[columns], np.inf)
            np.multiply(chunk, inverse_scale, out=rows[:, columns])

    map_partitions(standardize_columns, D, rows.size)
    return SufficientStatistics(
        n=n, mean=mean, scale=scale, rows=rows, log_det=-np.inf, observed_fraction=np.ones(D)
    )


def _compute_tall_statistics(Y: NDArray, row_indices: NDArray, is_varying: NDArray) -> SufficientStatistics:
    """For n > D, accumulate the covariance matrix in one pass, without a copy of all the rows."""
    n = len(row_indices)
    D = Y.shape[1]
    # Deviations from an approximate mean avoid cancellation when the data have a large offset.
    origin = _subtract_column_means(Y[row_indices[:: max(n // _ORIGIN_ROW_COUNT, 1)]])
    # With at least 2D rows in a chunk, its product costs more than adding the D × D result.
    chunk_size = max(2 * D, _CHUNK_ENTRIES // D)

    def accumulate_sums(partition: slice) -> tuple[NDArray, NDArray]:
        total = np.zeros(D)
        scatter = np.zeros((D, D))
        for chunk in iterate_chunks(partition, chunk_size):
            chunk_indices = row_indices[chunk]
            rows = np.ascontiguousarray(Y[chunk_indices])
            rows -= origin
            total += np.ones(len(rows)) @ rows
            scatter += rows.T @ rows
        return total, scatter

    totals, scatters = zip(*map_partitions(accumulate_sums, n, n * D), strict=True)
    shift = sum(totals) / n
    covariance = (sum(scatters) / n - np.outer(shift, shift)) * is_varying * is_varying[:, None]
    return compute_covariance_statistics(covariance, n, origin + shift)


def _compute_complete_statistics(
    Y: NDArray, row_indices: NDArray, is_varying: NDArray
) -> SufficientStatistics:
    if len(row_indices) <= Y.shape[1]:
        return _compute_wide_statistics(Y, row_indices, is_varying)
    return _compute_tall_statistics(Y, row_indices, is_varying)


def _compute_incomplete_statistics(
    Y: NDArray, row_indices: NDArray, is_varying: NDArray
) -> SufficientStatistics:
    is_missing = np.isnan(Y)[row_indices]
    first_observed_rows = row_indices[is_missing.argmin(0)]
    origin = np.nan_to_num(Y[first_observed_rows, np.arange(Y.shape[1])])
    # A value in a constant column carries no information about its row.
    is_empty_row = (is_missing | ~is_varying).all(1) & is_varying.any()
    nonempty_indices = row_indices[~is_empty_row]
    values = np.ascontiguousarray(Y[nonempty_indices])
    is_missing = is_missing[~is_empty_row]
    n = len(values)
    observed_counts = np.maximum(n - is_missing.sum(0), 1)

    # Center each column on the mean of its observed cells, and impute that mean.
    values -= origin
    np.copyto(values, 0, where=is_missing | ~is_varying)
    shift = np.ones(n) @ values / observed_counts
    values -= shift
    np.copyto(values, 0, where=is_missing)
    imputed = _compute_complete_statistics(values, np.arange(n), is_varying)

    observed_fraction = np.where(is_varying, observed_counts / n, 1)
    statistics = imputed._replace(
        mean=origin + shift,
        scale=imputed.scale / np.sqrt(observed_fraction),
        empty_rows=tuple(row_indices[is_empty_row].tolist()),
    )
    if observed_fraction.min() == 1:
        return statistics
    values /= np.where(statistics.is_varying, statistics.scale, np.inf)
    np.copyto(values, np.nan, where=is_missing & is_varying)
    rows = compress_rows(values)
    return statistics._replace(
        observed_fraction=observed_fraction,
        incomplete=rows,
        pair_graph=compute_pair_graph(rows, statistics.is_varying),
    )


def compute_statistics(data: RowSubset | SufficientStatistics) -> SufficientStatistics:
    """Compute the sufficient statistics of raw rows. Statistics are returned unchanged."""
    if isinstance(data, SufficientStatistics):
        return data
    with limit_blas_threads():
        is_varying = data.find_varying_columns()
        if data.has_missing:
            statistics = _compute_incomplete_statistics(data.Y, data.row_indices, is_varying)
        else:
            statistics = _compute_complete_statistics(data.Y, data.row_indices, is_varying)
    # The squares of tiny deviations underflow, and the column would be treated as constant.
    underflowing_columns = np.flatnonzero(is_varying & (statistics.scale < MIN_MAGNITUDE))
    if underflowing_columns.size:
        raise ValueError(
            f"Column {underflowing_columns[0]} (from 0) varies by less than {MIN_MAGNITUDE:g}. "
            "Rescale the data."
        )
    return statistics
