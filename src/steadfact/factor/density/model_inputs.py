"""Construction of the `ModelData` for each job of a factor analysis."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.factor.density.likelihood import build_model_arrays
from steadfact.factor.density.model_data import ModelData, ModelFunction
from steadfact.factor.em.likelihood_data import build_likelihood_data
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.parameters import Hyperparameters
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics
from steadfact.protocol import Job


class PriorSettings(Protocol):
    """The part of `FactorAnalysis` that this package uses."""

    @property
    def prior(self) -> ModelFunction | None:
        """The NumPyro model."""


class DensityProblem(Protocol):
    """The part of `FactorProblem` that this package uses."""

    @property
    def model(self) -> PriorSettings:
        """The settings of the factor analysis."""

    @property
    def data(self) -> RowSubset | SufficientStatistics:
        """All rows, or the statistics of a covariance matrix."""

    @property
    def variables(self) -> pd.Index | None:
        """The column labels, if the data have any."""

    def resolve_prior(self, n: int, mean: NDArray, scale: NDArray, /) -> Hyperparameters | None:
        """Return the prior's settings for `n` rows with these means and standard deviations."""

    def select_anchors(self, rank: int, /) -> NDArray[np.intp]:
        """Return the indices of the `rank` columns that best distinguish the factors."""


def _load_raw_rows(problem: DensityProblem, job: Job, is_varying: NDArray[np.bool_]) -> NDArray:
    if isinstance(problem.data, SufficientStatistics):
        raise ValueError("The model reads data.Y, and a covariance matrix has no rows. Pass the raw rows.")
    return problem.data.Y[np.ix_(job.keep, is_varying)]


def build_model_data(
    problem: DensityProblem,
    jobs: Sequence[Job],
    standardized_problems: Mapping[int, StandardizedProblem],
    padded_row_count: int,
) -> dict[int, ModelData]:
    """Return the data for each key of `standardized_problems`, which is an index into `jobs`."""
    column_count = len(next(iter(standardized_problems.values())).variance)
    columns = pd.RangeIndex(column_count) if problem.variables is None else problem.variables
    likelihood_data = build_likelihood_data(standardized_problems, padded_row_count)

    @cache
    def select_anchor_labels(rank: int) -> pd.Index:
        return columns[problem.select_anchors(rank)]

    model_data = {}
    for job_index, standardized in standardized_problems.items():
        statistics = standardized.moments
        prior = problem.resolve_prior(statistics.n, statistics.mean, statistics.scale)
        model_data[job_index] = ModelData(
            columns=columns,
            isotropic=standardized.isotropic,
            anchors=select_anchor_labels,
            arrays=build_model_arrays(statistics, likelihood_data[job_index], prior),
            is_varying=statistics.is_varying,
            load_raw_rows=partial(_load_raw_rows, problem, jobs[job_index], statistics.is_varying),
        )
    return model_data
