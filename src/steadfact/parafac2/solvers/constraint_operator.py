"""One mode's constraints inside a solver.

Constraints whose proximal operators compose exactly form a chain, which the factor satisfies at every
iteration. Each other constraint gets an ADMM auxiliary variable. Solvers work on scaled data and scaled
factors, whereas constraints are evaluated in the data's units.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from steadfact.constraints import L1, Box, Constraint, L2Ball, Ridge, Unimodal
from steadfact.numerics.batched_linalg import (
    TINY,
    extract_diagonal,
    matmul,
    solve_normal_equations,
    sum_leading_axis,
)
from steadfact.numerics.typing import AnyArray
from steadfact.parafac2.solvers.array_types import FactorRows, PerComponent, PerRun, RowMask
from steadfact.parafac2.solvers.balancing import MAX_RESCALING
from steadfact.parafac2.solvers.column_views import ColumnView, Prox

# Passes of coordinate descent over the columns, when the proximal step is cheap. Heuristic.
_COORDINATE_DESCENT_PASSES = 3
# A floor on ADMM's penalty for a column of A or C, relative to the largest curvature. Heuristic.
_MIN_RELATIVE_ADMM_PENALTY = 1e-6

type NormalMatrices = Float[Array, "#rows R R batch"]
type AuxiliaryVariables = tuple[AuxiliaryVariable, ...]


class ColumnConstraint(NamedTuple):
    """A constraint on entire columns, and the view that presents them to it."""

    constraint: Constraint
    view: ColumnView

    def apply_prox(self, x: FactorRows, weight: FactorRows, row_mask: RowMask) -> FactorRows:
        """Apply the constraint's proximal operator."""
        return self.view.apply_prox(self.constraint.prox, x, weight, row_mask)

    def compute_penalty(self, x: FactorRows, row_mask: RowMask) -> PerComponent:
        """Return each component's penalty."""
        return self.view.evaluate_columns(self.constraint.value, x, row_mask).sum(0)


class AuxiliaryVariable(NamedTuple):
    """ADMM's copy of a factor, which satisfies one constraint."""

    values: FactorRows
    dual: FactorRows  # scaled by ADMM's penalty


class ConstraintOperator(NamedTuple):
    """The constraints on one mode, as a pytree. A field that is None adds nothing to the compiled code."""

    # The chain, in the order of application.
    ridge: Ridge | None
    linear_l1: L1 | None  # L1 on a non-negative mode, where it is linear
    column_constraint: ColumnConstraint | None
    l1: L1 | None
    box: Box | None
    ball: ColumnConstraint | None
    fixed_values: Float[AnyArray, "rows R"] | None  # NaN where free

    auxiliary_constraints: tuple[ColumnConstraint, ...]  # each has an auxiliary variable
    is_exempt: Bool[AnyArray, " R"]  # columns to which only `fixed_values` applies
    shrinkage: Float[AnyArray, "2 R"] | None  # see `ConstraintSet.shrinkage`
    is_rescalable: Bool[AnyArray, " R"]  # columns that balancing may rescale
    factor_scale: float  # the factor in the data's units, divided by the solver's
    data_scale: float | PerRun  # the data divided by the solver's; a larger value weakens the penalties

    @property
    def is_elementwise(self) -> bool:
        """Whether the chain acts on each entry independently."""
        return self.column_constraint is None and self.ball is None

    @property
    def is_unconstrained(self) -> bool:
        """Whether the chain is empty and there is no auxiliary variable."""
        elementwise_parts = (self.ridge, self.linear_l1, self.l1, self.box, self.fixed_values)
        is_chain_empty = self.is_elementwise and all(part is None for part in elementwise_parts)
        return is_chain_empty and not self.auxiliary_constraints

    @property
    def is_penalized(self) -> bool:
        """Whether the constraints add a term to the objective."""
        if self.shrinkage is not None or self._elementwise_penalties:
            return True
        terms = (self.column_constraint, *self.auxiliary_constraints)
        return any(term is not None and term.constraint.is_penalty for term in terms)

    @property
    def _elementwise_penalties(self) -> list[Constraint]:
        return [penalty for penalty in (self.ridge, self.linear_l1, self.l1) if penalty is not None]

    def _apply_in_data_units(self, prox: Prox, x: FactorRows, weight: FactorRows) -> FactorRows:
        updated = prox(x * self.factor_scale, weight * (self.data_scale / self.factor_scale) ** 2)
        return updated * (1 / self.factor_scale)

    def _apply_chain(
        self, prox_input: FactorRows, weight: FactorRows, row_mask: RowMask, components: slice | Array
    ) -> FactorRows:
        x = prox_input
        if self.ridge is not None:
            x = self.ridge.prox(x, weight)
            weight = weight + self.ridge.strength
        if self.linear_l1 is not None:
            x -= self.linear_l1.strength / weight
        if self.column_constraint is not None:
            constraint = self.column_constraint.constraint
            prox: Prox = constraint.prox
            if isinstance(constraint, Unimodal) and self.box is not None:
                # Bounds change the optimal peak position, so clipping after the unimodal step is not exact.
                prox = partial(constraint.prox, within=self.box)
            x = self.column_constraint.view.apply_prox(prox, x, weight, row_mask)
        if self.l1 is not None:
            x = self.l1.prox(x, weight)
        if self.box is not None:
            x = self.box.prox(x, weight)
        if self.ball is not None:
            x = self.ball.apply_prox(x, weight, row_mask)
        x = jnp.where(self.is_exempt[components].reshape(-1, 1), prox_input, x)
        if self.fixed_values is not None:
            fixed_values = self.fixed_values[:, components].reshape(len(x), -1, 1)
            x = jnp.where(jnp.isnan(fixed_values), x, fixed_values)
        return x

    def apply_prox(
        self, x: FactorRows, weight: FactorRows, row_mask: RowMask, components: slice | Array = slice(None)
    ) -> FactorRows:
        """Apply the chain's proximal operator to `x`, which holds the factor's columns `components`.

        Unless `is_elementwise`, `weight` must be constant within each column.
        """
        if self.is_unconstrained:
            return x
        chain = partial(self._apply_chain, row_mask=row_mask, components=components)
        return self._apply_in_data_units(chain, x, weight)

    def update_auxiliaries(
        self, x: FactorRows, auxiliaries: AuxiliaryVariables, weight: FactorRows, row_mask: RowMask
    ) -> AuxiliaryVariables:
        """Take ADMM's proximal step and dual step for each auxiliary variable."""
        updated = []
        for term, auxiliary in zip(self.auxiliary_constraints, auxiliaries, strict=True):
            prox_input = x + auxiliary.dual
            values = self._apply_in_data_units(
                partial(term.apply_prox, row_mask=row_mask), prox_input, weight
            )
            values = jnp.where(self.is_exempt[:, None], prox_input, values)
            updated.append(AuxiliaryVariable(values=values, dual=prox_input - values))
        return tuple(updated)

    def compute_penalties(
        self, x: FactorRows, auxiliaries: AuxiliaryVariables, row_mask: RowMask
    ) -> Float[Array, "2 R batch"]:
        """Return the penalties that are linear in a column's scale, and those that are quadratic in it."""
        entries = (x * self.factor_scale * row_mask).reshape(len(x), -1)
        penalties = [(item, item.value(entries).reshape(x.shape[1:])) for item in self._elementwise_penalties]
        terms = (self.column_constraint, *self.auxiliary_constraints)
        arguments = (x, *(auxiliary.values for auxiliary in auxiliaries))
        for term, argument in zip(terms, arguments, strict=True):
            if term is not None and term.constraint.is_penalty:
                penalty = term.compute_penalty(argument * self.factor_scale, row_mask)
                penalties.append((term.constraint, penalty))

        by_degree = jnp.zeros((2, *x.shape[1:]))
        for constraint, penalty in penalties:
            # A custom penalty has no degree. Its mode is never rescaled, so either row would do.
            by_degree = by_degree.at[getattr(constraint, "degree", 1) - 1].add(penalty)
        by_degree = jnp.where(self.is_exempt[:, None], 0, by_degree)
        if self.shrinkage is not None:
            masked = x * self.factor_scale * row_mask
            strengths = self.shrinkage[..., None]
            by_degree += strengths * jnp.stack([sum_leading_axis(masked), sum_leading_axis(masked**2) / 2])
        return by_degree / self.data_scale**2

    def compute_max_scale(self, x: FactorRows, row_mask: RowMask) -> PerComponent:
        """Return the factor, from 1 to `MAX_RESCALING`, by which each column can grow within its bounds."""
        x = x * self.factor_scale * row_mask
        fraction_of_bound = jnp.full(x.shape[1:], 1 / MAX_RESCALING)
        if self.box is not None:
            bound = jnp.where(x > 0, self.box.upper, self.box.lower)
            fraction_of_bound = jnp.maximum(fraction_of_bound, jnp.where(bound == 0, 0, x / bound).max(0))
        for term in (self.ball, *self.auxiliary_constraints):
            if term is not None and isinstance(term.constraint, L2Ball):
                norms = term.view.evaluate_columns(partial(jnp.linalg.norm, axis=0), x, row_mask)
                fraction_of_bound = jnp.maximum(fraction_of_bound, norms.max(0) / term.constraint.radius)
        return jnp.maximum(1 / fraction_of_bound, 1)

    def lower_quadratic(
        self,
        M: FactorRows,
        normal: NormalMatrices,
        rhs: FactorRows,
        row_mask: RowMask,
        admm_penalty: FactorRows | None = None,
    ) -> FactorRows:
        """Lower Σₙ ½ mₙᵀ (normal + diag(admm_penalty)) mₙ − mₙᵀ rhsₙ under the chain.

        The mₙ are the rows of `M`. A column with zero curvature keeps its values, so that its component can
        become nonzero again.
        """
        rank = M.shape[1]
        if self.shrinkage is not None:
            rhs -= self.shrinkage[0, :, None] * self.factor_scale / self.data_scale**2
            normal += jnp.diag(self.shrinkage[1])[..., None] * (self.factor_scale / self.data_scale) ** 2
        if admm_penalty is not None:
            normal += admm_penalty[:, None] * jnp.eye(rank)[..., None]
        if self.is_unconstrained:
            return solve_normal_equations(M, normal, rhs)
        curvatures = extract_diagonal(normal)
        if not self.is_elementwise:
            curvatures = (curvatures * row_mask).max(0, keepdims=True)

        def update_column(iteration: Array, M: FactorRows) -> FactorRows:
            r = iteration % rank
            curvature = curvatures[:, r, None]
            negative_gradient = rhs[:, r, None] - matmul(normal[:, r, None], M[:, :, None])[:, 0]
            column = M[:, r, None] + jnp.where(curvature > TINY, negative_gradient / curvature, 0)
            column = self.apply_prox(column, curvature + TINY, row_mask, r)
            return jax.lax.dynamic_update_slice_in_dim(M, column, r, 1)

        pass_count = _COORDINATE_DESCENT_PASSES if rank > 1 and self.column_constraint is None else 1
        return jax.lax.fori_loop(0, pass_count * rank, update_column, M)


def compute_auxiliary_penalty(normal: NormalMatrices, row_mask: RowMask, rho: PerRun) -> FactorRows:
    """Return ADMM's penalty for each column of A or C: proportional to the curvature, but never zero."""
    curvature = (extract_diagonal(normal) * row_mask).max(0, keepdims=True)
    return rho * (curvature + _MIN_RELATIVE_ADMM_PENALTY * curvature.max(1, keepdims=True) + TINY)
