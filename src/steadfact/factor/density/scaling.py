"""The local geometry of a model: the scale of each coordinate, and where the prior is not smooth."""

import jax
import numpy as np
from jaxtyping import Bool, Float

from steadfact.factor.density.flat_model import Evaluation, FlatModel
from steadfact.factor.parameters import FactorParameters

# The random cotangents that estimate a diagonal. Heuristic.
_COTANGENT_COUNT = 4
# Their magnitudes vary over this range, so that two entries that share a coordinate cannot cancel.
_MAGNITUDE_RANGE = (0.8, 1.2)
# The information in one row about an entry of Φ. Heuristic.
_CORRELATION_PRECISION = 0.25
# The limit for a coordinate that is transformed, for example by the exponential. Heuristic.
_MAX_TRANSFORMED_SCALE = 2
# The gradient is compared at this distance on both sides of zero, in units of the coordinate's scale,
_ZERO_OFFSET = 1e-9
# and at this multiple of the distance, to distinguish a jump from high curvature. Both are heuristic.
_OUTER_OFFSET_RATIO = 100
# A smaller jump of the scaled gradient is ignored. Heuristic.
_MIN_GRADIENT_JUMP = 1e-6


def compute_row_precisions(parameters: FactorParameters) -> FactorParameters:
    """Approximate the Fisher information in one row about each entry of `parameters`."""
    sigma2 = parameters.sigma**2
    precision = 1 / np.sqrt(sigma2 * (sigma2 + (parameters.W**2).sum(1)))
    return FactorParameters(
        W=precision[:, None] + np.zeros(parameters.W.shape),
        mu=precision,
        sigma=1 / sigma2,
        Phi=None if parameters.Phi is None else np.full(parameters.Phi.shape, _CORRELATION_PRECISION),
    )


def estimate_information(
    flat_model: FlatModel, position: Float[np.ndarray, " P"], precisions: FactorParameters
) -> Float[np.ndarray, " P"]:
    """Estimate the diagonal of Jᵀ diag(`precisions`) J, where J is the Jacobian of the parameters.

    Random signs make the cross terms cancel on average.
    """
    rng = np.random.default_rng(0)

    def draw_signed_root(precision: np.ndarray) -> np.ndarray:
        signs = rng.choice([-1, 1], precision.shape)
        return precision**0.5 * signs * rng.uniform(*_MAGNITUDE_RANGE, precision.shape)

    squared_products = []
    for _ in range(_COTANGENT_COUNT):
        cotangent = jax.tree.map(draw_signed_root, precisions)
        if cotangent.Phi is not None:
            # The two triangles of Φ have the same coordinates.
            cotangent = cotangent._replace(Phi=2 * np.triu(cotangent.Phi, 1))
        squared_products.append(flat_model.probe(position, cotangent=cotangent).parameter_vjp ** 2)
    return np.mean(squared_products, 0)


def estimate_coordinate_scales(
    flat_model: FlatModel, evaluation: Evaluation[np.ndarray], row_count: float
) -> Float[np.ndarray, " P"]:
    """Estimate √`row_count` times the posterior standard deviation of each coordinate.

    A coordinate that the parameters do not depend on is assumed to have a standard deviation of 1.
    """
    precisions = compute_row_precisions(evaluation.parameters)
    information = estimate_information(flat_model, evaluation.position, precisions)
    scales = np.where(information > 0, information, 1 / row_count) ** -0.5
    for site in flat_model.sites.values():
        if not site.is_untransformed:
            scales[site.coordinates] = np.minimum(scales[site.coordinates], _MAX_TRANSFORMED_SCALE)
    return scales


def find_nonsmooth_coordinates(
    flat_model: FlatModel, evaluation: Evaluation[np.ndarray], scales: Float[np.ndarray, " P"]
) -> Bool[np.ndarray, " P"]:
    """Find the entries of matrix sites where the prior's gradient jumps at zero, as for a Laplace prior."""
    is_candidate = np.zeros(flat_model.size, bool)
    for site in flat_model.sites.values():
        is_candidate[site.coordinates] = site.is_untransformed and len(site.shape) == 2
    is_candidate &= (evaluation.lower_bounds < 0) & (evaluation.upper_bounds > 0)

    def compute_gradient(offset: float) -> np.ndarray:
        position = np.where(is_candidate, offset * scales, evaluation.position)
        return flat_model.probe(position).log_prior_gradient

    right_gradient = compute_gradient(_ZERO_OFFSET)
    jump = compute_gradient(-_ZERO_OFFSET) - right_gradient
    smooth_change = abs(compute_gradient(_OUTER_OFFSET_RATIO * _ZERO_OFFSET) - right_gradient)
    return is_candidate & (jump * scales > _MIN_GRADIENT_JUMP) & (smooth_change < jump)
