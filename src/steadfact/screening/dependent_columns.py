"""Exact linear relations between columns: copies, total scores, and a total that all rows share."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.linalg import qr

from steadfact.screening.duplicated_rows import hash_rows
from steadfact.screening.standardization import find_dense_columns, standardize_columns

# A relation is exact if its eigenvalue of the correlation matrix is below this, which allows for a mean
# rating that was saved with one decimal. Heuristic, as are the other values here.
_MAX_NULL_EIGENVALUE = 3e-3
# A relation among two or three columns needs this, as precise measurements of one factor come close.
_MAX_SMALL_RELATION_EIGENVALUE = 1e-5
_MAX_SMALL_RELATION_SIZE = 3
# The next eigenvalue must be this many times larger. Those of smooth spectra fall gradually.
_MIN_EIGENVALUE_GAP = 100
# Smaller eigenvalues are rounding errors.
_EIGENVALUE_FLOOR = 1e-13
# With relations for more than this fraction of the columns, the data have low rank and little noise.
_MAX_RELATION_FRACTION = 0.4
# With fewer rows beyond the number of columns, the smallest eigenvalue is near zero by chance.
_MIN_SURPLUS_ROWS = 10
# A column is part of a relation if its weight is at least this fraction of the largest one.
_MIN_RELATIVE_WEIGHT = 0.01
# The parts of a sum or a mean have equal weights, within this relative tolerance.
_EQUAL_WEIGHT_TOLERANCE = 0.05
# A weighted score, such as a factor score, has at least this many times the weight of any of its parts.
_MIN_WEIGHT_RATIO = 2
# A relation among more than this fraction of the columns is a property of the whole table, such as an average
# reference, and no column could be removed to end its effect.
_MAX_AMBIGUOUS_FRACTION = 0.75
# Standardized columns are copies if they are equal to this many decimals.
_COPY_DECIMALS = 6


class DependentColumns(NamedTuple):
    """The ascending indices of the columns that take part in exact relations."""

    computed: Int[np.ndarray, " _"]  # copies of earlier columns, and composites of other columns
    ambiguous: Int[np.ndarray, " _"]  # one relation among some of the columns, in which none stands out


def _is_positive_definite(matrix: Float[np.ndarray, "D D"]) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


class _Relations(NamedTuple):
    """The exact linear relations between columns."""

    null_space: Float[np.ndarray, "D relation"]  # an orthonormal basis, for standardized columns
    std: Float[np.ndarray, " D"]
    near_null_count: int  # the number of small eigenvalues, including those with no gap above them
    max_eigenvalue: float = 0.0  # of the relations


def _find_relations(rows: Float[np.ndarray, "n D"]) -> _Relations:
    """Search the complete rows or, if they are too few, all rows with zero in the missing cells."""
    column_count = rows.shape[1]
    no_relations = _Relations(
        null_space=np.zeros((column_count, 0)), std=np.ones(column_count), near_null_count=0
    )
    min_row_count = column_count + _MIN_SURPLUS_ROWS
    if len(rows) < min_row_count or column_count < 2:
        return no_relations
    is_complete = ~np.isnan(rows).any(1)
    if not is_complete.all():
        rows = rows[is_complete] if is_complete.sum() >= min_row_count else np.nan_to_num(rows)
    standardized = standardize_columns(rows)
    correlation = standardized.T @ standardized / len(standardized)
    # A constant column is in no relation.
    np.fill_diagonal(correlation, 1)
    if _is_positive_definite(correlation - _MAX_NULL_EIGENVALUE * np.eye(column_count)):
        return no_relations
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    eigenvalues = eigenvalues.clip(_EIGENVALUE_FLOOR)
    is_small = eigenvalues[:-1] < _MAX_NULL_EIGENVALUE
    gap_indices = np.flatnonzero(is_small & (eigenvalues[1:] > _MIN_EIGENVALUE_GAP * eigenvalues[:-1]))
    relation_count = int(gap_indices.max(initial=-1)) + 1
    return _Relations(
        null_space=eigenvectors[:, :relation_count],
        std=rows.std(0),
        near_null_count=int(is_small.sum()),
        max_eigenvalue=float(eigenvalues[:relation_count].max(initial=0)),
    )


def _find_copies(rows: Float[np.ndarray, "n D"]) -> Int[np.ndarray, " copy"]:
    """Return the columns that equal an earlier one up to a change of origin, units or sign."""
    columns = standardize_columns(rows).round(_COPY_DECIMALS).T
    leading_values = columns[np.arange(len(columns)), (columns != 0).argmax(1)]
    return np.flatnonzero(pd.Index(hash_rows(columns * np.sign(leading_values)[:, None])).duplicated())


def _find_unequal_weights(weights: Float[np.ndarray, " member"]) -> Int[np.ndarray, " _"]:
    """Return the indices of the weights whose magnitude differs from the median one."""
    magnitudes = abs(weights)
    return np.flatnonzero(abs(magnitudes / np.median(magnitudes) - 1) > _EQUAL_WEIGHT_TOLERANCE)


def _is_sum_or_mean(weights: Float[np.ndarray, " member"], std: Float[np.ndarray, " member"]) -> bool:
    """Return whether all members but one have equal weights, in the data's units or in standardized ones."""
    return len(weights) <= 2 or any(
        len(_find_unequal_weights(item)) <= 1 for item in (weights / std, weights)
    )


def _identify_composite(weights: Float[np.ndarray, " member"], is_sum_or_mean: bool) -> int | None:
    """Return which member of one relation was computed from the others, or None if that is unclear.

    A total has the opposite sign to all its parts. If some parts were reversed, it still has the largest
    standardized weight, as it has the largest variance. Composites usually follow their parts.
    """
    last_index = len(weights) - 1
    if last_index <= 1:
        return last_index
    is_minority_sign = weights > 0 if 2 * (weights > 0).sum() < len(weights) else weights < 0
    if is_sum_or_mean and np.flatnonzero(is_minority_sign).tolist() == [last_index]:
        return last_index
    # Among three columns, a = b + c is also b = a − c. Columns with a constant total have one sign.
    if last_index == 2 or not is_minority_sign.any():
        return None
    second_magnitude, max_magnitude = np.sort(abs(weights))[-2:]
    if is_sum_or_mean or max_magnitude >= _MIN_WEIGHT_RATIO * second_magnitude:
        return int(abs(weights).argmax())
    return None


def _list_minimal_relations(null_space: Float[np.ndarray, "D relation"]) -> list[Float[np.ndarray, " D"]]:
    """Return a basis in which no relation is a mixture of others, with those of fewest members first."""
    _, pivots = qr(null_space.T, mode="r", pivoting=True)
    basis = np.linalg.solve(null_space[pivots[: null_space.shape[1]]].T, null_space.T)
    basis[abs(basis) < _MIN_RELATIVE_WEIGHT * abs(basis).max(1, keepdims=True)] = 0
    return sorted(basis, key=np.count_nonzero)


def _find_composites(relations: _Relations) -> DependentColumns:
    """Identify a composite in some relation, keep the relations without it, and repeat.

    Relations with unequal weights, as smoothing and detrending leave them, are ignored.
    """
    null_space = relations.null_space
    allows_small_relations = relations.max_eigenvalue < _MAX_SMALL_RELATION_EIGENVALUE
    composites = []
    ambiguous = np.zeros(0, np.intp)
    while null_space.shape[1]:
        for relation in _list_minimal_relations(null_space):
            members = np.flatnonzero(relation)
            if len(members) <= _MAX_SMALL_RELATION_SIZE and not allows_small_relations:
                continue
            is_sum_or_mean = _is_sum_or_mean(relation[members], relations.std[members])
            member_index = _identify_composite(relation[members], is_sum_or_mean)
            if member_index is not None:
                composites.append(members[member_index])
                break
            if is_sum_or_mean and len(members) <= _MAX_AMBIGUOUS_FRACTION * len(relation):
                ambiguous = members
        else:
            break
        ambiguous = ambiguous[:0]
        null_space = null_space @ np.linalg.svd(null_space[[composites[-1]]]).Vh[1:].T
    return DependentColumns(computed=np.array(sorted(composites), np.intp), ambiguous=ambiguous)


def find_dependent_columns(
    rows: Float[np.ndarray, "n D"], max_eigenvalue: float = _MAX_NULL_EIGENVALUE
) -> DependentColumns:
    """Find the columns that other columns determine, up to a residual variance of `max_eigenvalue`.

    Nothing is reported for data with little noise, nor a relation that sparse columns have by chance.
    """
    column_count = rows.shape[1]
    is_repeated = pd.Index(hash_rows(rows)).duplicated()
    distinct_rows = rows[~is_repeated] if is_repeated.any() else rows
    copies = _find_copies(distinct_rows)
    candidates = np.delete(np.arange(column_count), copies)
    relations = _find_relations(distinct_rows[:, candidates] if copies.size else distinct_rows)
    if len(candidates) == 1 or relations.near_null_count > _MAX_RELATION_FRACTION * len(candidates):
        return DependentColumns(computed=copies[:0], ambiguous=copies[:0])
    if relations.max_eigenvalue > max_eigenvalue:
        relations = relations._replace(null_space=relations.null_space[:, :0])
    composites = _find_composites(relations)
    computed = np.union1d(copies, candidates[composites.computed])
    ambiguous = candidates[composites.ambiguous]
    is_dense = find_dense_columns(rows)
    return DependentColumns(
        computed=computed[is_dense[computed]],
        ambiguous=ambiguous if is_dense[ambiguous].sum() > 1 else ambiguous[:0],
    )


def find_offset_direction(rows: Float[np.ndarray, "n D"]) -> Float[np.ndarray, " D"] | None:
    """Return the direction of an offset that was removed from each row, or None if there is none.

    Shares, log-ratios and average-referenced signals have one relation with positive weights in every varying
    column, however the columns were scaled afterwards.
    """
    null_space, std, *_ = _find_relations(rows)
    if null_space.shape[1] != 1:
        return None
    is_varying = np.fmax.reduce(rows) > np.fmin.reduce(rows)
    weights = np.where(is_varying, null_space[:, 0] * np.sign(null_space.sum()), np.inf)
    return std / weights if (weights > _MIN_RELATIVE_WEIGHT * np.median(weights[is_varying])).all() else None
