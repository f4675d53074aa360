"""Matching of two sets of components, and the factor match score (FMS)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from steadfact.data.labels import format_labels
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import to_matrix
from steadfact.numerics.linalg import normalize_columns
from steadfact.numerics.typing import AnyArray
from steadfact.protocol import Factor, Fit

#: The conventional congruence from which two components count as equal, as in split-half analysis.
EQUAL_CONGRUENCE = 0.95
# Unit-norm columns with a smaller singular value count as linearly dependent. Heuristic.
_MIN_SINGULAR_VALUE = 1e-7
# The product of two norms between this and its reciprocal neither overflows nor underflows. Columns with
# other norms are rescaled first, which takes several more passes.
_MIN_SAFE_NORM = 1e-100


def _align_rows(first: Factor, second: Factor) -> tuple[Float[np.ndarray, "n R"], Float[np.ndarray, "n R"]]:
    """Return the values of the rows that both factors have, in the same order."""
    if first.row_ids is not None and second.row_ids is not None:
        _, first_indices, second_indices = np.intersect1d(
            first.row_ids, second.row_ids, assume_unique=True, return_indices=True
        )
        if not first_indices.size:
            raise ValueError("Cannot compare the fits: they have no slice in common.")
        return first.values[first_indices], second.values[second_indices]
    if len(first.values) != len(second.values):
        raise ValueError(f"Cannot compare factors with {len(first.values)} and {len(second.values)} rows.")
    if first.labels is None or second.labels is None or first.labels.equals(second.labels):
        return first.values, second.values
    if first.labels.has_duplicates or second.labels.has_duplicates:
        raise ValueError("Cannot match the factors' rows by label, because labels repeat. Make them unique.")
    second_indices = second.labels.get_indexer(first.labels)
    is_unmatched = second_indices < 0
    if is_unmatched.any():
        raise ValueError(
            f"Rows are matched by label, and only the first has {format_labels(first.labels[is_unmatched])}. "
            "Pass arrays to match by position."
        )
    return first.values, second.values[second_indices]


def _normalize_without_overflow(matrix: Float[np.ndarray, "*batch n R"]) -> Float[np.ndarray, "*batch n R"]:
    """Return unit-norm columns for entries of any magnitude. A zero column stays zero."""
    max_magnitudes = abs(matrix).max(-2, keepdims=True)
    normalized, _ = normalize_columns(matrix / np.where(max_magnitudes > 0, max_magnitudes, 1))
    return normalized


def solve_procrustes(
    W: Float[AnyArray, "*batch n R"], target: Float[AnyArray, "*batch n R"]
) -> Float[np.ndarray, "*batch R R"]:
    """Return the orthogonal Q that minimizes ‖W Q − `target`‖."""
    decomposition = np.linalg.svd(W.mT @ target)
    return decomposition.U @ decomposition.Vh


def compute_cosines(
    first: Float[np.ndarray, "*batch n R"], second: Float[np.ndarray, "*batch n S"]
) -> Float[np.ndarray, "*batch R S"]:
    """Return the cosine of each column of `first` with each column of `second`, or 0 for a zero column."""
    with np.errstate(all="ignore"):
        first_norms = np.sqrt(np.einsum("...rc,...rc->...c", first, first))
        second_norms = np.sqrt(np.einsum("...rc,...rc->...c", second, second))
    is_safe = all(
        norms.min() > _MIN_SAFE_NORM and norms.max() < 1 / _MIN_SAFE_NORM
        for norms in (first_norms, second_norms)
    )
    if is_safe:
        return first.mT @ second / (first_norms[..., None] * second_norms[..., None, :])
    return _normalize_without_overflow(first).mT @ _normalize_without_overflow(second)


def compute_span_score(first: Factor, second: Factor) -> float:
    """Return the cosine of the largest principal angle between the spans, or 0 if one is rank-deficient."""
    bases = []
    for matrix in _align_rows(first, second):
        basis, singular_values, _ = np.linalg.svd(_normalize_without_overflow(matrix), full_matrices=False)
        if len(singular_values) < matrix.shape[1] or singular_values[-1] < _MIN_SINGULAR_VALUE:
            return 0.0
        bases.append(basis)
    cosines = np.linalg.svdvals(bases[0].T @ bases[1])
    return min(float(cosines[-1]), 1.0)


def solve_assignment(scores: Float[np.ndarray, "R S"]) -> Int[np.ndarray, " R"]:
    """Return each row's column in the one-to-one matching with the highest total score."""
    # Importing scipy.optimize takes longer than a small fit.
    from scipy.optimize import linear_sum_assignment

    _, column_indices = linear_sum_assignment(scores, maximize=True)
    return column_indices


def compute_factor_cosines(
    first: Sequence[Factor], second: Sequence[Factor]
) -> Float[np.ndarray, "factor R R"]:
    """Return each factor's absolute cosines, for every pair of components."""
    if len(first) != len(second):
        raise ValueError(f"Cannot compare {len(first)} factor matrices with {len(second)}.")
    ranks = {factor.values.shape[1] for factor in (*first, *second)}
    if len(ranks) > 1:
        raise ValueError(f"The factors must all have the same rank (columns); got {sorted(ranks)}.")
    cosines = [compute_cosines(*_align_rows(*pair)) for pair in zip(first, second, strict=True)]
    return np.minimum(np.abs(cosines), 1.0)


def compute_pairwise_scores(first: Sequence[Factor], second: Sequence[Factor]) -> Float[np.ndarray, "R R"]:
    """Return the product over the modes of the absolute cosines, for every pair of components."""
    return compute_factor_cosines(first, second).prod(0)


def compute_matched_scores(first: Sequence[Factor], second: Sequence[Factor]) -> Float[np.ndarray, "R R"]:
    """Return the pairwise scores, with the columns permuted to put the best assignment on the diagonal."""
    scores = compute_pairwise_scores(first, second)
    return scores[:, solve_assignment(scores)]


def _to_factors(source: Fit | DataLike) -> list[Factor]:
    if isinstance(source, Fit):
        return source.components()["fms"]
    is_matrix_sequence = isinstance(source, list | tuple) and len(source) > 0 and np.ndim(source[0]) == 2
    matrices = source if is_matrix_sequence else [source]
    return [
        Factor(
            values=to_matrix(matrix, "a factor", copy=False),
            labels=matrix.index if isinstance(matrix, pd.DataFrame) else None,
        )
        for matrix in matrices
    ]


def factor_match_score(a: Fit | DataLike, b: Fit | DataLike) -> float:
    """Compute the similarity of two sets of components, regardless of their order, signs and scales.

    For each pair of components, the absolute cosines of their columns are multiplied over the modes. The
    score is the mean of these products under the best one-to-one assignment.

    Parameters
    ----------
    a, b : fit, array_like, DataFrame or sequence of matrices
        Two fits, two rows × rank matrices, or two sequences with such a matrix for each mode. Factor
        analyses are compared by their standardized loadings, and PARAFAC2 fits by C and the stacked scaled
        profiles (FMS_aB). Rows that have labels are matched by label.

    Returns
    -------
    float
        The score, from 0 to 1. A zero component contributes 0.

    Examples
    --------
    >>> factor_match_score([[1, 0], [0, 1]], [[0, -2], [3, 0]])
    1.0
    """
    return float(compute_matched_scores(_to_factors(a), _to_factors(b)).diagonal().mean())
