"""Removal of the rotational freedom of a D × L site, which would slow a gradient-based sampler."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadfact.numerics.typing import AnyArray

# A factor's rotation is fixed if its squared singular value exceeds that of noise by this ratio. Heuristic.
_MIN_SIGNAL_RATIO = 4


class Gauge(NamedTuple):
    """The constraint that T = `left_basis`ᵀ X `right_basis` is lower-triangular.

    Every X is such a matrix times a rotation, so the constraint changes no identified quantity.
    """

    left_basis: Float[AnyArray, "D L"]
    dual_basis: Float[AnyArray, "D L"]  # left_basisᵀ dual_basis = I
    right_basis: Float[AnyArray, "L L"]
    zero_mask: Float[AnyArray, "L L"]  # 1 where T is zero. The rows of weak factors are not constrained.


def build_gauge(X: Float[np.ndarray, "D L"], scales: Float[np.ndarray, "D L"], n: int) -> Gauge:
    """Return the gauge in which the mode `X`, with posterior standard deviations `scales`, is diagonal."""
    D, L = X.shape
    row_scales = np.sqrt((scales**2).mean(1, keepdims=True))
    left_vectors, singular_values, right_vectors = np.linalg.svd(X / row_scales, full_matrices=False)
    # For pure noise, the largest eigenvalue exceeds 1 by about 2√(D / n) + D / n, here multiplied by n.
    is_strong = singular_values**2 > _MIN_SIGNAL_RATIO * (2 * np.sqrt(D * n) + D)
    return Gauge(
        left_basis=left_vectors / row_scales,
        dual_basis=left_vectors * row_scales,
        right_basis=right_vectors.T,
        zero_mask=np.triu(np.ones((L, L)), 1) * is_strong[:, None],
    )


def project_to_gauge(gauge: Gauge, X: Float[Array, "D L"]) -> tuple[Float[Array, "D L"], Float[Array, ""]]:
    """Return the projection of `X`, and the term that the projection adds to the log density."""
    T = jnp.matmul(gauge.left_basis.T, X) @ gauge.right_basis
    removed_entries = T * gauge.zero_mask
    # The Jacobian of the decomposition into a triangular matrix and a rotation.
    exponents = gauge.zero_mask.sum(1)
    log_jacobian = exponents @ jnp.log(jnp.where(exponents > 0, abs(T.diagonal()), 1))
    # The removed entries get a standard normal distribution, which keeps the density proper.
    log_density = log_jacobian - (removed_entries**2).sum() / 2
    return X - gauge.dual_basis @ removed_entries @ gauge.right_basis.T, log_density
