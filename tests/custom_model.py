"""Principal component analysis as a complete third model.

Its fits and studies print, export, report, save and load with no code outside this file. A process must
import this module before it loads one of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.protocol import Factor, Job, Problem, RankLimit, Run, Splitting, Status, fit_full_data
from steadfact.results import Result, State, Variable, register_saved_type


# The first argument is the type's name in files, and `fields` are its saved keys. Neither may change.
@register_saved_type("example_pca", fields=("center",))
@dataclass(frozen=True)
class PCA:
    """The model's settings.

    Parameters
    ----------
    center : bool
        Whether to subtract the column means.
    """

    center: bool = True

    def prepare(self, data: pd.DataFrame | NDArray) -> PCAProblem:
        """Validate the data. `select_rank` calls this method."""
        table = pd.DataFrame(data)
        values = table.to_numpy(np.float64, copy=True)
        if not np.isfinite(values).all():
            raise ValueError("data must have no missing or infinite values.")
        return PCAProblem(model=self, values=values, features=table.columns)

    def fit(self, data: pd.DataFrame | NDArray, rank: int) -> PCAFit:
        """Fit `rank` components to all rows of `data`."""
        return fit_full_data(self.prepare(data), rank, seed=0)


@register_saved_type("example_pca_fit")
@dataclass(frozen=True, eq=False, repr=False)  # repr=False keeps the repr of `Result`.
class PCAFit(Result):
    """Principal axes and their variances."""

    model: PCA
    features: pd.Index
    mean: NDArray  # (feature,)
    loadings: NDArray  # (feature, component), with orthonormal columns
    variances: NDArray  # (component,)

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.variances)

    @property
    def component_names(self) -> pd.Index:
        """The labels PC1, PC2, ..."""
        return pd.Index([f"PC{number}" for number in range(1, self.rank + 1)], name="component")

    def components(self) -> dict[str, list[Factor]]:
        """Return the factors that a study compares between subsets."""
        return {"fms": [Factor(self.loadings, labels=self.features)]}

    def transform(self, data: pd.DataFrame | NDArray) -> pd.DataFrame:
        """Project the rows of `data` on the principal axes."""
        table = pd.DataFrame(data)
        scores = (table[self.features].to_numpy() - self.mean) @ self.loadings
        return pd.DataFrame(scores, index=table.index, columns=self.component_names)

    # `Result` requires only `summary`. The other overrides are optional.

    @override
    def summary(self) -> pd.DataFrame:
        return pd.DataFrame(
            self.loadings, index=self.features.rename("feature"), columns=self.component_names
        )

    @override
    def format_headline(self) -> list[str]:
        return [f"PCA of {len(self.features)} features at rank {self.rank}"]

    @override
    def describe_estimation(self) -> str:
        return "Principal components were computed by a singular value decomposition."

    @override
    def get_export_tables(self, data: pd.DataFrame | NDArray | None = None) -> dict[str, pd.DataFrame]:
        tables = {
            "loadings": self.summary(),
            "variances": pd.DataFrame({"variance": self.variances}, index=self.component_names),
        }
        if data is not None:
            tables["factor_scores"] = self.transform(data)
        return tables

    @override
    def get_main_arrays(self) -> dict[str, Variable]:
        return {
            "feature": Variable(("feature",), self.features.to_numpy(object)),
            "loadings": Variable(("feature", "component"), self.loadings),
        }

    # Unlike `fields=`, these two methods can name the dimensions of arrays.

    def to_state(self) -> State:
        """Return the values that `save` writes."""
        return {
            "model": self.model,
            "features": self.features,
            "mean": Variable(("feature",), self.mean),
            "loadings": Variable(("feature", "component"), self.loadings),
            "variances": Variable(("component",), self.variances),
        }

    @classmethod
    def from_state(cls, state: State) -> PCAFit:
        """Create a fit from the values that `load` read."""
        return cls(**state)


# A saved study holds its problem, from which it computes `refit` and `subset_fit` after loading.
@register_saved_type("example_pca_problem", fields=("model", "values", "features"))
@dataclass(frozen=True, eq=False)
class PCAProblem(Problem[PCAFit]):
    """Validated data and the model's settings."""

    model: PCA
    values: NDArray  # (row, feature)
    features: pd.Index

    @property
    @override
    def n_units(self) -> int:
        return len(self.values)

    @property
    @override
    def splitting(self) -> Splitting:
        return Splitting(units="rows", folds=4, repeats=2)

    @override
    def rank_limit(self, keep: NDArray) -> RankLimit:
        row_count = len(keep)
        feature_count = len(self.features)
        reason = f"there are {row_count} rows and {feature_count} features"
        return RankLimit(rank=min(row_count - 1, feature_count), reason=reason)

    @override
    def solve(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Run]]:
        for job_index, job in enumerate(jobs):
            rows = self.values[job.keep]
            mean = rows.mean(axis=0) if self.model.center else np.zeros(len(self.features))
            svd = np.linalg.svd(rows - mean, full_matrices=False)
            variances = svd.S**2 / len(rows)
            params = {"mean": mean, "loadings": svd.Vh[: job.rank].T, "variances": variances[: job.rank]}
            yield job_index, Run(params=params, loss=variances[job.rank :].sum(), status=Status.CONVERGED)

    @override
    def result(self, job: Job, run: Run) -> PCAFit:
        return PCAFit(model=self.model, features=self.features, **run.params)
