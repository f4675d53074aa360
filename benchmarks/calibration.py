"""Simulation-based calibration of the samplers, and the coverage of posterior intervals.

    python benchmarks/calibration.py [--trials N] [ranks] [coverage]

The tests run both with fewer trials.
"""

import argparse
import warnings
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy import signal, stats
from scipy.optimize import linear_sum_assignment

import steadfact as sf
from steadfact.factor.posterior import gibbs, log_density

# The prior that generates the data and that the samplers use. It must not depend on the data.
PRIOR_SETTINGS = {
    "loading_scale": 1,
    "mean_location": 0,
    "mean_scale": 1,
    "noise_shape": 3,
    "noise_scale": 1.5,
}
VARIABLE_COUNT = 5
RANK = 2
# The probability that a correct sampler fails.
SIGNIFICANCE_LEVEL = 0.005
# The `factor` of `inject_bug` that the rank test must detect.
BUG_FACTORS = {"gibbs": 1.2, "nuts": 1.5}


def _mask_cells(Y, missing_fraction):
    """Set the same cells of each data set to NaN, so that one compilation serves all trials."""
    Y[np.random.default_rng(0).random(Y.shape) < missing_fraction] = np.nan


def _sample_parameters(model, Y, rank, **options):
    """Return the MAP, and every second draw of W, μ and σ."""
    with warnings.catch_warnings(action="ignore", category=sf.FitWarning):
        posterior = sf.sample(model, Y, rank, **options)
    draws = posterior.idata.posterior
    return posterior.map, [draws[name].to_numpy()[:, ::2] for name in ("W", "mu", "sigma")]


def _simulate_from_prior(rng, row_count, ard, isotropic):
    """Return rows and their true W, μ and σ under PRIOR_SETTINGS, using no code of the package."""
    W = rng.normal(size=(VARIABLE_COUNT, RANK))
    if ard:
        W = W @ np.linalg.cholesky(stats.invwishart(RANK + 1, np.eye(RANK)).rvs(random_state=rng)).T
    mu = rng.normal(size=VARIABLE_COUNT)
    gamma_variates = rng.gamma(PRIOR_SETTINGS["noise_shape"], size=1 if isotropic else VARIABLE_COUNT)
    sigma = np.sqrt(PRIOR_SETTINGS["noise_scale"] / gamma_variates) * np.ones(VARIABLE_COUNT)
    Y = rng.normal(size=(row_count, RANK)) @ W.T + mu + sigma * rng.normal(size=(row_count, VARIABLE_COUNT))
    return Y, (W, mu, sigma)


def _compute_test_quantities(Y, W, mu, sigma):
    """Include the deviance, because a sampler that ignored the data would pass on the other quantities."""
    common_covariance = W @ W.mT
    covariance = common_covariance + np.eye(VARIABLE_COUNT) * sigma[..., None] ** 2
    complete_rows = Y[~np.isnan(Y).any(1)]
    deviations = complete_rows - mu[..., None, :]
    squared_distance = (deviations @ np.linalg.inv(covariance) * deviations).sum((-2, -1))
    deviance = squared_distance + len(complete_rows) * np.linalg.slogdet(covariance).logabsdet
    eigenvalues = np.linalg.eigvalsh(W.mT @ W)
    quantities = [
        common_covariance[..., 0, :2],
        eigenvalues,
        mu[..., :1],
        sigma[..., :2],
        deviance[..., None],
    ]
    return np.concatenate(quantities, -1)


def compute_uniformity_p_value(quantiles):
    """Test the mean, the variance and the distribution of each column, with a Bonferroni correction."""
    trial_count = len(quantiles)
    z = stats.norm.ppf(quantiles)
    mean_cdf = stats.norm.cdf(z.sum(0) / trial_count**0.5)
    variance_cdf = stats.chi2.cdf((z**2).sum(0), trial_count)
    p_values = [2 * np.minimum(cdf, 1 - cdf) for cdf in (mean_cdf, variance_cdf)]
    p_values.append(stats.kstest(quantiles, "uniform").pvalue)
    return min(np.min(p_values) * np.size(p_values), 1.0)


def compute_rank_quantiles(
    sampler, trial_count, *, row_count=30, missing_fraction=0.0, ard=False, noise="diagonal"
):
    """Return the rank of each true quantity among its draws, in (0, 1), with a row for each trial."""
    prior = sf.ARD(**PRIOR_SETTINGS) if ard else sf.Prior(**PRIOR_SETTINGS)
    model = sf.FactorAnalysis(prior=prior, noise=noise, starts=2)
    quantiles = []
    for trial in range(trial_count):
        rng = np.random.default_rng([1, trial])
        Y, true_parameters = _simulate_from_prior(rng, row_count, ard, model.isotropic)
        _mask_cells(Y, missing_fraction)
        _, draws = _sample_parameters(
            model, Y, RANK, draws=50, sampler=sampler, rows="independent", seed=trial
        )
        is_below = np.vstack(
            _compute_test_quantities(Y, *draws) < _compute_test_quantities(Y, *true_parameters)
        )
        # The uniform noise makes the discrete ranks continuous.
        quantiles.append((is_below.sum(0) + rng.random(is_below.shape[1])) / (len(is_below) + 1))
    return np.array(quantiles)


def run_rank_test(sampler, trial_count, **settings):
    """Return the p-value of the hypothesis that the ranks of the true quantities are uniform."""
    return compute_uniformity_p_value(compute_rank_quantiles(sampler, trial_count, **settings))


def inject_bug(sampler, factor):
    """Return a context in which `sampler` is wrong by `factor`.

    Gibbs draws scores whose conditional variance is too small. NUTS gives the likelihood too much weight.
    """
    draw_sweep_noise = gibbs.draw_sweep_noise
    build_tempered_data = log_density.build_tempered_data

    def draw_underdispersed_noise(*arguments):
        noise = draw_sweep_noise(*arguments)
        return noise._replace(Z=noise.Z / factor**0.5)

    def build_overweighted_data(inputs):
        data = build_tempered_data(inputs)
        tempering = data.arrays.tempering._replace(exponent=np.float64(factor))
        return replace(data, arrays=data.arrays._replace(tempering=tempering))

    if sampler == "gibbs":
        return patch.object(gibbs, "draw_sweep_noise", draw_underdispersed_noise)
    return patch.object(log_density, "build_tempered_data", build_overweighted_data)


def _simulate_autoregression(rng, shape, autocorrelation):
    """Return stationary AR(1) columns of unit variance."""
    innovations = rng.normal(size=shape)
    innovations[1:] *= (1 - autocorrelation**2) ** 0.5
    return signal.lfilter([1], [1, -autocorrelation], innovations, 0)


def _is_covered(draws, true_values):
    lower, upper = np.quantile(draws, [0.05, 0.95], (0, 1))
    return (lower < true_values) & (true_values < upper)


def _compute_true_loadings(covariance, map_loadings):
    """Return the varimax loadings of `covariance`, in the order and with the signs of `map_loadings`."""
    loadings = sf.FactorAnalysis().fit_covariance(covariance, 10**6, map_loadings.shape[1]).loadings
    _, order = linear_sum_assignment(-abs(map_loadings.T @ loadings))
    loadings = loadings[:, order]
    return loadings * np.sign((loadings * map_loadings).sum(0))


def measure_coverage(
    trial_count,
    row_count,
    *,
    variable_count=12,
    rank=3,
    autocorrelation=0.0,
    white_noise=False,
    missing_fraction=0.0,
    **options,
):
    """Return the fractions of WWᵀ + Ψ, of the varimax loadings and of μ that their 90% intervals contain.

    The factors are AR(1) series, and so is the noise unless `white_noise` is set. `options` go to `sample`.
    """
    identity = np.eye(variable_count)
    fractions = []
    for trial in range(trial_count):
        rng = np.random.default_rng([2, trial])
        W = np.eye(rank)[np.arange(variable_count) % rank] * rng.uniform(0.5, 0.85, (variable_count, 1))
        W += 0.15 * rng.normal(size=W.shape)
        sigma = rng.uniform(0.5, 0.85, variable_count)
        Y = _simulate_autoregression(rng, (row_count, rank), autocorrelation) @ W.T
        Y += sigma * _simulate_autoregression(rng, Y.shape, 0.0 if white_noise else autocorrelation)
        _mask_cells(Y, missing_fraction)

        fit, (W_draws, mu_draws, sigma_draws) = _sample_parameters(
            sf.FactorAnalysis(), Y, rank, seed=trial, **options
        )
        covariance = W @ W.T + np.diag(sigma**2)
        covariance_draws = W_draws @ W_draws.mT + identity * sigma_draws[..., None] ** 2
        fractions.append(
            [
                _is_covered(covariance_draws, covariance)[np.triu_indices(variable_count)].mean(),
                _is_covered(W_draws, _compute_true_loadings(covariance, fit.loadings)).mean(),
                _is_covered(mu_draws, 0).mean(),
            ]
        )
    return np.mean(fractions, 0)


def print_rank_tests(trial_count):
    print(f"Calibration over {trial_count} data sets; p below {SIGNIFICANCE_LEVEL} fails")
    scenarios = [{}, {"row_count": 6}, {"missing_fraction": 0.15}, {"ard": True}, {"noise": "isotropic"}]
    for sampler, factor in BUG_FACTORS.items():
        for settings in scenarios:
            p_value = run_rank_test(sampler, trial_count, **settings)
            print(f"{sampler:6} {settings!s:28} p = {p_value:.2g}", flush=True)
        with inject_bug(sampler, factor):
            p_value = run_rank_test(sampler, trial_count)
        print(f"{sampler:6} {f'bug of {factor}':28} p = {p_value:.2g}", flush=True)


def print_coverage(trial_count):
    print(f"Coverage of 90% intervals over {trial_count} data sets: WWᵀ + Ψ, loadings, μ")
    scenarios = [
        {"row_count": 300},
        {"row_count": 300, "missing_fraction": 0.15},
        {"row_count": 100, "variable_count": 60},
        {"row_count": 1000, "autocorrelation": 0.8},
        {"row_count": 1000, "autocorrelation": 0.8, "white_noise": True},
    ]
    for settings in scenarios:
        print(f"{settings!s:68}", measure_coverage(trial_count, **settings).round(3), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["ranks", "coverage"])
    parser.add_argument("--trials", type=int, default=300)
    arguments = parser.parse_args()
    if "ranks" in arguments.parts:
        print_rank_tests(arguments.trials)
    if "coverage" in arguments.parts:
        print_coverage(arguments.trials // 5)
