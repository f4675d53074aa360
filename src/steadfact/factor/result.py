"""The result of fitting a factor analysis."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, override

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from steadfact.columns.data_frames import reject_data_frame_codes
from steadfact.data.covariates import split_covariates
from steadfact.data.dataset import unwrap_dataset
from steadfact.data.groups import RowDependence
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import align_columns, freeze_array, to_matrix
from steadfact.data.validation.scalars import validate_choice, validate_integer
from steadfact.factor import result_formatting
from steadfact.factor.dependence_correction import (
    DeferredCorrection,
    DependenceCorrection,
    estimate_correction,
    may_need_correction,
)
from steadfact.factor.fit_statistics import (
    CovarianceStructure,
    FitStatistics,
    compute_fit_statistics,
    compute_penalties,
    count_covariance_parameters,
)
from steadfact.factor.parameters import Hyperparameters, Symmetry
from steadfact.factor.priors.structured_priors import Pattern
from steadfact.factor.rotation.rotate import is_oblique
from steadfact.factor.rotation.target import Target
from steadfact.factor.row_dependence import select_dependence
from steadfact.factor.row_posterior import RowScorer
from steadfact.factor.saturated import SaturatedComparison, compare_with_saturated, estimate_iteration_cost
from steadfact.factor.settings import FactorSettings
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics, compute_statistics
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.protocol import Factor, Status
from steadfact.results.base import Result
from steadfact.results.formatting import JsonObject, format_model_settings, name_index_levels
from steadfact.results.state import State, Variable, register_saved_type

# The residual correlations of this many variables take 200 MB.
_MAX_RESIDUAL_VARIABLES = 5000
# Printing and exporting omit the statistics if an EM iteration of the saturated model costs this many
# operations, because they would then take more than a few seconds. Heuristic.
_MAX_IMPLICIT_STATISTICS_COST = 1e9
# Rows match a fitted covariance matrix if, in its standard deviations, each mean is within the tolerance
# plus this many standard errors of zero, and the average standard deviation is within the ratio of 1.
# Heuristic.
_MEAN_TOLERANCE = 0.1
_MAX_MEAN_STANDARD_ERRORS = 5
_MAX_STD_RATIO = 2

# A DataFrame is searched for missing-value codes if a cell is this many standard deviations from the fit's
# mean. A 9 beside ratings from 1 to 7 is about three (heuristic).
_MIN_CODE_DISTANCE = 2.5


@register_saved_type("factor_fit")
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FactorFit(Result):
    """A fitted factor analysis: yᵢ ~ N(μ, WΦWᵀ + Ψ), with D variables and L factors.

    `FactorAnalysis.fit` creates it. Its arrays are read-only and in the order of the data's columns.

    Parameters
    ----------
    standardized_loadings : ndarray of shape (D, L)
        W on the correlation scale.
    uniquenesses : ndarray of shape (D,)
        The diagonal of Ψ on the correlation scale.
    factor_correlation : ndarray of shape (L, L)
        Φ, which is the identity unless the rotation or the prior is oblique.
    mean : ndarray of shape (D,)
        μ. It is zero after `fit_covariance`.
    scale : ndarray of shape (D,)
        The standard deviations that define the correlation scale. A constant variable has zero.
    variables : Index or None
        The column labels.
    preprocess : FittedPipeline
        The preprocessing. Results are in the preprocessed units, and methods take raw data.
    model : FactorAnalysis
        The model's settings.
    seed : int
        The seed of the random starts.
    log_likelihood : float
        The total over the `n` rows, with all constants and without the prior.
    n : int
        The number of rows that have a value.
    n_missing : int
        The number of missing cells in those rows and the varying columns.
    empty_rows : tuple
        The labels of the other rows.
    prior : Hyperparameters or None
        The prior's hyperparameters for each variable, or None for maximum likelihood.
    symmetry : Symmetry
        Whether the prior is invariant under rotations, permutations and sign changes of the factors.
    status : Status
        How the best start ended.
    iterations : int
        The iteration count of the best start.
    has_custom_likelihood : bool
        Whether a NumPyro model replaced the normal likelihood. The methods always use the normal one.
    is_at_floor : ndarray of bool of shape (D,)
        Whether each uniqueness ended at `min_uniqueness`.
    training_data : RowSubset or SufficientStatistics
        The fitted rows or their summary, from which `statistics` is computed.
    row_dependence : Groups, str, DependenceCorrection or DeferredCorrection
        How the rows of `training_data` depend on each other, or the resulting `dependence_correction`.
    is_fitted_column : ndarray of bool, optional
        Which columns of a study's data were fitted, if not all. The methods accept rows with all of them.

    Attributes
    ----------
    loadings : ndarray of shape (D, L)
        W in the data's units.
    noise_variance : ndarray of shape (D,)
        The diagonal of Ψ in the data's units.
    statistics : FitStatistics
        The goodness of fit.

    Examples
    --------
    >>> from steadfact import FactorAnalysis
    >>> from steadfact.data.examples import serology
    >>> Y = serology()
    >>> fit = FactorAnalysis().fit(Y, rank=2)
    >>> fit.transform(Y).columns.tolist()
    ['F1', 'F2']
    """

    standardized_loadings: Float[np.ndarray, "D L"]
    uniquenesses: Float[np.ndarray, " D"]
    factor_correlation: Float[np.ndarray, "L L"]
    mean: Float[np.ndarray, " D"]
    scale: Float[np.ndarray, " D"]
    variables: pd.Index | None
    preprocess: FittedPipeline
    model: FactorSettings
    seed: int
    log_likelihood: float
    n: int
    n_missing: int
    empty_rows: tuple[Hashable, ...]
    prior: Hyperparameters | None
    symmetry: Symmetry
    status: Status
    iterations: int
    has_custom_likelihood: bool
    is_at_floor: Bool[np.ndarray, " D"]
    training_data: RowSubset | SufficientStatistics
    row_dependence: RowDependence | DependenceCorrection | DeferredCorrection = "independent"
    is_fitted_column: Bool[np.ndarray, " column"] | None = None

    def __post_init__(self) -> None:
        # `statistics` is computed later from these arrays, which other fits of a study share.
        for leaf in jax.tree.leaves(self.training_data):
            if isinstance(leaf, np.ndarray):
                freeze_array(leaf)

    # Parameters

    @property
    def rank(self) -> int:
        """The number of factors."""
        return self.standardized_loadings.shape[1]

    @property
    def factor_names(self) -> list[str]:
        """The factor names of a target or a pattern, or else F1, F2 and so on."""
        names = []
        if isinstance(self.model.prior, Pattern):
            names = list(self.model.prior.factors)
        elif isinstance(self.model.rotation, Target):
            names = list(getattr(self.model.rotation.loadings, "columns", []))
        # The names must be unique among the columns of `summary`.
        valid_names = {name for name in names if isinstance(name, str)} - {"communality", "uniqueness"}
        return names if len(valid_names) == self.rank else [f"F{index + 1}" for index in range(self.rank)]

    @property
    def is_varying(self) -> Bool[np.ndarray, " D"]:
        """Whether each variable is not constant."""
        return self.scale > 0

    @property
    def loadings(self) -> Float[np.ndarray, "D L"]:
        """W in the data's units."""
        return self.standardized_loadings * self.scale[:, None]

    @property
    def noise_variance(self) -> Float[np.ndarray, " D"]:
        """σ², the diagonal of Ψ, in the data's units."""
        return self.uniquenesses * self.scale**2

    @property
    def structure(self) -> Float[np.ndarray, "D L"]:
        """The correlation of each variable with each factor."""
        return self.standardized_loadings @ self.factor_correlation

    @property
    def communalities(self) -> Float[np.ndarray, " D"]:
        """The fraction of each variable's variance that the factors explain."""
        return (self.standardized_loadings * self.structure).sum(1)

    @property
    def converged(self) -> bool:
        """Whether the best start converged."""
        return self.status == Status.CONVERGED

    @property
    def has_mean(self) -> bool:
        """Whether μ was estimated, which it is not by `fit_covariance`."""
        return isinstance(self.training_data, RowSubset) or self.training_data.has_mean

    @property
    def rotation(self) -> str | None:
        """The name of the rotation that was applied, or None."""
        is_rotated = self.symmetry.rotation and self.model.rotation not in (None, "none")
        return str(self.model.rotation) if is_rotated else None

    @property
    def correlated(self) -> bool:
        """Whether the rotation or the prior lets the factors correlate."""
        return is_oblique(self.model.rotation) or int(np.count_nonzero(self.factor_correlation)) > self.rank

    @property
    def heywood(self) -> list[Hashable]:
        """The labels of the variables whose uniqueness ended at `min_uniqueness`."""
        return self._get_variable_labels(self.is_at_floor)

    @property
    def constant(self) -> list[Hashable]:
        """The labels of the constant variables, which have zero loadings and no part in the likelihood."""
        return self._get_variable_labels(~self.is_varying)

    def _get_variable_labels(self, mask: Bool[np.ndarray, " D"]) -> list[Hashable]:
        labels = np.flatnonzero(mask) if self.variables is None else self.variables[mask]
        return list(labels.tolist())

    def covariance(self) -> Float[np.ndarray, "D D"]:
        """Compute the covariance matrix that the model implies.

        Returns
        -------
        ndarray of shape (D, D)
            WΦWᵀ + Ψ, in the data's units.
        """
        return self.loadings @ self.factor_correlation @ self.loadings.T + np.diag(self.noise_variance)

    def components(self) -> dict[str, list[Factor]]:
        """Return the factors that a study and `factor_match_score` compare.

        Returns
        -------
        dict of str to list of Factor
            The standardized loadings, under the score name "fms".
        """
        return {"fms": [Factor(values=self.standardized_loadings, labels=self.variables, free_axes=True)]}

    # Rows

    @cached_property
    def _factor_cholesky(self) -> Float[np.ndarray, "L L"]:
        """The matrix that maps uncorrelated factors to factors with correlation Φ."""
        return freeze_array(np.linalg.cholesky(self.factor_correlation))

    @cached_property
    def _scorer(self) -> RowScorer:
        uncorrelated_loadings = self.standardized_loadings @ self._factor_cholesky
        return RowScorer(uncorrelated_loadings, self.uniquenesses, self.mean, self.scale)

    def _transform_covariance(self, Sigma_z: Float[np.ndarray, "*n L L"]) -> Float[np.ndarray, "*n L L"]:
        return self._factor_cholesky @ Sigma_z @ self._factor_cholesky.T

    def _label_like(self, data: DataLike, Y: Float[np.ndarray, "N D"]) -> np.ndarray | pd.DataFrame:
        data = unwrap_dataset(data)
        if not isinstance(data, pd.DataFrame):
            return Y
        return pd.DataFrame(Y, data.index, data.columns if self.variables is None else self.variables)

    @property
    def latent_covariance(self) -> Float[np.ndarray, "L L"]:
        """Σz, the posterior covariance of a complete row's scores."""
        return self._transform_covariance(self._scorer.complete_row_covariance)

    def to_model_matrix(self, data: DataLike) -> Float[np.ndarray, "N D"]:
        """Validate and preprocess rows, and put their columns in the fit's order.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset of shape (N, D)
            Raw rows, with NaN for a missing cell. A DataFrame's columns are matched by label.

        Returns
        -------
        ndarray of shape (N, D)
            The rows in the fit's units. It may be a view of `data`.
        """
        table = align_columns(unwrap_dataset(data), self.variables, "the data")
        Y = to_matrix(table, "the data", allow_missing=True, copy=False)
        if self.is_fitted_column is not None and Y.shape[1] == len(self.is_fitted_column):
            Y = Y[:, self.is_fitted_column]
        if Y.shape[1] != len(self.mean):
            raise ValueError(
                f"Wrong shape: the fit has {len(self.mean)} variables and the data have {Y.shape[1]}."
            )
        Y = self.preprocess.transform_rows(Y)
        if isinstance(data, pd.DataFrame) and self.has_mean:
            # A few rows hardly determine their own scale, so the search needs an outlier under the fit.
            is_extreme = (abs(Y - self.mean) > _MIN_CODE_DISTANCE * self.scale)[:, self.is_varying]
            if is_extreme.any():
                reject_data_frame_codes(table)
        return Y

    def split_covariates(self, data: DataLike, covariates: DataLike = None) -> tuple[DataLike, pd.DataFrame]:
        """Separate the rows to score from their covariates, for a plot or an export.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset
            Raw rows. A DataFrame's columns other than `variables` are covariates.
        covariates : array_like, Series, mapping or DataFrame, optional
            Further covariates.

        Returns
        -------
        rows : array_like, DataFrame or Dataset
            The rows.
        covariates : DataFrame
            All covariates, indexed by the row labels.
        """
        rows, all_covariates = split_covariates(data, self.variables, covariates)
        if not self.has_mean and self.is_varying.any():
            _validate_standardized(
                self.to_model_matrix(rows)[:, self.is_varying] / self.scale[self.is_varying]
            )
        return rows, all_covariates

    def transform(self, data: DataLike, method: str = "regression") -> np.ndarray | pd.DataFrame:
        """Compute each row's factor scores from its observed cells.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset of shape (N, D)
            Raw rows, with NaN for a missing cell. A DataFrame's columns are matched by label.
        method : {"regression", "bartlett"}, default "regression"
            Regression scores are the posterior means Eᵢ. Bartlett scores are unbiased, and NaN for a row
            whose observed cells do not determine them.

        Returns
        -------
        ndarray or DataFrame of shape (N, L)
            The scores, as a DataFrame if `data` is one.
        """
        validate_choice("method", method, ("regression", "bartlett"))
        scorer = self._scorer
        compute_scores = scorer.compute_bartlett_scores if method == "bartlett" else lambda rows: rows.E
        scores = scorer.map_rows(compute_scores, self.to_model_matrix(data), (self.rank,))
        scores = scores @ self._factor_cholesky.T
        data = unwrap_dataset(data)
        if isinstance(data, pd.DataFrame):
            return pd.DataFrame(scores, data.index, self.factor_names)
        return scores

    def latent_covariances(self, data: DataLike) -> Float[np.ndarray, "N L L"]:
        """Compute the posterior covariance of each row's scores, which is larger where cells are missing.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset of shape (N, D)
            Raw rows, as for `transform`.

        Returns
        -------
        ndarray of shape (N, L, L)
            Each row's Σz.
        """
        Y = self.to_model_matrix(data)
        value_shape = (self.rank, self.rank)
        return self._scorer.map_rows(lambda rows: self._transform_covariance(rows.Sigma_z), Y, value_shape)

    def log_density(self, data: DataLike) -> np.ndarray | pd.Series:
        """Compute the log-likelihood of each row's observed cells.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset of shape (N, D)
            Raw rows, as for `transform`. They need not be the fitted ones.

        Returns
        -------
        ndarray or Series of shape (N,)
            The log densities, as a Series if `data` is a DataFrame.
        """
        values = self._scorer.map_rows(self._scorer.compute_log_densities, self.to_model_matrix(data), ())
        data = unwrap_dataset(data)
        return pd.Series(values, data.index, name="log_density") if isinstance(data, pd.DataFrame) else values

    def reconstruct(self, data: DataLike) -> np.ndarray | pd.DataFrame:
        """Compute W Eᵢ + μ for every cell, whether it is missing or not.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset of shape (N, D)
            Raw rows, as for `transform`.

        Returns
        -------
        ndarray or DataFrame of shape (N, D)
            The reconstruction in the fit's units and column order, as a DataFrame if `data` is one.
        """
        Y = np.asarray(self.transform(data)) @ self.loadings.T
        Y += self.mean
        return self._label_like(data, Y)

    def impute(self, data: DataLike) -> np.ndarray | pd.DataFrame:
        """Replace each missing cell with its reconstruction.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset of shape (N, D)
            Raw rows, as for `transform`.

        Returns
        -------
        ndarray or DataFrame of shape (N, D)
            The complete rows in the fit's units and column order, as a DataFrame if `data` is one.
        """
        Y = self.to_model_matrix(data)
        imputed = np.array(self.reconstruct(data))
        np.copyto(imputed, Y, where=~np.isnan(Y))
        return self._label_like(data, imputed)

    def simulate(self, n: int, *, seed: int = 0) -> np.ndarray | pd.DataFrame:
        """Draw new rows from the model.

        Parameters
        ----------
        n : int
            The number of rows.
        seed : int, default 0
            The seed of the random draws.

        Returns
        -------
        ndarray or DataFrame of shape (n, D)
            The rows in the fit's units, as a DataFrame if the variables have labels.
        """
        rng = np.random.default_rng(validate_integer("seed", seed, 0))
        row_count = validate_integer("n", n, 1)
        z = rng.normal(size=(row_count, self.rank)) @ self._factor_cholesky.T
        Y = rng.normal(self.mean, np.sqrt(self.noise_variance), (row_count, len(self.mean)))
        Y += z @ self.loadings.T
        return Y if self.variables is None else pd.DataFrame(Y, columns=self.variables)

    # Goodness of fit

    @property
    def _varying_count(self) -> int:
        return int(np.count_nonzero(self.is_varying))

    @property
    def _covariance_structure(self) -> CovarianceStructure:
        return count_covariance_parameters(
            self.standardized_loadings,
            self.factor_correlation,
            self._varying_count,
            isotropic=self.model.isotropic,
            has_structural_zeros=not self.model.conjugate,
        )

    @property
    def parameter_count(self) -> int:
        """The number of free parameters, including the means."""
        return self._covariance_structure.parameter_count + self._varying_count

    @cached_property
    def _saturated_comparison(self) -> SaturatedComparison | None:
        is_varying = self.is_varying
        implied_correlation = self.structure[is_varying] @ self.standardized_loadings[is_varying].T
        implied_correlation += np.diag(self.uniquenesses[is_varying])
        moments = compute_statistics(self.training_data)
        return compare_with_saturated(moments, self.mean, self.scale, implied_correlation)

    def _estimate_correction(
        self, Y: Float[np.ndarray, "N D"], moments: SufficientStatistics, dependence: RowDependence
    ) -> DependenceCorrection | None:
        structure = self._covariance_structure
        return estimate_correction(
            self,
            Y,
            moments,
            dependence,
            parameter_counts=structure.parameter_counts,
            constraint_counts=structure.constraint_counts,
        )

    @cached_property
    def dependence_correction(self) -> DependenceCorrection | None:
        """The design effects that `statistics` allows for, or None if the rows are independent."""
        if isinstance(self.row_dependence, DependenceCorrection):
            return self.row_dependence
        if isinstance(self.row_dependence, DeferredCorrection):
            return self.row_dependence.resolve_correction()
        data = self.training_data
        if self.row_dependence == "independent" or not isinstance(data, RowSubset):
            return None
        Y = data.select_cells()
        dependence = select_dependence(self.row_dependence, data.row_indices)
        return self._estimate_correction(Y, compute_statistics(RowSubset.from_matrix(Y)), dependence)

    @cached_property
    def statistics(self) -> FitStatistics:
        """χ², RMSEA, TLI, AIC, BIC, KMO and related statistics, computed on first use."""
        is_wide = self.n <= self._varying_count
        return compute_fit_statistics(
            compute_statistics(self.training_data),
            None if is_wide else self._saturated_comparison,
            log_likelihood=self.log_likelihood,
            structure=self._covariance_structure,
            variables=self.variables,
            is_map=self.prior is not None,
            correction=self.dependence_correction,
        )

    def _get_statistics_if_cheap(self) -> FitStatistics | None:
        is_cached = "statistics" in vars(self)
        if not is_cached:
            cost = estimate_iteration_cost(compute_statistics(self.training_data))
            if cost >= _MAX_IMPLICIT_STATISTICS_COST:
                return None
        return self.statistics

    def residual_correlations(self) -> pd.DataFrame:
        """Compute the data's correlations minus the model's, for up to 5000 variables.

        Returns
        -------
        DataFrame of shape (D, D)
            NaN for a constant variable, and for a pair that is never observed together.
        """
        D = len(self.scale)
        if D > _MAX_RESIDUAL_VARIABLES:
            raise ValueError(
                f"The table would be {D} × {D}; the limit is {_MAX_RESIDUAL_VARIABLES} variables."
            )
        comparison = self._saturated_comparison
        if comparison is None:
            raise ValueError(
                f"The data's correlations have no estimate: {self.n} rows are too few for {self.n_missing} "
                "missing cells, or the columns are collinear."
            )
        residuals = np.full((D, D), np.nan)
        residuals[np.ix_(self.is_varying, self.is_varying)] = comparison.residual_correlations
        return pd.DataFrame(residuals, self.variables, self.variables)

    # Tables and text

    def variance_explained(self) -> pd.DataFrame:
        """Tabulate the variance that each factor explains, on the correlation scale.

        Returns
        -------
        DataFrame
            A row for each factor, with the columns "variance", "proportion" and "cumulative". Correlated
            factors each get half of the variance that they explain jointly. A factor whose share would
            be negative gets zero, and the others are reduced in proportion so that the total is unchanged.
        """
        variance = (self.standardized_loadings * self.structure).sum(0)
        if (variance < 0).any():
            positive_variance = variance.clip(0)
            variance = positive_variance * variance.sum() / positive_variance.sum()
        proportion = variance / self._varying_count
        columns = {"variance": variance, "proportion": proportion, "cumulative": proportion.cumsum()}
        return pd.DataFrame(columns, self.factor_names)

    @override
    def summary(self) -> pd.DataFrame:
        """Tabulate the standardized loadings, communalities and uniquenesses.

        Returns
        -------
        DataFrame
            A row for each variable, in the data's order.
        """
        table = pd.DataFrame(self.standardized_loadings, self.variables, self.factor_names)
        return table.assign(communality=self.communalities, uniqueness=self.uniquenesses)

    def loadings_table(self, kind: str = "pattern", *, hide_below: float = 0.0) -> pd.DataFrame:
        """Tabulate the loadings, with the variables grouped by their main factor, largest loading first.

        Parameters
        ----------
        kind : {"pattern", "structure", "raw"}, default "pattern"
            Standardized loadings, correlations with the factors, or loadings in the data's units.
        hide_below : float, default 0.0
            Entries with a smaller standardized magnitude become NaN.

        Returns
        -------
        DataFrame
            A row for each variable, with the columns of `summary`.
        """
        return result_formatting.build_loadings_table(self, kind, hide_below)

    @override
    def get_display_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"Standardized loadings": self.loadings_table(), "Variance": self.variance_explained()}
        if self.correlated:
            tables["Factor correlations"] = result_formatting.build_factor_correlation_table(self)
        return tables

    @override
    def get_export_tables(self, data: DataLike | None = None) -> dict[str, pd.DataFrame]:
        tables = result_formatting.build_export_tables(self, self._get_statistics_if_cheap())
        if data is not None:
            rows, covariates = self.split_covariates(data)
            scores = pd.DataFrame(np.asarray(self.transform(rows)), covariates.index, self.factor_names)
            tables["factor_scores"] = name_index_levels(pd.concat([scores, covariates], axis=1), "row")
        return tables

    @override
    def get_main_arrays(self) -> dict[str, Variable]:
        return result_formatting.build_main_arrays(self)

    @override
    def to_dict(self) -> JsonObject:
        """Convert the fit to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The parameters, labels and statistics. "statistics" is None if they would take long to compute.
        """
        return result_formatting.convert_fit_to_json(self, self._get_statistics_if_cheap())

    @override
    def format_headline(self) -> list[str]:
        return result_formatting.format_fit_headline(self, self._get_statistics_if_cheap(), anonymous=False)

    @override
    def format_anonymous_headline(self) -> list[str]:
        return result_formatting.format_fit_headline(self, self._get_statistics_if_cheap(), anonymous=True)

    @override
    def describe_preprocessing(self) -> str:
        return f"The data were preprocessed by {self.preprocess!r}." if self.preprocess.steps else ""

    @override
    def describe_estimation(self) -> str:
        return result_formatting.describe_fit_estimation(self)

    @override
    def describe_settings(self) -> dict[str, str]:
        run_settings = {"rank": str(self.rank), "preprocess": repr(self.preprocess), "seed": str(self.seed)}
        return format_model_settings(self.model) | run_settings

    # Saved state

    def to_state(self) -> State:
        """Return the state that `save` writes.

        Returns
        -------
        dict
            The fields, under names that are part of the file format.
        """
        hyperparameters = None
        if self.prior is not None:
            hyperparameters = {
                name: Variable(("feature",), values) for name, values in self.prior._asdict().items()
            }
        return {
            "standardized_loadings": Variable(("feature", "factor"), self.standardized_loadings),
            "uniquenesses": Variable(("feature",), self.uniquenesses),
            "factor_correlation": Variable(("factor", "other_factor"), self.factor_correlation),
            "mean": Variable(("feature",), self.mean),
            "scale": Variable(("feature",), self.scale),
            "is_at_floor": Variable(("feature",), self.is_at_floor),
            "variables": self.variables,
            "preprocess": self.preprocess,
            "model": self.model,
            "seed": self.seed,
            "log_likelihood": self.log_likelihood,
            "row_count": self.n,
            "missing_count": self.n_missing,
            "empty_rows": self.empty_rows,
            "hyperparameters": hyperparameters,
            "symmetry": self.symmetry._asdict(),
            "status": self.status.name.lower(),
            "iterations": self.iterations,
            "has_custom_likelihood": self.has_custom_likelihood,
            "training_data": self.training_data,
            "dependence_correction": self.dependence_correction,
            "is_fitted_column": self.is_fitted_column,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a saved fit.

        Parameters
        ----------
        state : dict
            The result of `to_state`, with arrays in place of `Variable` objects.

        Returns
        -------
        FactorFit
            The fit.
        """
        hyperparameters = state["hyperparameters"]
        return cls(
            standardized_loadings=state["standardized_loadings"],
            uniquenesses=state["uniquenesses"],
            factor_correlation=state["factor_correlation"],
            mean=state["mean"],
            scale=state["scale"],
            is_at_floor=state["is_at_floor"],
            variables=state["variables"],
            preprocess=state["preprocess"],
            model=state["model"],
            seed=state["seed"],
            log_likelihood=state["log_likelihood"],
            n=state["row_count"],
            n_missing=state["missing_count"],
            empty_rows=state["empty_rows"],
            prior=None if hyperparameters is None else Hyperparameters(**hyperparameters),
            symmetry=Symmetry(**state["symmetry"]),
            status=Status[state["status"].upper()],
            iterations=state["iterations"],
            has_custom_likelihood=state["has_custom_likelihood"],
            training_data=state["training_data"],
            row_dependence=state.get("dependence_correction") or "independent",
            is_fitted_column=state.get("is_fitted_column"),
        )


def add_dependence_correction(
    fit: FactorFit, Y: Float[np.ndarray, "N D"], dependence: RowDependence
) -> FactorFit:
    """Return `fit`, which holds only the sufficient statistics of `Y`, with the correction for those rows."""
    moments = compute_statistics(fit.training_data)
    if not may_need_correction(Y, moments, dependence):
        return fit
    # `Y` may be the caller's array, which can change before the correction is used.
    compute = partial(fit._estimate_correction, Y.copy(), moments, dependence)
    return replace(fit, row_dependence=DeferredCorrection(compute))


def compute_bic(fit: FactorFit) -> float:
    """Return `fit.statistics.bic` of raw rows, without fitting the saturated model."""
    _, penalty = compute_penalties(
        fit._covariance_structure, fit._varying_count, fit.n, fit.dependence_correction
    )
    return penalty - 2 * fit.log_likelihood


def _validate_standardized(Y: Float[np.ndarray, "N D"]) -> None:
    """Raise ValueError unless the columns have about zero mean and unit standard deviation."""
    observed = np.ma.masked_invalid(Y)
    max_mean = _MEAN_TOLERANCE + _MAX_MEAN_STANDARD_ERRORS / np.sqrt(len(Y))
    has_unit_scale = 1 / _MAX_STD_RATIO < observed.std(0).mean() < _MAX_STD_RATIO
    if abs(observed.mean(0)).max() > max_mean or not has_unit_scale:
        raise ValueError(
            "This fit came from a covariance or correlation matrix, so it scores rows with mean zero "
            "in that matrix's units. Center or standardize the rows, or fit the rows themselves."
        )
