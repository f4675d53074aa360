"""The fits that stand for a posterior where the MAP search of `fit` does not apply."""

import numpy as np
from jaxtyping import Float

from steadfact.factor.density.optimum import build_optimum, compute_deviance
from steadfact.factor.estimate import build_estimate, rotate_estimates
from steadfact.factor.parameters import FactorParameters, Optimum, Symmetry
from steadfact.factor.posterior.sampler_inputs import SamplerInputs
from steadfact.factor.result import FactorFit
from steadfact.protocol import Run

# The kernel's bandwidth, in standard deviations, is the number of draws to this power: the rate that
# minimizes the squared error of a kernel estimate of the mode.
_BANDWIDTH_EXPONENT = -1 / 7
# For normal draws, each mean-shift step divides the distance to the mode by 1 + bandwidth². Heuristic.
_MEAN_SHIFT_STEP_COUNT = 50


def build_fit(inputs: SamplerInputs, optimum: Optimum, *, rotate: bool) -> FactorFit:
    """Label `optimum`. With `rotate`, its axes follow the model's rotation, order and signs."""
    problem = inputs.problem
    estimate = build_estimate(inputs.standardized_problem, optimum)
    if rotate:
        (estimate,) = rotate_estimates([estimate], problem.model, problem.variables)
    run = Run(estimate.to_arrays(), loss=optimum.loss, status=optimum.status, iterations=optimum.iterations)
    return problem.result(inputs.job, run)


def build_custom_likelihood_fit(
    inputs: SamplerInputs, parameters: FactorParameters, symmetry: Symmetry, *, rotate: bool
) -> FactorFit:
    """Return the fit that has these parameters of a model with a custom likelihood."""
    optimum = build_optimum(
        inputs.standardized_problem,
        parameters,
        deviance=compute_deviance(inputs.build_model_arrays(), parameters),
        symmetry=symmetry,
        has_custom_likelihood=True,
    )
    return build_fit(inputs, optimum, rotate=rotate)


def _estimate_modes(draws: Float[np.ndarray, "chain draw ..."]) -> Float[np.ndarray, "..."]:
    """Return the mode of each entry's Gaussian kernel density estimate, by mean shift from the median."""
    pooled = draws.reshape(-1, *draws.shape[2:])
    std = pooled.std(0)
    bandwidth = np.where(std > 0, std, 1) * len(pooled) ** _BANDWIDTH_EXPONENT
    modes = np.quantile(pooled, 0.5, axis=0, method="nearest")
    for _ in range(_MEAN_SHIFT_STEP_COUNT):
        deviations = pooled - modes
        weights = np.exp(-((deviations / bandwidth) ** 2) / 2)
        modes = modes + np.average(deviations, 0, weights)
    return modes


def estimate_marginal_modes(draws: FactorParameters) -> FactorParameters:
    """Return the mode of each entry's marginal posterior, in which all other sites are integrated out."""
    Phi = None
    if draws.Phi is not None:
        Phi = _estimate_modes(np.asarray(draws.Phi))
        if np.linalg.eigvalsh(Phi)[0] <= 0:
            # Unlike the modes, the mean is always a correlation matrix.
            Phi = np.mean(draws.Phi, (0, 1))
    return FactorParameters(
        W=_estimate_modes(np.asarray(draws.W)),
        mu=_estimate_modes(np.asarray(draws.mu)),
        sigma=_estimate_modes(np.asarray(draws.sigma)),
        Phi=Phi,
    )
