"""The chain of proximal operators against the definition of the joint proximal operator."""

import jax
import numpy as np
import pytest
from parafac2_constraints import compute_penalty, compute_violation

from steadfact import constraints as c
from steadfact.parafac2.constraint_set import ConstraintSet
from steadfact.parafac2.solvers.column_views import FullColumnView
from steadfact.parafac2.solvers.operator_builder import build_operator

ROW_COUNT = 9
RANK = 12
# With this weight, the proximal operator is the projection onto the feasible set.
PROJECTION_WEIGHT = 1e12


def compute_prox_objectives(constraints, x, target, weight):
    """Return each column's penalties plus its weighted squared distance from `target`."""
    penalties = [sum(compute_penalty(item, [column[:, None]]) for item in constraints) for column in x.T]
    return penalties + weight / 2 * ((x - target) ** 2).sum(0)


@pytest.mark.parametrize(
    "constraints",
    [
        (c.L1(0.5), c.Ridge(0.3), c.Box(-0.4, 0.9)),
        (c.TotalVariation(0.3), c.L1(0.2), c.L2Ball(1)),
        (c.TotalVariation(0.3), c.L1(0.2), c.Box(0, 0.8), c.Ridge(1)),
        (c.Unimodal(), c.NonNegative(), c.L1(0.3), c.L2Ball(1)),
        (c.Unimodal(), c.Box(-0.3, 0.5)),
        (c.Simplex(), c.L1(0.3), c.Ridge(0.5)),
    ],
    ids=repr,
)
def test_chain_is_the_joint_prox_of_its_constraints(constraints):
    operator = build_operator(
        ConstraintSet(mode="C", constraints=constraints),
        RANK,
        fixed_values=None,
        create_view=lambda _: FullColumnView(),
        factor_scale=1.0,
        data_scale=1.0,
    )
    assert not operator.auxiliary_constraints

    @jax.jit
    def apply_chain(x, weight):
        return operator.apply_prox(x[..., None], np.ones((1, 1, 1)) * weight, 1.0)[..., 0]

    rng = np.random.default_rng(1)
    with jax.enable_x64(True):
        for _ in range(5):
            target = rng.normal(size=(ROW_COUNT, RANK)) * 10 ** rng.uniform(-1, 1)
            weight = 10 ** rng.uniform(-1, 1)
            solution = np.array(apply_chain(target, weight))
            objectives = compute_prox_objectives(constraints, solution, target, weight)
            assert max(compute_violation(item, solution) for item in constraints) < 1e-12
            for noise_scale in np.geomspace(1e-3, 3, 40):
                perturbed = solution + noise_scale * rng.normal(size=solution.shape)
                candidate = np.array(apply_chain(perturbed, PROJECTION_WEIGHT))
                assert (
                    compute_prox_objectives(constraints, candidate, target, weight) >= objectives - 1e-9
                ).all()
