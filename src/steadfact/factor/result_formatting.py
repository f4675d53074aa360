"""A factor analysis fit as printed text, a methods paragraph, tables and JSON."""

from collections.abc import Hashable
from typing import Protocol

import numpy as np
import pandas as pd

from steadfact.data.labels import format_labels
from steadfact.factor.dependence_correction import DependenceCorrection
from steadfact.factor.fit_statistics import FitStatistics
from steadfact.factor.parameters import Hyperparameters
from steadfact.factor.rotation.target import Target
from steadfact.factor.settings import FactorSettings
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.protocol import Status
from steadfact.results.formatting import (
    JsonObject,
    format_count,
    format_setting,
    name_index_levels,
    to_json_labels,
    to_records,
)
from steadfact.results.state import Variable


class FactorFitView(Protocol):
    """The members of `FactorFit` that this module reads. That class documents them."""

    @property
    def model(self) -> FactorSettings: ...
    @property
    def prior(self) -> Hyperparameters | None: ...
    @property
    def preprocess(self) -> FittedPipeline: ...
    @property
    def training_data(self) -> RowSubset | SufficientStatistics: ...
    @property
    def dependence_correction(self) -> DependenceCorrection | None: ...
    @property
    def status(self) -> Status: ...
    @property
    def converged(self) -> bool: ...
    @property
    def iterations(self) -> int: ...
    @property
    def log_likelihood(self) -> float: ...
    @property
    def has_custom_likelihood(self) -> bool: ...
    @property
    def has_mean(self) -> bool: ...
    @property
    def rank(self) -> int: ...
    @property
    def rotation(self) -> str | None: ...
    @property
    def n(self) -> int: ...
    @property
    def n_missing(self) -> int: ...
    @property
    def variables(self) -> pd.Index | None: ...
    @property
    def factor_names(self) -> list[str]: ...
    @property
    def empty_rows(self) -> tuple[Hashable, ...]: ...
    @property
    def heywood(self) -> list[Hashable]: ...
    @property
    def constant(self) -> list[Hashable]: ...
    @property
    def loadings(self) -> np.ndarray: ...
    @property
    def standardized_loadings(self) -> np.ndarray: ...
    @property
    def structure(self) -> np.ndarray: ...
    @property
    def factor_correlation(self) -> np.ndarray: ...
    @property
    def communalities(self) -> np.ndarray: ...
    @property
    def uniquenesses(self) -> np.ndarray: ...
    @property
    def noise_variance(self) -> np.ndarray: ...
    @property
    def mean(self) -> np.ndarray: ...

    def summary(self) -> pd.DataFrame: ...

    def variance_explained(self) -> pd.DataFrame: ...


def format_fit_headline(
    fit: FactorFitView, statistics: FitStatistics | None, *, anonymous: bool
) -> list[str]:
    """Return the lines above a printed fit's tables. With `anonymous`, they contain no row label."""
    model = fit.model
    model_name = "Probabilistic PCA" if model.isotropic else "Factor analysis"
    estimator = "maximum likelihood" if fit.prior is None else "MAP"
    if not model.conjugate:
        estimator += f" under {model.prior_name}"
    lines = [
        f"{model_name} ({estimator}, {fit.rotation or 'unrotated'}), "
        f"rank {fit.rank}, of {fit.n} rows and {len(fit.mean)} variables",
        f"Log-likelihood {fit.log_likelihood:.3f}; {fit.status.explanation}",
    ]
    if statistics is None:
        lines.append("Statistics take a while here: ask for fit.statistics.")
    else:
        lines += statistics.format_lines()
    lines += fit.preprocess.format_lines()
    if fit.has_custom_likelihood:
        lines.append("The model has its own likelihood; the figures above and all scores use the normal one")
    if fit.n_missing:
        lines.append(f"{fit.n_missing} missing cell(s), handled by full-information likelihood")
    if fit.empty_rows:
        ending = ", are left out." if anonymous else f": {format_labels(fit.empty_rows)}"
        lines.append(f"Rows with no values, which add nothing{ending}")
    if fit.heywood:
        lines.append(
            f"Heywood cases, with uniqueness at the floor of {model.min_uniqueness:g}: "
            f"{format_labels(fit.heywood)}"
        )
    if fit.constant:
        lines.append(f"Constant, and left out of the likelihood: {format_labels(fit.constant)}")
    return lines


def _describe_model(fit: FactorFitView) -> str:
    model = fit.model
    model_name = "Probabilistic PCA" if model.isotropic else "A factor analysis"
    data = f"{fit.n} observations of {len(fit.mean)} variables"
    if not fit.has_mean:
        data = f"the covariance or correlation matrix of {data}"
    if fit.prior is None:
        estimator = "maximum likelihood"
    else:
        estimator = f"the posterior mode under {format_setting(model.prior)}"
    algorithm = "accelerated EM" if model.conjugate else "numerical optimisation from EM's solutions"
    if model.starts is None:
        starts = "more starts wherever another optimum was plausible"
    else:
        starts = format_count(model.starts, "start")
    return (
        f"{model_name} with {format_count(fit.rank, 'factor')} was fitted to {data} by {estimator}, "
        f"using {algorithm} with {starts}."
    )


def describe_fit_estimation(fit: FactorFitView) -> str:
    """Return the sentences of a methods paragraph on the model and its estimation."""
    sentences = [_describe_model(fit), f"The fit {fit.status.explanation}."]
    if fit.n_missing:
        missing_values = format_count(fit.n_missing, "value")
        sentences.append(f"Full-information likelihood allowed for {missing_values} missing at random.")
    zero_factor_count = int((~fit.standardized_loadings.any(0)).sum())
    if zero_factor_count:
        sentences.append(f"The prior shrank {format_count(zero_factor_count, 'factor')} to zero.")
    data = fit.training_data
    if isinstance(data, RowSubset) and len(data.row_indices) < len(data.Y):
        sentences.append(f"These observations were a subset of {len(data.Y)}.")
    if fit.rotation and fit.rank > 1:
        method = "least squares to a target" if isinstance(fit.model.rotation, Target) else fit.rotation
        sentences.append(f"Loadings were rotated by {method}.")
    if fit.heywood:
        uniquenesses = format_count(len(fit.heywood), "uniqueness")
        sentences.append(f"{uniquenesses} ended at the floor of {fit.model.min_uniqueness:g}.")
    correction = fit.dependence_correction
    if correction is not None:
        sentences.append(
            f"To allow for {correction.describe_dependence()}, χ² was adjusted in mean and variance (design "
            f"effect {correction.model_weights.mean:.1f}), and the fit indices and information criteria "
            "were corrected too."
        )
    return " ".join(sentences)


def build_loadings_table(fit: FactorFitView, kind: str, hide_below: float) -> pd.DataFrame:
    """Return the table that `FactorFit.loadings_table` documents."""
    loadings_by_kind = {"pattern": fit.standardized_loadings, "structure": fit.structure, "raw": fit.loadings}
    if kind not in loadings_by_kind:
        raise ValueError(f"kind must be one of {list(loadings_by_kind)}; got {kind!r}.")
    magnitudes = abs(loadings_by_kind["structure" if kind == "structure" else "pattern"])
    table = fit.summary()
    table[fit.factor_names] = np.where(magnitudes < hide_below, np.nan, loadings_by_kind[kind])
    # The last key is the primary one, so variables without loadings come last.
    order = np.lexsort((-magnitudes.max(1), magnitudes.argmax(1), ~magnitudes.any(1)))
    return table.iloc[order]


def build_factor_correlation_table(fit: FactorFitView) -> pd.DataFrame:
    """Return Φ, labeled with the factors' names."""
    return pd.DataFrame(fit.factor_correlation, fit.factor_names, fit.factor_names)


def build_export_tables(fit: FactorFitView, statistics: FitStatistics | None) -> dict[str, pd.DataFrame]:
    """Return the exported tables that need no data, by file name."""
    loadings = pd.DataFrame(fit.loadings, fit.variables, fit.factor_names)
    moments = pd.DataFrame({"mean": fit.mean, "noise_variance": fit.noise_variance}, loadings.index)
    tables = {
        "standardized_loadings": name_index_levels(fit.summary(), "variable"),
        "loadings": name_index_levels(pd.concat([loadings, moments], axis=1), "variable"),
        "variance_explained": name_index_levels(fit.variance_explained(), "factor"),
        "factor_correlation": name_index_levels(build_factor_correlation_table(fit), "factor"),
    }
    if statistics is not None:
        scalars = {name: value for name, value in statistics.to_dict().items() if not isinstance(value, list)}
        values = pd.Series(scalars, name="value", dtype=object)
        tables["statistics"] = values.rename_axis("statistic").to_frame()
    return tables


def build_main_arrays(fit: FactorFitView) -> dict[str, Variable]:
    """Return the parameters and labels that a saved file has at its root."""
    arrays = {
        "loadings": Variable(("feature", "factor"), fit.loadings),
        "standardized_loadings": Variable(("feature", "factor"), fit.standardized_loadings),
        "factor_correlation": Variable(("factor", "other_factor"), fit.factor_correlation),
        "mean": Variable(("feature",), fit.mean),
        "noise_variance": Variable(("feature",), fit.noise_variance),
        "factor": Variable(("factor",), np.array(fit.factor_names, object)),
    }
    if fit.variables is not None:
        arrays["feature"] = Variable(("feature",), fit.variables.to_numpy(object))
    return arrays


def convert_fit_to_json(fit: FactorFitView, statistics: FitStatistics | None) -> JsonObject:
    """Return the fit as values that `json.dumps` accepts."""
    return {
        "model": "fa",
        "estimate": "ml" if fit.prior is None else "map",
        "noise": fit.model.noise,
        "rank": fit.rank,
        "log_likelihood": fit.log_likelihood,
        "converged": fit.converged,
        "iterations": fit.iterations,
        "n": fit.n,
        "n_missing": fit.n_missing,
        "rotation": fit.rotation,
        "variables": to_json_labels(fit.variables),
        "empty_rows": to_json_labels(fit.empty_rows),
        "heywood": to_json_labels(fit.heywood),
        "constant": to_json_labels(fit.constant),
        "loadings": fit.loadings.tolist(),
        "standardized_loadings": fit.standardized_loadings.tolist(),
        "structure": fit.structure.tolist(),
        "factor_correlation": fit.factor_correlation.tolist(),
        "communalities": fit.communalities.tolist(),
        "uniquenesses": fit.uniquenesses.tolist(),
        "noise_variance": fit.noise_variance.tolist(),
        "mean": fit.mean.tolist(),
        "variance_explained": to_records(fit.variance_explained()),
        "statistics": None if statistics is None else statistics.to_dict(),
    }
