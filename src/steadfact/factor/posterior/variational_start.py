"""The starting point of a sampler for a model that samples a site for each row.

The joint mode of such a model is far from its posterior, and its W need not be in the data's units. A
variational approximation integrates over the rows' sites, and so finds both the location and the scales.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from steadfact.factor.density.flat_model import Evaluation, FlatModel
from steadfact.factor.density.initialization import match_parameters, validate_initial_density
from steadfact.factor.density.scaling import estimate_coordinate_scales
from steadfact.factor.parameters import FactorParameters
from steadfact.factor.posterior.log_density import (
    DensityArguments,
    PosteriorDensity,
    PreparedDensity,
    assemble_density,
    trace_model,
)
from steadfact.factor.posterior.point_estimates import build_custom_likelihood_fit
from steadfact.factor.posterior.sampler_inputs import SamplerInputs
from steadfact.factor.posterior.svi import fit_guide


class _Approximation(NamedTuple):
    position: Float[np.ndarray, " P"]
    std: Float[np.ndarray, " P"]
    loss: float  # The negative evidence lower bound, or infinity if the optimization failed.


def _list_initial_parameters(inputs: SamplerInputs) -> list[FactorParameters]:
    """Return the normal model's MAP in the data's units, standardized, and on the scale of a log link."""
    mode = inputs.get_initial_parameters(0)
    scale = inputs.statistics.scale[inputs.is_varying]

    def rescale_mode(mu: np.ndarray, std: np.ndarray) -> FactorParameters:
        ratio = std / scale
        return mode._replace(W=mode.W * ratio[:, None], mu=mu, sigma=mode.sigma * ratio)

    candidates = [mode, rescale_mode(np.zeros(len(scale)), np.ones(len(scale)))]
    if (mode.mu > 0).all():
        # The log-normal distribution that has each column's mean and variance.
        log_variance = np.log1p((scale / mode.mu) ** 2)
        candidates.append(rescale_mode(np.log(mode.mu) - log_variance / 2, np.sqrt(log_variance)))
    return candidates


def _approximate_posterior(
    flat_model: FlatModel, evaluation: Evaluation[np.ndarray], target: FactorParameters, seed: int
) -> _Approximation:
    # The model's σ may be a constant that says nothing about the units.
    parameters = evaluation.parameters._replace(sigma=target.sigma)
    # The scales for one row allow steps as large as the parameters, and are 1 for the rows' sites.
    scales = estimate_coordinate_scales(flat_model, evaluation._replace(parameters=parameters), 1)
    density = PosteriorDensity(flat_model=flat_model, gauge_site=None)
    arguments = DensityArguments(arrays=flat_model.data.arrays, gauge=None)
    guide, loss = jax.tree.map(np.asarray, fit_guide(density, arguments, evaluation.position, scales, seed))
    variances = guide.cov_diag + (guide.cov_factor**2).sum(1)
    return _Approximation(
        position=evaluation.position + scales * guide.loc,
        std=scales * np.sqrt(variances),
        loss=float(loss - np.log(scales).sum()) if np.isfinite(loss) else np.inf,
    )


def prepare_latent_row_density(inputs: SamplerInputs, rng: np.random.Generator) -> PreparedDensity:
    """Trace the model, and find its initial position, scales, symmetries and the fit to align draws with."""
    flat_model, inputs = trace_model(inputs)
    approximations = []
    for target in _list_initial_parameters(inputs):
        evaluation = match_parameters(flat_model, target, allow_rotation=True)
        if not evaluation.parameters.sigma.all():
            raise ValueError("The model's sigma must be above zero. If its likelihood has none, set it to 1.")
        approximations.append(
            _approximate_posterior(flat_model, evaluation, target, int(rng.integers(2**31)))
        )
    best = min(approximations, key=lambda approximation: approximation.loss)

    evaluation = flat_model.probe(best.position).evaluation
    validate_initial_density(evaluation)
    prepared = assemble_density(flat_model, inputs, [evaluation], best.std * inputs.statistics.n**0.5)
    properties = prepared.model_properties
    reference = build_custom_likelihood_fit(inputs, evaluation.parameters, properties.symmetry, rotate=True)
    return prepared._replace(model_properties=properties._replace(reference_fit=reference))
