"""Summary statistics and tables of a posterior."""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from steadfact.factor.active_factors import count_active_factors
from steadfact.factor.parameters import FactorParameters, compute_uncorrelated_loadings
from steadfact.factor.posterior.diagnostics import CONSTANT_TOLERANCE
from steadfact.factor.posterior.draws import compute_variable_std
from steadfact.factor.posterior.posterior_data import PosteriorData
from steadfact.factor.posterior.site_transforms import infer_site_dimensions
from steadfact.metrics.matching import compute_cosines

type AxisLabels = Sequence[Hashable] | pd.Index


class Quantity(NamedTuple):
    """The draws of one parameter or site, over the varying columns."""

    name: str
    labels: Sequence[AxisLabels]  # For each axis after (chain, draw).
    draws: Float[np.ndarray, "chain draw ..."]
    map_value: np.ndarray | float  # The value at the MAP, or NaN if the fit does not have it.


def standardize_draws(parameters: FactorParameters) -> FactorParameters:
    """Divide W and σ by the standard deviations of the variables under each draw."""
    variable_std = compute_variable_std(parameters)
    return parameters._replace(
        W=parameters.W / variable_std[..., None], sigma=parameters.sigma / variable_std
    )


def list_quantities(posterior: PosteriorData, standardized: bool) -> list[Quantity]:
    """List W, μ, σ, each correlation, and the sites that have no row dimension."""
    fit = posterior.map
    is_varying = posterior.is_varying
    features = posterior.feature_labels[is_varying]
    factors = fit.factor_names
    parameters = posterior.draws.parameters
    scale = fit.scale[is_varying]
    if standardized:
        parameters = standardize_draws(parameters)
        scale = np.ones(len(features))

    map_loadings = fit.standardized_loadings[is_varying] * scale[:, None]
    quantities = [Quantity("W", [features, factors], draws=np.asarray(parameters.W), map_value=map_loadings)]
    if fit.has_mean:
        quantities.append(
            Quantity("mu", [features], draws=np.asarray(parameters.mu), map_value=fit.mean[is_varying])
        )
    map_sigma = np.sqrt(fit.uniquenesses[is_varying]) * scale
    quantities.append(Quantity("sigma", [features], draws=np.asarray(parameters.sigma), map_value=map_sigma))
    if parameters.Phi is not None:
        for i, j in zip(*np.triu_indices(fit.rank, 1), strict=True):
            draws = np.asarray(parameters.Phi[..., i, j])
            pair = [[factors[i]], [factors[j]]]
            quantities.append(Quantity("Phi", pair, draws=draws, map_value=fit.factor_correlation[i, j]))

    known_labels: dict[str | None, AxisLabels] = {
        "feature": features,
        "factor": factors,
        "other_factor": factors,
    }
    for name, draws in posterior.draws.sites.items():
        shape = draws.shape[2:]
        dimensions = infer_site_dimensions(shape, posterior.site_transforms[name], fit)
        if "row" in dimensions:
            continue
        labels = [
            known_labels.get(dimension, range(length))
            for dimension, length in zip(dimensions, shape, strict=True)
        ]
        quantities.append(Quantity(name, labels, draws=draws, map_value=np.nan))
    return quantities


def _interpolate_quantiles(
    sorted_draws: Float[np.ndarray, "entry draw"], probabilities: Float[np.ndarray, " K"]
) -> Float[np.ndarray, "K entry"]:
    """Return what `np.quantile` does. Sorting and then indexing is several times faster."""
    ranks = probabilities * (sorted_draws.shape[1] - 1)
    lower_ranks = ranks.astype(int)
    lower_values = sorted_draws[:, lower_ranks]
    upper_values = sorted_draws[:, np.ceil(ranks).astype(int)]
    return (lower_values + (ranks - lower_ranks) * (upper_values - lower_values)).T


def summarize_quantity(quantity: Quantity, prob: float) -> pd.DataFrame:
    """Return a row for each entry, with the columns of `Posterior.compare_map`."""
    chain_count, draw_count = quantity.draws.shape[:2]
    sorted_draws = np.sort(quantity.draws.reshape(chain_count * draw_count, -1).T.astype(float, order="C"))
    mean = sorted_draws.mean(1)
    std = sorted_draws.std(1, ddof=1)
    lower, upper = _interpolate_quantiles(sorted_draws, np.array([1 - prob, 1 + prob]) / 2)
    map_values = np.broadcast_to(np.ravel(quantity.map_value), mean.shape)
    columns = {
        "map": np.where(np.isfinite(mean), map_values, np.nan),
        "mean": mean,
        "sd": std,
        "lower": lower,
        "upper": upper,
        "distance": (map_values - mean) / np.where(std > CONSTANT_TOLERANCE * abs(mean), std, np.inf),
    }
    names = [
        f"{quantity.name}[{', '.join(map(str, entry_labels))}]" if entry_labels else quantity.name
        for entry_labels in product(*quantity.labels)
    ]
    return pd.DataFrame(columns, index=pd.Index(names, name="parameter"))


def compute_match_scores(posterior: PosteriorData) -> Float[np.ndarray, "chain draw L"]:
    """Return the absolute cosine of each factor with the MAP's, or NaN if that factor is zero at the MAP."""
    fit = posterior.map
    W = np.asarray(standardize_draws(posterior.draws.parameters).W)
    cosines = compute_cosines(W, fit.standardized_loadings[posterior.is_varying]).diagonal(0, -2, -1)
    return np.where(fit.loadings.any(0), np.minimum(abs(cosines), 1), np.nan)


def compute_active_factor_probabilities(posterior: PosteriorData) -> pd.Series:
    """Return the fraction of the draws that have each number of active factors."""
    parameters = posterior.draws.parameters
    W = compute_uncorrelated_loadings(parameters.W, parameters.Phi)
    active_counts = count_active_factors(
        W, np.asarray(parameters.sigma), posterior.effective_size.row_count
    ).ravel()
    probabilities = np.bincount(active_counts, minlength=posterior.map.rank + 1) / len(active_counts)
    return pd.Series(probabilities, name="probability").rename_axis("active factors")


def build_display_tables(
    posterior: PosteriorData, match_scores: Float[np.ndarray, "chain draw L"]
) -> dict[str, pd.DataFrame]:
    """Return the loadings, the match scores and the factor correlations, by caption."""
    factors = posterior.map.factor_names
    parameters = posterior.draws.parameters
    W = np.asarray(standardize_draws(parameters).W)
    cells = [
        f"{mean:z.2f} ± {std:.2f}" for mean, std in zip(W.mean((0, 1)).flat, W.std((0, 1)).flat, strict=True)
    ]
    tables = {
        "Standardized loadings (mean ± sd)": pd.DataFrame(
            np.reshape(cells, W.shape[2:]),
            index=posterior.feature_labels[posterior.is_varying],
            columns=factors,
        ),
        "Match score of the draws with the MAP": pd.DataFrame(
            np.quantile(match_scores, [0.5, 0.05], axis=(0, 1)), index=["median", "5%"], columns=factors
        ),
    }
    if parameters.Phi is not None:
        mean_correlations = np.mean(parameters.Phi, axis=(0, 1))
        tables["Factor correlations (mean)"] = pd.DataFrame(mean_correlations, index=factors, columns=factors)
    return tables
