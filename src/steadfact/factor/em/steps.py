"""The E and M steps for zᵢ ~ N(0, I), yᵢ | zᵢ ~ N(W zᵢ + μ, Ψ), with Ψ = diag(σ²).

The steps depend on complete rows only through their mean and covariance. Any rows with the same moments give
the same result, so the cost of an iteration need not grow with the data's row count. `e_step_missing` has the
E step for missing cells.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from steadfact.factor.parameters import StandardizedParameters
from steadfact.numerics.batched_linalg import materialize, solve_definite
from steadfact.numerics.typing import AnyArray


class PriorTerms(NamedTuple):
    """The conjugate prior on the correlation scale.

    −2/N times the log prior is the sum over the variables of p‖w‖² + q(μ − m)² + a log σ² + b/σ².
    """

    loading_precision: Float[AnyArray, " D"]  # p
    mean_precision: Float[AnyArray, " D"]  # q
    mean_location: Float[AnyArray, " D"]  # m
    noise_count: Float[AnyArray, " D"]  # a
    noise_squares: Float[AnyArray, " D"]  # b

    def compute_penalty(self, parameters: StandardizedParameters) -> Float[Array, ""]:
        """Return −2/N times the log prior, up to a constant."""
        assert parameters.mu is not None
        terms = (
            self.mean_precision * (parameters.mu - self.mean_location) ** 2
            + self.noise_count * jnp.log(parameters.sigma2)
            + self.noise_squares / parameters.sigma2
        )
        return terms.sum() + jnp.vdot(self.loading_precision[:, None] * parameters.W, parameters.W)


class LatentPosterior(NamedTuple):
    """The normal distribution of each zᵢ given a complete row yᵢ."""

    Sigma_z: Float[Array, "L L"]  # the covariance, which is the same for all rows
    gain: Float[Array, "D L"]  # Ψ⁻¹W Σz
    E: Float[Array, "N L"]  # row i is the mean Eᵢ
    mean_Eii: Float[Array, "L L"]  # (1/N) Σᵢ Eᵢᵢ, the mean second moment


class ExpectedSums(NamedTuple):
    """The M step's inputs. Each is (1/N) Σᵢ over the rows that observe a variable, with y for yᵢ − μ.

    For complete rows, `one`, `E` and `Eii` are the same for all variables, and have no axis D.
    """

    one: Float[AnyArray, " D"] | float  # of 1: the observed fraction
    y: Float[Array, " D"] | float
    yy: Float[AnyArray, " D"]
    yE: Float[Array, "D L"]
    E: Float[Array, "*D L"]
    Eii: Float[Array, "*D L L"]


def compute_cholesky(M: Float[AnyArray, "L L"]) -> Float[Array, "L L"]:
    """Return the lower Cholesky factor, reading only the lower triangle of M."""
    return jnp.linalg.cholesky(M, symmetrize_input=False)


def solve_rows(rows: Float[AnyArray, "*n L"], M: Float[AnyArray, "L L"]) -> Float[Array, "*n L"]:
    """Return rows · M⁻¹ for a positive definite M."""
    return cho_solve((compute_cholesky(M), True), rows.T).T


def compute_row_dots(A: Float[AnyArray, "*n L"], B: Float[AnyArray, "*n L"]) -> Float[Array, "*n"]:
    """Return the dot products along the last axis."""
    # On a CPU, XLA's reduction over a short last axis is many times slower than this matrix product.
    return (A * B) @ jnp.ones(A.shape[-1])


def compute_latent_precision(W: Float[AnyArray, "D L"], sigma2: Float[AnyArray, " D"]) -> Float[Array, "L L"]:
    """Return Σz⁻¹ = I + WᵀΨ⁻¹W."""
    return jnp.eye(W.shape[1]) + W.T @ (W / sigma2[:, None])


def e_step(
    Y: Float[AnyArray, "N D"], W: Float[AnyArray, "D L"], sigma2: Float[AnyArray, " D"]
) -> LatentPosterior:
    """Return Σz = (I + WᵀΨ⁻¹W)⁻¹, Eᵢ = Σz WᵀΨ⁻¹(yᵢ − μ) and Eᵢᵢ = Σz + EᵢEᵢᵀ. Row i of Y is yᵢ − μ."""
    L = W.shape[1]
    # Solving for the gain is more accurate than multiplying by Σz when some σ² is tiny.
    right_hand_sides = jnp.vstack([jnp.eye(L), W / sigma2[:, None]])
    solution = solve_rows(right_hand_sides, compute_latent_precision(W, sigma2))
    Sigma_z = solution[:L]
    gain = solution[L:]
    E = jnp.matmul(Y, gain)
    return LatentPosterior(Sigma_z=Sigma_z, gain=gain, E=E, mean_Eii=Sigma_z + E.T @ E / len(Y))


def compute_complete_sums(
    Y: Float[AnyArray, "N D"],
    variance: Float[AnyArray, " D"],
    latent: LatentPosterior,
    offset: Float[AnyArray, " D"] | None = None,
) -> ExpectedSums:
    """Return the sums for rows yᵢ − μ with covariance YᵀY / N and mean `offset`, which defaults to zero.

    `variance` is the diagonal of that covariance.
    """
    # Without `materialize`, XLA transposes this product, which doubles its time.
    yE = materialize(materialize(latent.E.T) @ Y).T / len(Y)
    if offset is None:
        return ExpectedSums(one=1.0, y=0.0, yy=variance, yE=yE, E=jnp.zeros(yE.shape[1]), Eii=latent.mean_Eii)
    E = jnp.matmul(offset, latent.gain)
    return ExpectedSums(
        one=1.0,
        y=jnp.asarray(offset),
        yy=variance + offset**2,
        yE=yE + jnp.outer(offset, E),
        E=E,
        Eii=latent.mean_Eii + jnp.outer(E, E),
    )


def _solve_ridge_regressions(sums: ExpectedSums, ridge: Float[AnyArray, " D"]) -> Float[Array, "D L"]:
    """Return the matrix whose row d is yE[d] (Eii + ridge[d] I)⁻¹."""
    if sums.Eii.ndim == 2:
        # All variables have the same Eii, so one eigendecomposition solves every regression.
        eigenvalues, eigenvectors = jnp.linalg.eigh(sums.Eii)
        return (sums.yE @ eigenvectors / (eigenvalues + ridge[:, None])) @ eigenvectors.T
    identity = jnp.eye(sums.yE.shape[1])[..., None]
    solution, _, _ = solve_definite(sums.Eii.T + identity * ridge, sums.yE.T)
    return solution.T


def m_step(
    sums: ExpectedSums, previous: StandardizedParameters, prior: PriorTerms | None = None
) -> StandardizedParameters:
    """Return W = [Σᵢ (yᵢ − μ)Eᵢᵀ][Σᵢ Eᵢᵢ]⁻¹, σ² = diag(S − W (1/N) Σᵢ Eᵢ(yᵢ − μ)ᵀ) and μ = ȳ.

    With a `prior`, even a flat one, W, μ and σ² are maximized one after another: by a ridge regression, a
    weighted mean, and the expected squared residual pooled with the prior's.
    """
    if prior is None:
        W = sums.yE @ solve_rows(jnp.eye(sums.yE.shape[1]), sums.Eii)
        return StandardizedParameters(W=W, sigma2=sums.yy - compute_row_dots(W, sums.yE))

    assert previous.mu is not None
    loading_ridge = previous.sigma2 * prior.loading_precision
    mean_ridge = previous.sigma2 * prior.mean_precision
    W = _solve_ridge_regressions(sums, loading_ridge)
    residual_sum = sums.y - compute_row_dots(W, sums.E)
    mu_step = (residual_sum + mean_ridge * (prior.mean_location - previous.mu)) / (sums.one + mean_ridge)
    residual_squares = (
        sums.yy
        - compute_row_dots(W, sums.yE + loading_ridge[:, None] * W)
        + mu_step * (sums.one * mu_step - 2 * residual_sum)
    )
    sigma2 = (residual_squares + prior.noise_squares) / (sums.one + prior.noise_count)
    return StandardizedParameters(W=W, sigma2=sigma2, mu=previous.mu + mu_step)
