"""The search for a position at which a model has given parameters W, μ, σ and Φ."""

import jax
import numpy as np
from jaxtyping import Float

from steadfact.factor.density.flat_model import Evaluation, FlatModel
from steadfact.factor.density.scaling import compute_row_precisions, estimate_information
from steadfact.factor.parameters import FactorParameters
from steadfact.metrics.matching import solve_procrustes

# The limit on Gauss-Newton steps. The result is only a starting value. Heuristic.
_MAX_STEPS = 8
# The search stops below this precision-weighted squared distance. Heuristic.
_DISTANCE_TOLERANCE = 1e-3
# The backtracking line search. Heuristic.
_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.125)


def _assign_parameter_sites(
    flat_model: FlatModel, position: Float[np.ndarray, " P"], target: FactorParameters
) -> Evaluation[np.ndarray]:
    """Set each site that has a parameter's name. A site with a single entry gets the parameter's mean."""
    site_values = {}
    for name, value in target._asdict().items():
        if value is None or name not in flat_model.sites:
            continue
        site_shape = flat_model.sites[name].shape
        if site_shape == value.shape:
            site_values[name] = value
        elif site_shape in ((), (1,)):
            site_values[name] = np.full(site_shape, value.mean())
    return flat_model.probe(position, site_values=site_values).evaluation


def _compute_residuals(target: FactorParameters, parameters: FactorParameters) -> FactorParameters:
    """Return `target` − `parameters`. The residual of σ is linearized on the log scale."""
    residuals = jax.tree.map(np.subtract, target, parameters)
    return residuals._replace(sigma=parameters.sigma * np.log(target.sigma / parameters.sigma))


def _compute_distance(
    target: FactorParameters, parameters: FactorParameters, precisions: FactorParameters
) -> float:
    weighted_squares = jax.tree.map(
        lambda residual, precision: precision * residual * residual,
        _compute_residuals(target, parameters),
        precisions,
    )
    return sum(squares.sum() for squares in jax.tree.leaves(weighted_squares))


def match_parameters(
    flat_model: FlatModel, target: FactorParameters, *, allow_rotation: bool
) -> Evaluation[np.ndarray]:
    """Return an evaluation whose parameters are near `target`, by diagonal Gauss-Newton steps.

    With `allow_rotation`, the target loadings are rotated toward those that the model can represent.
    """
    if flat_model.shapes.parameters.Phi is None:
        target = target._replace(Phi=None)
    elif target.Phi is None:
        target = target._replace(Phi=np.eye(flat_model.rank))
    precisions = compute_row_precisions(target)
    loading_weights = np.sqrt(precisions.W)
    evaluation = _assign_parameter_sites(flat_model, np.full(flat_model.size, np.nan), target)

    for step in range(_MAX_STEPS):
        distance = _compute_distance(target, evaluation.parameters, precisions)
        if np.isnan(distance) or distance <= _DISTANCE_TOLERANCE:
            break
        if allow_rotation and step > 0:
            rotation = solve_procrustes(target.W * loading_weights, evaluation.parameters.W * loading_weights)
            target = target._replace(W=target.W @ rotation)
            evaluation = _assign_parameter_sites(flat_model, evaluation.position, target)
            distance = _compute_distance(target, evaluation.parameters, precisions)
        precisions = precisions._replace(sigma=evaluation.parameters.sigma**-2.0)
        # The first position may be far from the target. Later estimates would change little.
        if step <= 1:
            information = estimate_information(flat_model, evaluation.position, precisions)
        cotangent = jax.tree.map(np.multiply, _compute_residuals(target, evaluation.parameters), precisions)
        descent = flat_model.probe(evaluation.position, cotangent=cotangent).parameter_vjp
        direction = descent / np.where(information > 0, information, np.inf)
        # W = 0 is a stationary point of the likelihood, which the optimizer could not leave. A model that
        # normalizes its factors' signs can make every step from there look worse until the target is rotated.
        must_step = allow_rotation and not evaluation.parameters.W.any()
        for step_length in _STEP_LENGTHS:
            position = evaluation.position + step_length * direction
            position = np.clip(position, evaluation.lower_bounds, evaluation.upper_bounds)
            candidate = flat_model.probe(position).evaluation
            is_closer = _compute_distance(target, candidate.parameters, precisions) <= distance
            if (is_closer or must_step) and np.isfinite(candidate.log_prior):
                evaluation = candidate
                break
    return evaluation


def validate_initial_density(evaluation: Evaluation[np.ndarray]) -> None:
    """Raise `ValueError` unless the log prior is finite."""
    if not np.isfinite(evaluation.log_prior):
        raise ValueError(
            "The model's density is zero or undefined near the data. Check that each distribution's "
            "arguments are valid, and that its support suits the data's units."
        )
