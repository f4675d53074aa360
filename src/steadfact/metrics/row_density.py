"""The latent posterior and the log density of rows under y ~ N(μ, WWᵀ + Ψ), with Ψ = diag(σ²).

Missing cells are integrated out, and no D × D matrix is formed. Every function takes NumPy arrays, or JAX
arrays inside `jax.jit`, and the same arguments:

- `Y` holds the deviations yᵢ − μ with the rows on the last axis, and zero in missing cells.
- `is_observed` is 1 for an observed cell and 0 for a missing one, or None if all rows are complete.
- `W` is for uncorrelated factors. For correlated factors, pass W · cholesky(Φ).
"""

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Float, Shaped

from steadfact.numerics.batched_linalg import solve_definite
from steadfact.numerics.typing import AnyArray, Scalar


class RowPosteriors(NamedTuple):
    """zᵢ | yᵢ ~ N(Eᵢ, Σz). Complete rows share one Σz, and then its row axis has length 1."""

    E: Float[AnyArray, "L n"]
    Sigma_z: Float[AnyArray, "L L #n"]
    log_det: Float[AnyArray, " #n"]  # log|Σz⁻¹|


class CompleteRowGain(NamedTuple):
    """The part of the latent posterior that all complete rows share."""

    gain: Float[AnyArray, "L D"]  # Σz WᵀΨ⁻¹, which maps yᵢ − μ to Eᵢ
    Sigma_z: Float[AnyArray, "L L"]
    log_det: Scalar  # log|Σz⁻¹|

    def compute_posteriors(self, Y: Float[AnyArray, "D n"]) -> RowPosteriors:
        """Return the posteriors of complete rows. A NaN in a row of `Y` makes that row's `E` NaN."""
        log_det = _get_namespace(self.gain).reshape(self.log_det, 1)
        return RowPosteriors(E=_multiply_rows(self.gain, Y), Sigma_z=self.Sigma_z[..., None], log_det=log_det)


def _get_namespace(*arrays: object) -> ModuleType:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def _multiply_rows(matrix: Float[AnyArray, "a b"], rows: Float[AnyArray, "b n"]) -> Float[AnyArray, "a n"]:
    """Return matrix @ rows. NumPy callers pass transposed views, so their product has that layout too."""
    return (rows.T @ matrix.T).T if _get_namespace(matrix, rows) is np else matrix @ rows


def compute_complete_row_gain(W: Float[AnyArray, "D L"], sigma2: Float[AnyArray, " D"]) -> CompleteRowGain:
    """Return Σz = (I + WᵀΨ⁻¹W)⁻¹, its log determinant and the gain."""
    xp = _get_namespace(W, sigma2)
    L = W.shape[1]
    weighted = W.T / sigma2
    precision = xp.eye(L) + weighted @ W
    # Solving for the gain keeps the digits that a product with Σz would lose where some σ² is tiny.
    right_hand_side = xp.hstack([xp.eye(L), weighted])
    solution: AnyArray
    if xp is np:
        solution = np.linalg.solve(precision, right_hand_side)
        log_det = np.linalg.slogdet(precision).logabsdet
    else:
        cholesky = jnp.linalg.cholesky(precision, symmetrize_input=False)
        solution = cho_solve((cholesky, True), right_hand_side)
        log_det = 2 * jnp.log(cholesky.diagonal()).sum()
    return CompleteRowGain(gain=solution[:, L:], Sigma_z=solution[:, :L], log_det=log_det)


def get_triangle_indices(L: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows and columns of an L × L upper triangle, and each entry's index in that packed form."""
    rows, columns = np.triu_indices(L)
    packed_index = np.empty((L, L), int)
    packed_index[rows, columns] = packed_index[columns, rows] = np.arange(len(rows))
    return rows, columns, packed_index


def compute_masked_grams(
    is_observed: Shaped[AnyArray, "D n"], W: Float[AnyArray, "D L"], weighted: Float[AnyArray, "L D"]
) -> Float[AnyArray, "L L n"]:
    """Return `weighted` @ W over each row's observed variables. `weighted` is Wᵀ times a diagonal matrix."""
    rows, columns, packed_index = get_triangle_indices(W.shape[1])
    return ((weighted[rows] * W.T[columns]) @ is_observed)[packed_index]


def compute_row_posteriors(
    Y: Float[AnyArray, "D n"],
    is_observed: Shaped[AnyArray, "D n"] | None,
    W: Float[AnyArray, "D L"],
    sigma2: Float[AnyArray, " D"],
) -> RowPosteriors:
    """Return Σz = (I + WᵀΨ⁻¹W)⁻¹ and Eᵢ = Σz WᵀΨ⁻¹(yᵢ − μ), over each row's observed variables."""
    if is_observed is None:
        return compute_complete_row_gain(W, sigma2).compute_posteriors(Y)
    xp = _get_namespace(Y, is_observed, W, sigma2)
    weighted = W.T / sigma2
    precision = compute_masked_grams(is_observed, W, weighted) + xp.eye(W.shape[1])[..., None]
    projected = weighted @ Y
    if xp is np:
        # LAPACK takes the rows on the first axis.
        Sigma_z = np.linalg.inv(precision.T).T
        E = np.matvec(Sigma_z.T, projected.T).T
        log_det = np.linalg.slogdet(precision.T).logabsdet
    else:
        E, Sigma_z, log_det = solve_definite(jnp.asarray(precision), jnp.asarray(projected))
    return RowPosteriors(E=E, Sigma_z=Sigma_z, log_det=log_det)


def compute_squared_distances(
    Y: Float[AnyArray, "D n"],
    is_observed: Shaped[AnyArray, " D #n"] | None,
    W: Float[AnyArray, "D L"],
    sigma2: Float[AnyArray, " D"],
    posteriors: RowPosteriors,
) -> Float[AnyArray, " n"]:
    """Return the squared Mahalanobis distances, as ‖Ψ^(−1/2)(yᵢ − μ − WEᵢ)‖² + ‖Eᵢ‖².

    Unlike the Woodbury form, this sum has no cancellation where some σ² is tiny.
    """
    E = posteriors.E
    # The augmented assignments avoid temporary arrays in NumPy, and rebind the name in JAX.
    residuals = _multiply_rows(W, E)
    residuals -= Y
    if is_observed is not None:
        residuals *= is_observed
    residuals *= residuals
    # On a CPU, XLA's reductions are many times slower than these products.
    return (1 / sigma2) @ residuals + np.ones(len(E)) @ E**2


def compute_log_determinants(
    is_observed: Shaped[AnyArray, " D #n"] | None, sigma2: Float[AnyArray, " D"], posteriors: RowPosteriors
) -> Float[AnyArray, " #n"]:
    """Return log|WWᵀ + Ψ| = log|Ψ| + log|Σz⁻¹|, over each row's observed variables."""
    log_sigma2 = _get_namespace(sigma2).log(sigma2)
    noise_log_det = log_sigma2.sum() if is_observed is None else log_sigma2 @ is_observed
    return noise_log_det + posteriors.log_det


def compute_log_densities(
    Y: Float[AnyArray, "D n"],
    is_observed: Shaped[AnyArray, " D #n"] | None,
    W: Float[AnyArray, "D L"],
    sigma2: Float[AnyArray, " D"],
    posteriors: RowPosteriors,
) -> Float[AnyArray, " n"]:
    """Return each row's log density with all constants, given `compute_row_posteriors` of the same rows."""
    # Scaling σ² by 2π adds the normalizing constant of each observed cell.
    log_normalizers = compute_log_determinants(is_observed, 2 * np.pi * sigma2, posteriors)
    return -(log_normalizers + compute_squared_distances(Y, is_observed, W, sigma2, posteriors)) / 2
