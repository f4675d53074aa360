"""Dense, row-by-row formulas that share no code with the package."""

import numpy as np
from scipy import stats

FINITE_DIFFERENCE_STEP = 1e-5


def mask_random_cells(data, fraction, seed=0):
    is_missing = np.random.default_rng(seed).random(data.shape) < fraction
    return data + np.where(is_missing, np.nan, 0)


def compute_row_log_densities(Y, mean, covariance):
    Y = np.asarray(Y)
    patterns, pattern_indices = np.unique(~np.isnan(Y), axis=0, return_inverse=True)
    log_densities = np.zeros(len(Y))
    for pattern_index, is_observed in enumerate(patterns):
        has_pattern = pattern_indices == pattern_index
        deviations = (Y[has_pattern] - mean)[:, is_observed]
        observed_covariance = covariance[np.ix_(is_observed, is_observed)]
        squared_distances = (deviations * np.linalg.solve(observed_covariance, deviations.T).T).sum(1)
        log_det = np.linalg.slogdet(2 * np.pi * observed_covariance).logabsdet
        log_densities[has_pattern] = -(log_det + squared_distances) / 2
    return log_densities


def compute_log_posterior(Y, W, mean, sigma, prior=None):
    """Return the manual's density over W, μ and σ. An isotropic σ has one entry."""
    log_likelihood = compute_row_log_densities(Y, mean, W @ W.T + np.eye(len(W)) * sigma**2).sum()
    if prior is None:
        return log_likelihood
    loading_scale, mean_location, mean_scale, noise_shape, noise_scale = prior
    loading_term = stats.norm.logpdf(W.T, 0, loading_scale).sum()
    mean_term = stats.norm.logpdf(mean, mean_location, mean_scale).sum()
    # log(2σ) is the Jacobian from σ² to σ.
    noise_term = (stats.invgamma.logpdf(sigma**2, noise_shape, scale=noise_scale) + np.log(2 * sigma)).sum()
    return log_likelihood + loading_term + mean_term + noise_term


def compute_max_gradient(Y, fit, prior=None, isotropic=False):
    """Return the log posterior's largest derivative at the fit, along random scaled directions."""
    rng = np.random.default_rng(0)
    column_std = np.nanstd(np.asarray(Y), 0)
    sigma = np.sqrt(fit.noise_variance[:1] if isotropic else fit.noise_variance)
    parameters = {"W": fit.loadings, "mean": fit.mean, "sigma": sigma}
    scales = {"W": column_std[:, None], "mean": column_std, "sigma": sigma}
    derivatives = []
    for _ in range(3):
        for name, value in parameters.items():
            step = FINITE_DIFFERENCE_STEP * scales[name] * rng.normal(size=value.shape)
            forward = compute_log_posterior(Y, **parameters | {name: value + step}, prior=prior)
            backward = compute_log_posterior(Y, **parameters | {name: value - step}, prior=prior)
            derivatives.append((forward - backward) / (2 * FINITE_DIFFERENCE_STEP))
    return np.abs(derivatives).max()
