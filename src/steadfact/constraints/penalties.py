"""Penalties, which add a term to the objective."""

from dataclasses import dataclass, field
from typing import override

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from steadfact.constraints.base import CrossSlicePenalty, Penalty
from steadfact.constraints.prox_1d import Columns, PerColumn, solve_smoothing, solve_total_variation
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import to_matrix
from steadfact.numerics.batched_linalg import TINY
from steadfact.numerics.conjugate_gradient import solve_conjugate_gradient
from steadfact.results.state import register_saved_type

# Asymmetry or a negative eigenvalue below this fraction of a Laplacian's largest entry is rounding error.
_LAPLACIAN_TOLERANCE = 1e-9


def _to_square_matrix(data: DataLike, name: str) -> NDArray[np.float64]:
    matrix = to_matrix(data, name)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Wrong shape: {name} must be square; got {matrix.shape}.")
    return matrix


def _sum_squared_differences(values: Columns) -> PerColumn:
    return (jnp.diff(values, axis=0) ** 2).sum(0)


@register_saved_type("l1", fields=("strength",))
class L1(Penalty):
    """The penalty strength · Σ |x|, which sets entries to exactly zero.

    Parameters
    ----------
    strength : float
        The non-negative multiplier.
    """

    degree = 1

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        return jnp.sign(values) * jnp.maximum(abs(values) - self.strength / (weight + TINY), 0)

    @override
    def value(self, values: Columns) -> PerColumn:
        return self.strength * abs(values).sum(0)


@register_saved_type("ridge", fields=("strength",))
class Ridge(Penalty):
    """The penalty ½ strength · Σ x².

    Parameters
    ----------
    strength : float
        The non-negative multiplier.
    """

    degree = 2

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        return values * (weight / (weight + self.strength))

    @override
    def value(self, values: Columns) -> PerColumn:
        return 0.5 * self.strength * (values**2).sum(0)


@register_saved_type("total_variation", fields=("strength",))
class TotalVariation(Penalty):
    """The penalty strength · Σ |xⱼ₊₁ − xⱼ| on each column, which makes it piecewise constant.

    Parameters
    ----------
    strength : float
        The non-negative multiplier.
    """

    degree = 1

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        return solve_total_variation(values, weight, self.strength)

    @override
    def value(self, values: Columns) -> PerColumn:
        return self.strength * abs(jnp.diff(values, axis=0)).sum(0)


@register_saved_type("smoothness", fields=("strength", "laplacian"))
@dataclass(frozen=True, eq=False)
class Smoothness(Penalty):
    """The penalty strength · xᵀLx on each column x.

    Parameters
    ----------
    strength : float
        The non-negative multiplier.
    laplacian : array_like of shape (rows, rows), optional
        L: a graph Laplacian, or any positive semidefinite matrix. By default, L links each row to the next at
        any length, and the penalty is strength · Σ (xⱼ₊₁ − xⱼ)².
    """

    laplacian: DataLike = field(default=None, repr=False)

    degree = 2
    # The inherited methods would compare only the strength.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.laplacian is None:
            return
        matrix = _to_square_matrix(self.laplacian, "the Laplacian")
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        asymmetry = abs(matrix - matrix.T).max()
        if max(asymmetry, -eigenvalues[0]) > _LAPLACIAN_TOLERANCE * abs(matrix).max():
            raise ValueError(
                "The Laplacian must be symmetric and positive semidefinite. From an adjacency matrix W, "
                "it is np.diag(W.sum(1)) - W."
            )
        # The transpose is stored too, so that no kernel has to compute it.
        self._set_attributes(
            laplacian=matrix,
            _eigenvalues=eigenvalues.clip(0),
            _eigenvectors_and_transpose=np.stack([eigenvectors, eigenvectors.T]),
        )

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        if self.laplacian is None:
            return solve_smoothing(values, weight, self.strength)
        eigenvalues = vars(self)["_eigenvalues"]
        eigenvectors, transposed = vars(self)["_eigenvectors_and_transpose"]
        weight = jnp.broadcast_to(weight, values.shape)
        system_eigenvalues = weight.max(0) + 2 * self.strength * eigenvalues[:, None] + TINY

        def solve_for_equal_weights(rhs: Columns) -> Columns:
            return eigenvectors @ (transposed @ rhs / system_eigenvalues)

        def multiply_system(x: Columns) -> Columns:
            return weight * x + 2 * self.strength * (self.laplacian @ x)

        rhs = weight * values
        x = solve_for_equal_weights(rhs)
        has_unequal_weights = (weight != weight[0]).any()
        return jax.lax.cond(
            has_unequal_weights,
            lambda: solve_conjugate_gradient(multiply_system, rhs, x, solve_for_equal_weights),
            lambda: x,
        )

    @override
    def value(self, values: Columns) -> PerColumn:
        if self.laplacian is None:
            return self.strength * _sum_squared_differences(values)
        return self.strength * jnp.maximum((values * (self.laplacian @ values)).sum(0), 0)


@register_saved_type("slice_smoothness", fields=("strength",))
class SliceSmoothness(CrossSlicePenalty):
    """The penalty strength · Σ ‖Bᵢ₊₁ − Bᵢ‖² on mode B.

    Each row is compared with the same row of the next slice that is long enough.

    Parameters
    ----------
    strength : float
        The non-negative multiplier.
    """

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        return solve_smoothing(values, weight, self.strength)

    @override
    def value(self, values: Columns) -> PerColumn:
        return self.strength * _sum_squared_differences(values)


@register_saved_type("linear_dynamics", fields=("strength", "transition"))
@dataclass(frozen=True, eq=False)
class LinearDynamics(CrossSlicePenalty):
    """The penalty strength · Σ ‖Bᵢ₊₁ − H Bᵢ‖² on mode B.

    Parameters
    ----------
    strength : float
        The non-negative multiplier.
    transition : array_like of shape (J, J)
        H, for slices of J rows.
    """

    transition: DataLike = field(repr=False)

    # The inherited methods would compare only the strength.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_attributes(transition=_to_square_matrix(self.transition, "the transition matrix"))

    def _unflatten_slices(self, values: Columns) -> Float[Array, "J I columns"]:
        return values.reshape(len(values), len(self.transition), -1).swapaxes(0, 1)

    def _compute_innovations(self, B: Float[Array, "J I columns"]) -> Float[Array, "J I-1 columns"]:
        return B[:, 1:] - jnp.tensordot(self.transition, B[:, :-1], 1)

    @override
    def prox(self, values: Columns, weight: Array) -> Columns:
        B = self._unflatten_slices(values)
        weight = self._unflatten_slices(jnp.broadcast_to(weight, values.shape))
        diagonal = weight + 2 * self.strength * (1 + (self.transition**2).sum(0))[:, None, None]

        def multiply_system(x: Array) -> Array:
            """Add the penalty's gradient, in which each innovation acts on the two slices that it links."""
            on_later = 2 * self.strength * self._compute_innovations(x)
            on_earlier = jnp.tensordot(self.transition.T, on_later, 1)
            product = weight * x + jnp.pad(on_later, ((0, 0), (1, 0), (0, 0)))
            return product - jnp.pad(on_earlier, ((0, 0), (0, 1), (0, 0)))

        solution = solve_conjugate_gradient(
            multiply_system, weight * B, B * (weight > 0), lambda x: x / diagonal
        )
        return solution.swapaxes(0, 1).reshape(values.shape)

    @override
    def value(self, values: Columns) -> PerColumn:
        innovations = self._compute_innovations(self._unflatten_slices(values))
        return self.strength * (innovations**2).sum(1).ravel()
