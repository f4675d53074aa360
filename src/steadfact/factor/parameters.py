"""The parameters of a factor model, in the data's units and on the correlation scale."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from steadfact.numerics.typing import AnyArray
from steadfact.protocol import Status


class FactorParameters(NamedTuple):
    """The parameters in the data's units. Posterior draws have leading axes."""

    W: Float[AnyArray, "*batch D L"]
    mu: Float[AnyArray, "*batch D"]
    sigma: Float[AnyArray, "*batch D"]  # noise standard deviations
    Phi: Float[AnyArray, "*batch L L"] | None = None  # the factor correlation; None stands for the identity

    @classmethod
    def from_model_values(
        cls, W: ArrayLike, mu: ArrayLike, sigma: ArrayLike, Phi: ArrayLike | None, D: int
    ) -> FactorParameters:
        """Validate a NumPyro model's values, broadcast mu and sigma to D, and give Phi a unit diagonal."""
        W = jnp.asarray(W)
        if W.ndim != 2 or len(W) != D:
            raise ValueError(f"The model's W must be {D} varying variables × rank; got shape {W.shape}.")
        for name, value in (("mu", mu), ("sigma", sigma)):
            if jnp.shape(value) not in ((), (1,), (D,)):
                raise ValueError(
                    f"The model's {name} must be one number or {D}; got shape {jnp.shape(value)}."
                )
        if Phi is not None:
            Phi = jnp.asarray(Phi)
            rank = W.shape[1]
            if jnp.shape(Phi) != (rank, rank):
                raise ValueError(f"The factors' correlation must be rank × rank; got shape {jnp.shape(Phi)}.")
            factor_std = jnp.sqrt(jnp.diagonal(Phi))
            W = W * factor_std
            Phi = Phi / jnp.outer(factor_std, factor_std)
        return cls(W=W, mu=mu + jnp.zeros(D), sigma=jnp.abs(sigma + jnp.zeros(D)), Phi=Phi)

    def to_uncorrelated(self) -> FactorParameters:
        """Return parameters with the same covariance WΦWᵀ + Ψ and with Φ = I."""
        if self.Phi is None:
            return self
        return self._replace(W=self.W @ jnp.linalg.cholesky(self.Phi), Phi=None)


def compute_uncorrelated_loadings(
    W: Float[AnyArray, "*batch D L"], Phi: Float[AnyArray, "*batch L L"] | None
) -> Float[np.ndarray, "*batch D L"]:
    """Return W · cholesky(Φ) in NumPy, which needs neither a compilation nor a float64 scope."""
    loadings = np.asarray(W)
    return loadings if Phi is None else loadings @ np.linalg.cholesky(Phi)


class StandardizedParameters(NamedTuple):
    """The parameters on the correlation scale, where each column has mean 0 and variance 1."""

    W: Float[AnyArray, "D L"]
    sigma2: Float[AnyArray, " D"]  # noise variances
    mu: Float[AnyArray, " D"] | None = None  # None if the estimate is known to be the sample mean


class Hyperparameters(NamedTuple):
    """The settings of a `Prior` with its defaults resolved, in the data's units.

    Attributes
    ----------
    loading_scale : ndarray of shape (D,)
        The standard deviation of the normal prior on each variable's loadings.
    mean_location, mean_scale : ndarray of shape (D,)
        The mean and standard deviation of the normal prior on μ.
    noise_shape, noise_scale : ndarray of shape (D,)
        The shape and scale of the inverse-gamma prior on σ².
    """

    loading_scale: Float[np.ndarray, " D"]
    mean_location: Float[np.ndarray, " D"]
    mean_scale: Float[np.ndarray, " D"]
    noise_shape: Float[np.ndarray, " D"]
    noise_scale: Float[np.ndarray, " D"]


class Symmetry(NamedTuple):
    """The transformations of the factors under which a prior is invariant.

    Attributes
    ----------
    rotation : bool
        Whether it is invariant under every orthogonal rotation.
    order : bool
        Whether it is invariant under permutations of the factors.
    sign : bool
        Whether it is invariant under a change of any factor's sign.
    """

    rotation: bool = True
    order: bool = True
    sign: bool = True


class Optimum(NamedTuple):
    """The result of one start of EM or L-BFGS, on the correlation scale and before rotation."""

    parameters: StandardizedParameters
    mean_deviance: float  # log|Σ| + (yᵢ − μ)ᵀΣ⁻¹(yᵢ − μ), averaged over the rows
    loss: float  # mean_deviance plus the prior's penalty
    status: Status
    iterations: int
    Phi: Float[np.ndarray, "L L"] | None = None  # None unless a NumPyro model was fitted
    symmetry: Symmetry = Symmetry()
    has_custom_likelihood: bool = False
