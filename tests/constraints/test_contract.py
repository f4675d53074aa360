"""The check that a custom constraint treats each column separately."""

import jax.numpy as jnp
import numpy as np
import pytest

import steadfact as sf
from steadfact.constraints import Constraint, L2Ball
from steadfact.data.simulate import shifting_profiles

X, _ = shifting_profiles((5, 7, 6))


def create_model(mode, prox, value=None):
    methods = {"prox": staticmethod(prox)} | ({"value": staticmethod(value)} if value else {})
    constraint = type("Custom", (Constraint,), methods)()
    return sf.Parafac2(constraints={"ABC".replace(mode, ""): L2Ball(1), mode: constraint})


def shrink_columns(values, weight, strength=0.01, axis=0):
    norms = jnp.linalg.norm(values, axis=axis, keepdims=True)
    return values * jnp.maximum(1 - strength / (weight * norms), 0)


INVALID_PROXES = {
    "Frobenius ball": lambda values, _: values / jnp.maximum(jnp.linalg.norm(values) / 1e4, 1),
    "small Frobenius ball": lambda values, _: values / jnp.maximum(jnp.linalg.norm(values) / 1e-6, 1),
    "orthonormal columns": lambda values, _: jnp.linalg.qr(values).Q,
    "row sparsity": lambda values, weight: shrink_columns(values, weight, axis=1),
    "weak row sparsity": lambda values, weight: shrink_columns(values, weight, strength=1e-7, axis=1),
    "first column only": lambda values, _: values.at[:, 0].max(0),
    "mean weight": lambda values, weight: shrink_columns(values, weight.mean()),
    "column count": lambda values, weight: shrink_columns(values, weight * values.size),
    "bound for each component": lambda values, _: jnp.minimum(values, np.array([1.0, 2.0])),
    "wrong shape": lambda values, _: values[1:],
}


@pytest.mark.parametrize("name", INVALID_PROXES)
def test_prox_that_is_not_columnwise_raises(name):
    with pytest.raises(ValueError, match=r"constraints\['C'\]: Custom.prox .*each column separately"):
        create_model("C", INVALID_PROXES[name]).fit(X, rank=2)


@pytest.mark.parametrize(
    "value",
    [
        lambda values: abs(values).sum(),
        lambda values: abs(values).sum(1),
        lambda values: abs(values).sum(0) / abs(values).max(),
    ],
    ids=["scalar", "by row", "coupled"],
)
def test_value_that_is_not_columnwise_raises(value):
    with pytest.raises(ValueError, match=r"constraints\['C'\]: Custom.value .*each column separately"):
        create_model("C", shrink_columns, value).fit(X, rank=2)


@pytest.mark.parametrize("mode", "ABC")
def test_study_checks_every_mode(mode):
    with pytest.raises(ValueError, match=rf"constraints\['{mode}'\]: Custom.prox"):
        sf.select_rank(create_model(mode, INVALID_PROXES["row sparsity"]), X, [1, 2])


def solve_smoothing(values, weight):
    differences = np.diff(np.eye(len(values)), axis=0)
    normal = 100 * differences.T @ differences + weight[0, :, None, None] * np.eye(len(values))
    return jnp.linalg.solve(normal, (weight * values).T[..., None])[..., 0].T


VALID_METHODS = {
    "group sparsity": (shrink_columns, lambda values: 0.01 * jnp.linalg.norm(values, axis=0)),
    "linear solve": (solve_smoothing, lambda values: 50 * (jnp.diff(values, axis=0) ** 2).sum(0)),
    "log barrier": (
        lambda values, weight: (values + jnp.sqrt(values**2 + 4 / weight)) / 2,
        lambda values: -jnp.log(values).sum(0),
    ),
    "fixed row count": (lambda values, _: jnp.minimum(values, np.arange(6.0)[:, None]), None),
    "sorted": (lambda values, _: jnp.sort(values, axis=0), None),
}


@pytest.mark.parametrize("name", VALID_METHODS)
def test_columnwise_constraint_is_accepted(name):
    assert create_model("C", *VALID_METHODS[name]).prepare(X).n_units == len(X)
