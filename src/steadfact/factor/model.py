"""The public factor analysis model."""

from dataclasses import dataclass, replace
from typing import ClassVar

from steadfact.columns.data_frames import classify_data_frame
from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_integer
from steadfact.factor.problem import FactorProblem
from steadfact.factor.result import FactorFit, add_dependence_correction
from steadfact.factor.row_dependence import parse_row_dependence
from steadfact.factor.settings import FactorSettings
from steadfact.factor.subset_problem import ROW_AXIS, FactorSubsetProblem
from steadfact.factor.sufficient_statistics import (
    RowSubset,
    SufficientStatistics,
    compute_covariance_statistics,
    compute_statistics,
)
from steadfact.factor.validation import (
    get_row_labels,
    get_variable_labels,
    validate_covariance,
    validate_rows,
)
from steadfact.preprocess.pipeline import parse_steps
from steadfact.preprocess.subset_problem import parse_axis
from steadfact.protocol import RankLimit, fit_full_data
from steadfact.results.state import State, register_saved_type


@register_saved_type("factor_analysis")
@dataclass(frozen=True, kw_only=True)
class FactorAnalysis(FactorSettings):
    """Factor analysis by accelerated EM: maximum likelihood, or the MAP under a prior.

    The model is zᵢ ~ N(0, Φ) and yᵢ | zᵢ ~ N(W zᵢ + μ, diag(σ²)). Φ is the identity unless the rotation is
    oblique or the prior has correlated factors.

    Parameters
    ----------
    prior : Prior or callable, optional
        A `Prior` or one of its subclasses, or a NumPyro function `model(data, rank)`. The default is
        maximum likelihood.
    rotation : str, Target or None, default "varimax"
        "varimax", "quartimax", "promax", "oblimin", "geomin", "triangular", a `Target`, or None (also
        "none") for the canonical axes. The fit is not rotated if the prior is not invariant under rotation.
    noise : {"diagonal", "isotropic"}, default "diagonal"
        One σ for each variable, or one σ for all variables (probabilistic PCA).
    starts : int, optional
        The number of starts for each fit. The default is adaptive: 1, 8 or 40, depending on whether a
        better optimum is plausible. The maximum is 10000.
    min_uniqueness : float, default 1e-6
        The lower bound on each noise variance, as a fraction of the variable's variance. It must be at
        least 1e-8. R uses 0.005.
    tol : float, default 1e-8
        A start has converged when a step would change no standardized parameter by more than this.
    max_iter : int, default 10000
        The maximum number of iterations for each start.

    Examples
    --------
    >>> from steadfact.data.examples import serology
    >>> FactorAnalysis().fit(serology(), rank=4).loadings.shape
    (66, 4)
    """

    #: `select_rank` passes only the variables among a DataFrame's columns to `prepare`.
    classifies_columns: ClassVar[bool] = True

    def fit(
        self,
        data: DataLike,
        rank: int,
        *,
        seed: int = 0,
        preprocess: object = None,
        groups: DataLike = None,
        rows: str = "auto",
    ) -> FactorFit:
        """Fit the model to a table of rows × variables.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset
            The table, with NaN for a missing cell. It may have more variables than rows.
        rank : int
            The number of factors. `rank_limit` gives the highest allowed value.
        seed : int, default 0
            The seed of the random starts.
        preprocess : str, callable, step or list of them, optional
            Steps that are fitted to `data` and stored in the result; see `steadfact.preprocess`.
        groups : array_like or str, optional
            A group label for each row, or the name of a covariate, column or index level. The statistics
            allow for any dependence within a group. The default is a repeating subject identifier.
        rows : {"auto", "independent"}, default "auto"
            Without `groups`, "auto" corrects the statistics for a repeating subject identifier, or else for
            rows in time. "independent" never corrects them. The estimates are the same in either case.

        Returns
        -------
        FactorFit
            The best optimum over all starts, rotated.

        Raises
        ------
        ValueError
            If the data are invalid, if `rank` is too high for them, or if every start fails.

        Warns
        -----
        FitWarning
            If the best start did not converge within `max_iter` iterations.
        """
        steps = parse_steps(preprocess)
        data, dependence = parse_row_dependence(classify_data_frame(data, [groups]), groups, rows)
        if self.conjugate and not steps:
            # EM needs only the statistics, so the rows are neither copied nor stored in the result.
            raw_rows = validate_rows(data, copy=False)
            fit = fit_full_data(self._build_problem(compute_statistics(raw_rows), data), rank, seed)
            return add_dependence_correction(fit, raw_rows.Y, dependence)
        problem = self.prepare_rows(data).declare_dependence(dependence)
        if steps:
            problem = FactorSubsetProblem(problem, ROW_AXIS, steps).get_full_subproblem()
        return fit_full_data(problem, rank, seed)

    def fit_covariance(self, covariance: DataLike, n: int, rank: int, *, seed: int = 0) -> FactorFit:
        """Fit the model to a covariance or correlation matrix.

        Parameters
        ----------
        covariance : array_like, DataFrame or Dataset
            A symmetric positive semi-definite matrix. It is used unchanged, with no (n − 1)/n correction.
        n : int
            The number of rows that the matrix was computed from.
        rank : int
            The number of factors.
        seed : int, default 0
            The seed of the random starts.

        Returns
        -------
        FactorFit
            The best optimum over all starts, rotated. Its mean is zero.

        Examples
        --------
        >>> correlation = [[1, 0.72, 0.63], [0.72, 1, 0.56], [0.63, 0.56, 1]]
        >>> FactorAnalysis().fit_covariance(correlation, n=200, rank=1).loadings.round(3).ravel().tolist()
        [0.9, 0.8, 0.7]
        """
        return fit_full_data(self.prepare_covariance(covariance, n), rank, seed)

    def rank_limit(self, data: DataLike) -> RankLimit:
        """Return the highest rank that this model can fit to the data.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset
            A table of rows × variables, with NaN for a missing cell.

        Returns
        -------
        RankLimit
            The `rank`, and the `reason` why a higher one cannot be fitted.

        Examples
        --------
        >>> import numpy as np
        >>> FactorAnalysis().rank_limit(np.random.default_rng(0).normal(size=(100, 6))).rank
        3
        """
        rows = validate_rows(classify_data_frame(data), copy=False)
        return FactorProblem(model=self, data=rows, variables=None).rank_limit(rows.row_indices)

    def prepare(
        self, data: DataLike, *, mode: str | int = "rows", preprocess: object = None
    ) -> FactorProblem | FactorSubsetProblem:
        """Validate the data and return the problem that `select_rank` splits into subsets.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset
            A table of rows × variables, with NaN for a missing cell. It is copied.
        mode : {"rows", "columns", 0, 1}, default "rows"
            The axis to split.
        preprocess : str, callable, step or list of them, optional
            Steps that are fitted to each subset separately; see `steadfact.preprocess`.

        Returns
        -------
        Problem
            The model with its data; see `steadfact.protocol`.
        """
        axis = parse_axis(mode, ("rows",), ("columns",))
        steps = parse_steps(preprocess)
        problem = replace(self.prepare_rows(data), is_in_study=True)
        if axis == ROW_AXIS and not steps:
            return problem
        return FactorSubsetProblem(problem, axis, steps)

    def prepare_rows(self, data: DataLike) -> FactorProblem:
        """Validate raw rows and return the problem of a single fit or posterior.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset
            A table of rows × variables, with NaN for a missing cell. It is copied.

        Returns
        -------
        Problem
            The model with its data; see `steadfact.protocol`.
        """
        return self._build_problem(validate_rows(data, copy=True), data)

    def prepare_covariance(self, covariance: DataLike, n: int) -> FactorProblem:
        """Validate a covariance matrix and return the problem of a single fit or posterior.

        Parameters
        ----------
        covariance : array_like, DataFrame or Dataset
            A symmetric positive semi-definite matrix.
        n : int
            The number of rows that the matrix was computed from.

        Returns
        -------
        Problem
            The model with its data, which cannot be split; see `steadfact.protocol`.
        """
        n = validate_integer("n", n, 2)
        matrix, variables = validate_covariance(covariance)
        return FactorProblem(model=self, data=compute_covariance_statistics(matrix, n), variables=variables)

    def to_state(self) -> State:
        """Return the settings for `save`.

        Returns
        -------
        dict
            The constructor's arguments.
        """
        return {
            "prior": self.prior,
            "rotation": self.rotation,
            "noise": self.noise,
            "starts": self.starts,
            "min_uniqueness": self.min_uniqueness,
            "tol": self.tol,
            "max_iter": self.max_iter,
        }

    @classmethod
    def from_state(cls, state: State) -> FactorAnalysis:
        """Restore a model for `load`.

        Parameters
        ----------
        state : dict
            The result of `to_state`.

        Returns
        -------
        FactorAnalysis
            The model with the saved settings.
        """
        # A user's subclass of Prior or Target loads as a placeholder, which validation could reject.
        unvalidated = ("prior", "rotation")
        model = cls(**{name: value for name, value in state.items() if name not in unvalidated})
        for name in unvalidated:
            object.__setattr__(model, name, state[name])
        return model

    def _build_problem(self, data: RowSubset | SufficientStatistics, table: DataLike) -> FactorProblem:
        """Return the problem for `data`, with the labels of the user's `table`."""
        return FactorProblem(
            model=self,
            data=data,
            variables=get_variable_labels(table),
            row_labels=get_row_labels(table),
            row_dependence="auto",
        )
