"""The convergence checks on synthetic draws."""

import numpy as np
import pandas as pd
import pytest

import steadfact as sf
from steadfact.factor.parameters import FactorParameters
from steadfact.factor.posterior.diagnostics import diagnose_draws
from steadfact.factor.posterior.draws import Draws
from steadfact.results.state import Variable


@pytest.fixture
def independent_draws():
    rng = np.random.default_rng(0)
    parameters = FactorParameters(
        W=rng.normal(size=(4, 1000, 3, 1)),
        mu=rng.normal(size=(4, 1000, 3)),
        sigma=rng.normal(size=(4, 1000, 3)),
    )
    return Draws(parameters=parameters, sites={}, statistics={})


def test_independent_draws_pass(independent_draws):
    assert diagnose_draws(independent_draws).list_failed_checks() == []


def test_chains_that_differ_only_in_a_covariance_fail(independent_draws):
    W = independent_draws.parameters.W
    W[0, :, 1] = W[0, :, 0]

    assert "WWᵀ" in diagnose_draws(independent_draws).list_failed_checks()[0]


def test_one_divergence_fails(independent_draws):
    independent_draws.statistics["diverging"] = np.arange(4000).reshape(4, 1000) == 7

    assert diagnose_draws(independent_draws).list_failed_checks() == ["1 draw(s) diverged"]


def test_constant_entries_are_skipped_unless_all_are_constant(independent_draws):
    parameters = independent_draws.parameters
    parameters.W[:, :, 0] = 0
    assert diagnose_draws(independent_draws).list_failed_checks() == []

    for values in (parameters.W, parameters.mu, parameters.sigma):
        values.fill(1)
    assert diagnose_draws(independent_draws).list_failed_checks()


def test_slowly_mixing_tail_fails_although_the_bulk_passes(independent_draws):
    # The lowest 6% of each half of a chain become consecutive draws.
    half_chains = independent_draws.parameters.mu.reshape(8, 500, 3)[..., 0]
    for values in half_chains:
        is_low = values <= np.quantile(values, 0.06)
        values[:] = np.insert(values[~is_low], 200, values[is_low])

    diagnostics = diagnose_draws(independent_draws)

    (failure,) = diagnostics.list_failed_checks()
    assert failure.startswith("tail ESS is")
    assert list(diagnostics.table) == ["r_hat", "ess_bulk", "ess_tail"]


@pytest.mark.parametrize(
    ("count", "expected"), [(40, []), (41, ["1.0% of the draws reached the maximum tree depth"])]
)
def test_saturated_trees_fail_above_one_percent_of_the_draws(independent_draws, count, expected):
    independent_draws.statistics["reached_max_treedepth"] = np.arange(4000).reshape(4, 1000) < count

    assert diagnose_draws(independent_draws).list_failed_checks() == expected


def test_posterior_saved_without_tail_ess_keeps_its_verdict(posterior):
    state = posterior.to_state()
    state |= {name: value.values for name, value in state.items() if isinstance(value, Variable)}
    table = pd.DataFrame({"r_hat": [1.005], "ess_bulk": [401.0]}, index=["W"])
    state |= {"diagnostics": table, "sample_stats": {}}
    del state["saturated_tree_fraction"]

    loaded = sf.Posterior.from_state(state)

    assert loaded.converged
    assert loaded.verdict == "Converged: R-hat ≤ 1.005, bulk ESS ≥ 401"
    assert loaded.to_dict()["diagnostics"][0]["ess_tail"] is None
