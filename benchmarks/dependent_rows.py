"""The level and power of the fit statistics, and the coverage of posteriors, if rows depend on each other.

    python benchmarks/dependent_rows.py [--trials N] [--seed S] [--match TEXT] [statistics|noise|posterior]

Three factors each load on a third of the variables, by 0.8, 0.8 and 0.65. The factors and the noise follow
AR(1) processes, or have a random intercept for each group.
"""

import argparse
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import signal

import steadfact as sf
from steadfact.data.groups import Groups

PARTS = ("statistics", "noise", "posterior")
RANK = 3
LOADINGS = (0.8, 0.8, 0.65)
SIGNIFICANCE_LEVEL = 0.05
# The rows that an AR process runs for before it is recorded.
BURN_IN_ROW_COUNT = 200
# This many independent rows stand in for the population.
POPULATION_ROW_COUNT = 100_000


class Scenario(NamedTuple):
    """`factor_correlation` and `noise_correlation` are AR coefficients, or intraclass correlations."""

    name: str
    factor_correlation: float
    noise_correlation: float | tuple[float, float]  # a pair alternates over the variables
    group_sizes: tuple[int, ...] | None = None  # repeated until there are `row_count` rows
    row_count: int = 1000
    variable_count: int = 12
    missing_fraction: float = 0.0


SCENARIOS = [
    Scenario("independent", 0, 0),
    Scenario("AR 0.5", 0.5, 0.5),
    Scenario("AR 0.9", 0.9, 0.9),
    Scenario("AR 0.95", 0.95, 0.95),
    Scenario("AR 0.95 factors, white noise", 0.95, 0),
    Scenario("white factors, AR 0.9 noise", 0, 0.9),
    Scenario("AR 0.9 factors, noise 0 or 0.9", 0.9, (0, 0.9)),
    Scenario("AR 0.9, 10% missing", 0.9, 0.9, missing_fraction=0.1),
    Scenario("AR 0.9, 30 variables", 0.9, 0.9, variable_count=30),
    Scenario("AR 0.9 factors, noise 0 or 0.95, 60 variables", 0.9, (0, 0.95), variable_count=60),
    Scenario("60 groups of 10, ICC 0.5", 0.5, 0.5, (10,), 600),
    Scenario("60 groups of 10, ICC 0.9", 0.9, 0.9, (10,), 600),
    Scenario("60 groups of 10, ICC 0.8 in the factors", 0.8, 0, (10,), 600),
    Scenario("60 groups of 10, ICC 0.8 in the noise", 0, 0.8, (10,), 600),
    Scenario("80 groups of 1 to 20, ICC 0.6, 10% missing", 0.6, 0.6, (1, 3, 6, 20), 600, 12, 0.1),
    Scenario("10 groups of 60, ICC 0.3", 0.3, 0.3, (60,), 600),
    Scenario("5 groups of 120, ICC 0.3", 0.3, 0.3, (120,), 600),
]


def build_loadings(scenario):
    return np.repeat(np.diag(LOADINGS), scenario.variable_count // RANK, axis=0)


def compute_noise_scales(scenario):
    return np.sqrt(1 - (build_loadings(scenario) ** 2).sum(1))


def _simulate_series(rng, scenario, groups, correlations):
    """Return a column of unit variance for each of `correlations`."""
    if groups is not None:
        intercepts = rng.normal(size=(groups.max() + 1, len(correlations)))[groups]
        return np.sqrt(correlations) * intercepts + np.sqrt(1 - correlations) * rng.normal(
            size=intercepts.shape
        )
    length = BURN_IN_ROW_COUNT + scenario.row_count
    columns = [
        signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=length)) for rho in correlations
    ]
    return np.column_stack(columns)[BURN_IN_ROW_COUNT:]


def simulate_rows(rng, scenario, has_factors=True):
    """Return the rows, and their groups or None. Grouped rows are shuffled."""
    groups = None
    if scenario.group_sizes is not None:
        sizes = np.tile(scenario.group_sizes, scenario.row_count // sum(scenario.group_sizes))
        groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    factors = _simulate_series(rng, scenario, groups, np.full(RANK, scenario.factor_correlation))
    noise = _simulate_series(
        rng, scenario, groups, np.resize(scenario.noise_correlation, scenario.variable_count)
    )
    Y = has_factors * factors @ build_loadings(scenario).T + compute_noise_scales(scenario) * noise
    Y[rng.random(Y.shape) < scenario.missing_fraction] = np.nan
    return Y, groups


@cache
def compute_population_rmsea(variable_count, missing_fraction):
    """Return the RMSEA of the model that lacks a factor. Missing cells lower it, as they do in lavaan."""
    population = Scenario("population", 0, 0, None, POPULATION_ROW_COUNT, variable_count, missing_fraction)
    Y, _ = simulate_rows(np.random.default_rng(0), population)
    return sf.FactorAnalysis(rotation=None, starts=1).fit(Y, RANK - 1, rows="independent").statistics.rmsea


def evaluate_statistics(rng, scenario):
    """Return the outcomes of one trial, as 0 or 1."""
    Y, groups = simulate_rows(rng, scenario)
    model = sf.FactorAnalysis(rotation=None, starts=1)
    lower, true, higher = (
        model.fit(Y, rank, groups=groups).statistics for rank in (RANK - 1, RANK, RANK + 1)
    )
    uncorrected = model.fit(Y, RANK, rows="independent").statistics
    population_rmsea = compute_population_rmsea(scenario.variable_count, scenario.missing_fraction)
    return {
        "rejected, uncorrected": uncorrected.p_value < SIGNIFICANCE_LEVEL,
        "rejected": true.p_value < SIGNIFICANCE_LEVEL,
        "lower rank rejected": lower.p_value < SIGNIFICANCE_LEVEL,
        "RMSEA covered": true.rmsea_interval[0] == 0,
        "lower rank's RMSEA covered": lower.rmsea_interval[0] <= population_rmsea <= lower.rmsea_interval[1],
        "BIC too low": lower.bic < min(true.bic, higher.bic),
        "BIC too high": higher.bic < min(lower.bic, true.bic),
    }


def evaluate_noise(rng, scenario):
    """Return which tests and criteria find a factor in unrelated variables."""
    Y, groups = simulate_rows(rng, scenario, has_factors=False)
    model = sf.FactorAnalysis(rotation=None, starts=1)
    fit = model.fit(Y, 1, groups=groups)
    problem = model.prepare(Y).declare_dependence("auto" if groups is None else Groups(groups))
    criteria = problem.criteria({1: fit})
    return {
        "sphericity rejected": fit.statistics.bartlett_p_value < SIGNIFICANCE_LEVEL,
        "BIC finds a factor": criteria["bic"].choice is not None,
        "parallel analysis finds one": criteria["parallel"].choice is not None,
    }


def evaluate_posterior(rng, scenario):
    """Return the fraction of the true values in their 90% intervals."""
    Y, groups = simulate_rows(rng, scenario)
    posterior = sf.sample(sf.FactorAnalysis(), Y, RANK, groups=groups, chains=2, draws=200)
    draws = posterior.idata.posterior
    W = build_loadings(scenario)
    W_draws = draws["W"].to_numpy()
    quantities = {
        "WWᵀ": (W_draws @ W_draws.mT, W @ W.T),
        "σ": (draws["sigma"].to_numpy(), compute_noise_scales(scenario)),
        "μ": (draws["mu"].to_numpy(), 0),
    }
    coverages = {}
    for name, (values, expected) in quantities.items():
        lower, upper = np.quantile(values, [0.05, 0.95], axis=(0, 1))
        coverages[name] = np.mean((lower <= expected) & (expected <= upper))
    return coverages


def print_table(evaluate, scenarios, trial_count, seed):
    for index, scenario in enumerate(scenarios):
        rng = np.random.default_rng([seed, SCENARIOS.index(scenario)])
        trials = [evaluate(rng, scenario) for _ in range(trial_count)]
        if index == 0:
            print("| rows |", " | ".join(trials[0]), "|")
            print("|---" * (len(trials[0]) + 1) + "|")
        rates = (f"{np.mean([trial[name] for trial in trials]):.0%}" for name in trials[0])
        print(f"| {scenario.name} |", " | ".join(rates), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=4051)
    parser.add_argument("--match", default="", help="Run only the scenarios whose name contains this text.")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    scenarios = [scenario for scenario in SCENARIOS if arguments.match in scenario.name]
    warnings.simplefilter("ignore", sf.FitWarning)
    if "statistics" in parts:
        print_table(evaluate_statistics, scenarios, arguments.trials, arguments.seed)
    if "noise" in parts:
        print_table(evaluate_noise, scenarios, arguments.trials, arguments.seed)
    if "posterior" in parts:
        print_table(evaluate_posterior, scenarios, arguments.trials, arguments.seed)


if __name__ == "__main__":
    main()
