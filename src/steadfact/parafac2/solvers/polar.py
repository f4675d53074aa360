"""The orthonormal Pᵢ of PARAFAC2, computed from R × R matrices only."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from steadfact.numerics.batched_linalg import (
    TINY,
    compute_column_dots,
    matmul,
    orthogonalize_columns,
    transpose_matrices,
)
from steadfact.parafac2.solvers.array_types import SliceMatrices

# A floor on each eigenvalue, relative to the largest and a few times the float64 epsilon. A direction with
# eigenvalue zero has no polar factor; the floor makes its column of Pᵢ short instead of arbitrarily long.
_MIN_RELATIVE_EIGENVALUE = 1e-15


class PolarFactors(NamedTuple):
    """Pᵢ = polar(YᵢTᵢ), in implicit form."""

    W: SliceMatrices  # Pᵢ = YᵢWᵢ
    PtY: SliceMatrices  # PᵢᵀYᵢ
    eigenvectors: SliceMatrices  # of (YᵢTᵢ)ᵀYᵢTᵢ, to warm-start the next call


def solve_polar(YtY: SliceMatrices, T: SliceMatrices, initial_eigenvectors: SliceMatrices) -> PolarFactors:
    """Compute the polar factor of YᵢTᵢ for each slice from the Gram matrix YᵢᵀYᵢ."""
    TV, GTV, eigenvectors = orthogonalize_columns(T, YtY, initial_eigenvectors)
    eigenvalues = compute_column_dots(TV, GTV)
    min_eigenvalue = _MIN_RELATIVE_EIGENVALUE * eigenvalues.max(1, keepdims=True) + TINY
    whitening = eigenvectors * jax.lax.rsqrt(jnp.maximum(eigenvalues, min_eigenvalue))[:, None]
    return PolarFactors(
        W=matmul(TV, transpose_matrices(whitening)),
        PtY=matmul(whitening, transpose_matrices(GTV)),
        eigenvectors=eigenvectors,
    )
