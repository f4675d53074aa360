"""The arrays that a NumPyro model is traced with, and the marginal likelihood of the rows."""

from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadfact.factor.em.likelihood_data import LikelihoodData, compute_expectation
from steadfact.factor.em.steps import compute_row_dots
from steadfact.factor.parameters import FactorParameters, Hyperparameters, StandardizedParameters
from steadfact.factor.sufficient_statistics import SufficientStatistics
from steadfact.numerics.typing import AnyArray, Scalar


class Tempering(NamedTuple):
    """How the likelihood is widened for rows that depend on each other."""

    exponent: Scalar  # The likelihood is raised to this power: the effective over the actual row count.
    mean_factor: Scalar  # Multiplies the distance of μ from `mean_center`, which widens μ further.
    mean_center: Float[AnyArray, " D"]  # Standardized.


class ModelArrays(NamedTuple):
    """The traced inputs of a model, over one subset's varying columns. New values need no compilation."""

    likelihood_data: LikelihoodData
    n: Scalar
    mean: Float[AnyArray, " D"]
    scale: Float[AnyArray, " D"]
    prior: Hyperparameters
    raw_rows: Float[AnyArray, "n D"] | None  # None unless the model reads `data.Y`.
    tempering: Tempering


def build_model_arrays(
    statistics: SufficientStatistics, likelihood_data: LikelihoodData, prior: Hyperparameters | None
) -> ModelArrays:
    """Return untempered arrays without the raw rows."""
    is_varying = statistics.is_varying
    assert prior is not None
    if not statistics.has_mean:
        prior = prior._replace(mean_location=statistics.mean)
    if not is_varying.all():
        likelihood_data = likelihood_data._replace(
            Y=likelihood_data.Y[:, is_varying],  # The variables are on axis 1 in both layouts.
            observed_fraction=likelihood_data.observed_fraction[is_varying],
            variance=likelihood_data.variance[is_varying],
        )
    return ModelArrays(
        likelihood_data=likelihood_data,
        n=np.float64(statistics.n),
        mean=statistics.mean[is_varying],
        scale=statistics.scale[is_varying],
        prior=jax.tree.map(itemgetter(is_varying), prior),
        raw_rows=None,
        tempering=Tempering(
            exponent=np.float64(1), mean_factor=np.float64(1), mean_center=np.zeros(is_varying.sum())
        ),
    )


@jax.custom_jvp
def _compute_mean_deviance(data: LikelihoodData, parameters: StandardizedParameters) -> Float[Array, ""]:
    return compute_expectation(data, parameters).mean_deviance


@_compute_mean_deviance.defjvp
def _differentiate_mean_deviance(
    primals: tuple[LikelihoodData, StandardizedParameters],
    tangents: tuple[LikelihoodData, StandardizedParameters],
) -> tuple[Array, Array]:
    """Get the gradient from the E step by Fisher's identity. The data are treated as constants."""
    data, parameters = primals
    _, tangent = tangents
    W = parameters.W
    sigma2 = parameters.sigma2
    expectation = compute_expectation(data, parameters)
    sums = expectation.sums
    W_Eii = W @ sums.Eii if sums.Eii.ndim == 2 else compute_row_dots(sums.Eii, W[:, None])
    gradient = StandardizedParameters(
        W=2 * (W_Eii - sums.yE) / sigma2[:, None],
        sigma2=(expectation.h - expectation.residual / sigma2) / sigma2,
        mu=2 * (compute_row_dots(W, sums.E) - sums.y) / sigma2,
    )
    derivative = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient, tangent)))
    return expectation.mean_deviance, jnp.asarray(derivative)


def compute_log_likelihood(arrays: ModelArrays, parameters: FactorParameters) -> Float[Array, ""]:
    """Return the tempered log likelihood of all rows, with z integrated out and with all constants."""
    uncorrelated = parameters.to_uncorrelated()
    scale = arrays.scale
    tempering = arrays.tempering
    mean_offset = (uncorrelated.mu - arrays.mean) / scale - tempering.mean_center
    standardized = StandardizedParameters(
        mu=tempering.mean_center + tempering.mean_factor * mean_offset,
        W=uncorrelated.W / scale[:, None],
        sigma2=(uncorrelated.sigma / scale) ** 2,
    )
    mean_deviance = _compute_mean_deviance(arrays.likelihood_data, standardized)
    log_normalizer = arrays.likelihood_data.observed_fraction @ jnp.log(2 * np.pi * scale**2)
    return -tempering.exponent * arrays.n / 2 * (mean_deviance + log_normalizer)
