"""Linear algebra in NumPy that several models share."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray
from scipy.linalg import eigh

from steadfact.numerics.chunking import iterate_chunks
from steadfact.numerics.threading import map_partitions

# Up to this many rows, an exact eigendecomposition of the Gram matrix is about as fast as a randomized one.
_MAX_EXACT_ROWS = 300
# Oversampling and iterations of the randomized solver. Tuned: its results only initialize other solvers.
_OVERSAMPLING = 13
_ITERATION_COUNT = 2
# Columns that are scaled at once, which bounds the temporary copy.
_CHUNK_COLUMNS = 512
# Relative differences below this do not decide a sign. It is ten times the error in PARAFAC2's factors,
# which is about the square root of its default tolerance on the loss.
_SIGN_TOLERANCE = 0.01


def compute_signs(values: NDArray) -> NDArray:
    """Return -1.0 for negative values and 1.0 for all others, including zero."""
    return np.where(values < 0, -1.0, 1.0)


def compute_column_signs(matrix: Float[np.ndarray, "*batch n R"]) -> Float[np.ndarray, "*batch R"]:
    """Return the sign of each column's sum, or of its largest entry if the sum is negligible beside its norm.

    Of entries with nearly equal magnitudes, the first counts as the largest. So rounding decides no sign in a
    centered or antisymmetric column, and negating a nonzero column negates its sign.
    """
    sums = matrix.sum(-2)
    is_negligible = abs(sums) < _SIGN_TOLERANCE * np.linalg.norm(matrix, axis=-2)
    columns = matrix.mT[is_negligible]
    magnitudes = abs(columns)
    is_largest = magnitudes >= (1 - _SIGN_TOLERANCE) * magnitudes.max(1, keepdims=True)
    signs = compute_signs(sums)
    signs[is_negligible] = compute_signs(columns[np.arange(len(columns)), is_largest.argmax(1)])
    return signs


def normalize_columns(matrix: Float[np.ndarray, "*batch n R"]) -> tuple[NDArray, NDArray]:
    """Return the columns with unit norm, and their norms. A zero column stays zero."""
    norms = np.linalg.norm(matrix, axis=-2)
    return matrix / np.where(norms > 0, norms, 1)[..., None, :], norms


def iterate_subspace(
    multiply: Callable[[NDArray], NDArray], initial_basis: Float[np.ndarray, "n k"], iteration_count: int
) -> Float[np.ndarray, "n k"]:
    """Return an orthonormal basis near the leading eigenvectors of a positive semidefinite operator.

    `multiply` applies the operator to the columns of a matrix.
    """
    basis = initial_basis
    for _ in range(iteration_count):
        basis = np.linalg.qr(multiply(basis)).Q
    return basis


def compute_leading_components(
    rows: Float[np.ndarray, "n D"], column_scales: Float[np.ndarray, " D"], count: int
) -> tuple[Float[np.ndarray, " count"], Float[np.ndarray, "D count"]]:
    """Return the `count` largest eigenvalues of the covariance of rows · diag(column_scales), and loadings.

    A loading vector is an eigenvector times the root of its eigenvalue. The result is exact for up to
    `_MAX_EXACT_ROWS` rows and approximate for more.
    """
    row_count, column_count = rows.shape

    def project_columns(basis: NDArray | None, columns: slice) -> NDArray:
        projected = rows[:, columns] if basis is None else basis.T @ rows[:, columns]
        return projected * column_scales[columns]

    def multiply_gram(basis: NDArray) -> NDArray:
        def multiply_partition(columns: slice) -> NDArray:
            return (project_columns(basis, columns) * column_scales[columns]) @ rows[:, columns].T

        return np.sum(map_partitions(multiply_partition, column_count, rows.size), 0).T

    subspace = None
    if row_count > _MAX_EXACT_ROWS:
        random_basis = np.random.default_rng(0).normal(size=(row_count, count + _OVERSAMPLING))
        subspace = iterate_subspace(multiply_gram, random_basis, _ITERATION_COUNT)

    def compute_partition_gram(columns: slice) -> NDArray:
        chunks = (project_columns(subspace, chunk) for chunk in iterate_chunks(columns, _CHUNK_COLUMNS))
        return np.asarray(sum(chunk @ chunk.T for chunk in chunks))

    gram = np.sum(map_partitions(compute_partition_gram, column_count, rows.size), 0) / row_count
    eigenvalues, eigenvectors = eigh(gram, subset_by_index=(max(len(gram) - count, 0), len(gram) - 1))
    left_vectors = eigenvectors[:, ::-1] if subspace is None else subspace @ eigenvectors[:, ::-1]
    partitions = map_partitions(
        lambda columns: project_columns(left_vectors, columns), column_count, rows.size
    )
    return eigenvalues[::-1], np.hstack(partitions).T / np.sqrt(row_count)
