"""A diagonal-plus-low-rank mass matrix, as an affine map under which the target is near a standard normal.

It is estimated from draws and their gradients together, which needs far fewer draws than a sample covariance
does. The method is that of Seyboldt, Carlson and Carpenter's nutpie.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from steadfact.numerics.chunking import ceil_divide
from steadfact.numerics.typing import AnyArray

# The rank of the correction. It is fixed so that adaptation causes no new compilation. Heuristic.
_MAX_DIRECTIONS = 64
# Draws are thinned to this many for the low-rank estimate, whose cost is cubic in their number. Heuristic.
_MAX_DRAWS = 400
# Added to the diagonals of both covariance matrices, which are singular for few draws. Heuristic.
_RIDGE = 1e-3
# A direction is corrected only if its variance differs from 1 by more than a factor of 1.5. Heuristic.
_MIN_LOG_VARIANCE = np.log(1.5)
# A coordinate whose standard deviation is below this fraction of its previous scale has not changed.
_MIN_RELATIVE_STD = 1e-9
# Rounding can make an eigenvalue of a positive definite matrix negative.
_MIN_EIGENVALUE = 1e-12


class MassMatrix(NamedTuple):
    """The map from whitened coordinates x to positions: center + scales · (x scaled along `directions`)."""

    center: Float[AnyArray, " P"]
    scales: Float[AnyArray, " P"]
    directions: Float[AnyArray, "K P"]  # Orthonormal rows, followed by zero rows.
    direction_scales: Float[AnyArray, " K"]  # The standard deviation along each direction.

    @classmethod
    def from_diagonal(cls, center: Float[np.ndarray, " P"], scales: Float[np.ndarray, " P"]) -> Self:
        """Return the map that has no low-rank correction."""
        direction_count = min(len(center), _MAX_DIRECTIONS)
        return cls(
            center=center,
            scales=scales,
            directions=np.zeros((direction_count, len(center))),
            direction_scales=np.ones(direction_count),
        )

    def _scale_directions(self, x: Float[AnyArray, "... P"], power: int) -> Float[AnyArray, "... P"]:
        return x + (x @ self.directions.T * (self.direction_scales**power - 1)) @ self.directions

    def to_position(self, whitened: Float[AnyArray, "... P"]) -> Float[AnyArray, "... P"]:
        """Convert whitened coordinates to those of the target."""
        return self.center + self.scales * self._scale_directions(whitened, 1)

    def to_whitened(self, position: Float[AnyArray, "... P"]) -> Float[AnyArray, "... P"]:
        """Convert coordinates of the target to whitened ones."""
        return self._scale_directions((position - self.center) / self.scales, -1)

    def to_position_gradient(self, whitened_gradient: Float[AnyArray, "... P"]) -> Float[AnyArray, "... P"]:
        """Convert a gradient with respect to whitened coordinates to one with respect to the position."""
        return self._scale_directions(whitened_gradient, -1) / self.scales


def _compute_matrix_root(matrix: Float[np.ndarray, "K K"]) -> Float[np.ndarray, "K K"]:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * eigenvalues.clip(_MIN_EIGENVALUE) ** 0.5 @ eigenvectors.T


def _compute_ridge_covariance(deviations: Float[np.ndarray, "draw K"]) -> Float[np.ndarray, "K K"]:
    return deviations.T @ deviations / len(deviations) + _RIDGE * np.eye(deviations.shape[1])


def estimate_mass_matrix(
    positions: Float[AnyArray, "draw P"],
    gradients: Float[AnyArray, "draw P"],
    default_scales: Float[AnyArray, " P"],
) -> MassMatrix:
    """Estimate the map from draws and the gradients of the log density there.

    A coordinate that is constant in `positions` or in `gradients` gets its entry of `default_scales`.
    """
    positions = np.asarray(positions)
    gradients = np.asarray(gradients)
    center = positions.mean(0)
    position_std = positions.std(0)
    gradient_std = gradients.std(0)
    is_estimable = (position_std > _MIN_RELATIVE_STD * default_scales) & (gradient_std > 0)
    estimated_scales = np.sqrt(position_std / np.where(is_estimable, gradient_std, 1))
    scales = np.where(is_estimable, estimated_scales, default_scales)

    thinning = ceil_divide(len(positions), _MAX_DRAWS)
    scaled_positions = (positions[::thinning] - center) / scales
    scaled_gradients = (gradients[::thinning] - gradients.mean(0)) * scales
    basis = np.linalg.qr(np.vstack([scaled_positions, scaled_gradients]).T).Q
    position_covariance = _compute_ridge_covariance(scaled_positions @ basis)
    gradient_covariance = _compute_ridge_covariance(scaled_gradients @ basis)

    # The geometric mean of position_covariance and the inverse of gradient_covariance.
    root = _compute_matrix_root(gradient_covariance)
    inverse_root = np.linalg.inv(root)
    geometric_mean = inverse_root @ _compute_matrix_root(root @ position_covariance @ root) @ inverse_root
    variances, eigenvectors = np.linalg.eigh(geometric_mean)
    variances = variances.clip(_MIN_EIGENVALUE)

    log_deviations = abs(np.log(variances))
    direction_count = min(len(center), _MAX_DIRECTIONS)
    selected_count = min(direction_count, (log_deviations > _MIN_LOG_VARIANCE).sum())
    selected = np.argsort(-log_deviations)[:selected_count]
    directions = np.zeros((direction_count, len(center)))
    directions[:selected_count] = (basis @ eigenvectors[:, selected]).T
    direction_scales = np.ones(direction_count)
    direction_scales[:selected_count] = np.sqrt(variances[selected])
    return MassMatrix(center=center, scales=scales, directions=directions, direction_scales=direction_scales)
