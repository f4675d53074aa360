"""The result of `sample`."""

import os
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Self, override

import numpy as np
import pandas as pd

from steadfact.data.atomic_write import write_atomically
from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_fraction
from steadfact.factor.model import FactorAnalysis
from steadfact.factor.posterior import summaries, text
from steadfact.factor.posterior.diagnostics import DIAGNOSTIC_COLUMNS
from steadfact.factor.posterior.posterior_data import PosteriorData
from steadfact.factor.priors.structured_priors import ARD, Horseshoe
from steadfact.factor.result import FactorFit
from steadfact.results.base import Result
from steadfact.results.formatting import (
    JsonObject,
    format_model_settings,
    name_index_levels,
    to_json_labels,
    to_records,
)
from steadfact.results.state import State, Variable, register_saved_type

# xarray and ArviZ are slow to import, so they and the module `datatree` are imported on first use.
if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData
    from xarray import DataArray, DataTree


@register_saved_type("factor_posterior")
@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Result):
    """Draws of W, μ and σ, and of Φ where factors correlate, aligned with the MAP.

    `sample` creates it. It is immutable: its arrays are read-only, and its tables are copies.

    Attributes
    ----------
    idata : xarray.DataTree
        The draws, for ArviZ.
    map : FactorFit
        The fit under the same prior.
    converged : bool
        Whether all convergence checks passed. `verdict` and `diagnostics` have the details.
    notes : list of str
        The ways in which the posterior differs from that of the model as it was specified.
    """

    _data: PosteriorData

    @property
    def model(self) -> FactorAnalysis:
        """The model that was sampled."""
        return self._data.model

    @property
    def seed(self) -> int:
        """The seed that was passed to `sample`."""
        return self._data.seed

    @property
    def map(self) -> FactorFit:
        """The fit under the same prior, or under `Prior()` if the model's density has no mode.

        If the model samples a site for each row, it holds the mode of each parameter's marginal posterior.
        """
        return self._data.map

    @property
    @override
    def point_estimate(self) -> FactorFit:
        """The fit behind figures of rows and exported tables: `map`, or the mode under the fixed scale.

        The latter applies where the loading scale is learned, because `map` then shrinks the loadings.
        """
        return self._data.fixed_scale_fit or self.map

    @property
    def sampler(self) -> str:
        """The sampler that was used: "gibbs", "nuts" or "svi"."""
        return self._data.sampler_name

    @property
    def size(self) -> tuple[int, int]:
        """The number of chains, and the number of draws in each."""
        return self._data.sample_shape

    @property
    def steps_per_draw(self) -> int:
        """The sampler's steps from one draw to the next."""
        return self._data.steps_per_draw

    @property
    def effective_rows(self) -> int:
        """The number of independent rows that the data count as: `map.n`, unless they were tempered."""
        return self._data.effective_size.row_count

    @property
    def approximate(self) -> bool:
        """Whether the draws come from a variational approximation, which has no convergence checks."""
        return self._data.diagnostics is None

    @property
    def converged(self) -> bool:
        """Whether R-hat ≤ 1.01, and bulk and tail ESS ≥ 400, for every parameter and for WWᵀ.

        Also, no draw may have diverged, and at most 1% may have reached the maximum tree depth.
        """
        return self._data.is_converged

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The highest R-hat and the lowest bulk and tail ESS of each parameter. It is empty for SVI."""
        if self._data.diagnostics is None:
            return pd.DataFrame(columns=list(DIAGNOSTIC_COLUMNS), dtype=float)
        return self._data.diagnostics.table.copy()

    @property
    def verdict(self) -> str:
        """A summary of the convergence checks, with advice if any failed."""
        return text.format_convergence_message(self._data)

    @property
    def notes(self) -> list[str]:
        """The ways in which the posterior differs from that of the model as it was specified."""
        return text.list_notes(self._data)

    @cached_property
    def _active_factors(self) -> pd.Series:
        return summaries.compute_active_factor_probabilities(self._data)

    @property
    def active_factors(self) -> pd.Series:
        """The probability of each number of factors that explain more variance than noise could."""
        return self._active_factors.copy()

    @cached_property
    def _match_scores(self) -> np.ndarray:
        return summaries.compute_match_scores(self._data)

    @cached_property
    def _idata(self) -> DataTree:
        from steadfact.factor.posterior.datatree import freeze_datatree

        return freeze_datatree(self.idata_with())

    @cached_property
    def idata(self) -> "DataTree":
        """The groups posterior, sample_stats and observed_data, over read-only arrays.

        Groups and variables that you add stay in this tree, and affect nothing else of the posterior.
        """
        return self._idata.copy()

    def idata_with(self, *groups: str, draws: int | None = None, seed: int = 0) -> "DataTree":
        """Return `idata` with further groups.

        Parameters
        ----------
        *groups : str
            Any of "prior", "prior_predictive", "posterior_predictive", "scores" and "log_likelihood".
            "scores" adds the variable z to the group posterior.
        draws : int, optional
            The number of evenly spaced draws from each chain. By default all, or as many as fit in 1 GiB.
        seed : int, default 0
            The seed for prior draws, predictions and scores.

        Returns
        -------
        xarray.DataTree
            A new tree, for ArviZ.
        """
        from steadfact.factor.posterior.datatree import build_datatree

        return build_datatree(self._data, groups, draws, seed)

    def scores(self, data: DataLike | None = None, *, draws: int | None = None, seed: int = 0) -> "DataArray":
        """Draw the factor scores z of each row, once for each draw of the parameters.

        Parameters
        ----------
        data : array_like, DataFrame or Dataset, optional
            Rows with the fitted variables, and NaN for a missing cell. By default, the fitted rows.
        draws : int, optional
            The number of evenly spaced draws from each chain. By default all, or as many as fit in 1 GiB.
        seed : int, default 0
            The seed for the scores.

        Returns
        -------
        xarray.DataArray
            With the dimensions (chain, draw, row, factor).
        """
        from steadfact.factor.posterior.datatree import build_score_array

        return build_score_array(self._data, data, draws, seed)

    def loo(self) -> "ELPDData":
        """Estimate the expected log predictive density by Pareto-smoothed leave-one-out cross-validation.

        Empty rows are excluded, groups are left out whole, and rows in time are left out in blocks.

        Returns
        -------
        ELPDData
            The result of `arviz_stats.loo`, with the pointwise values.
        """
        from arviz_stats import loo

        relative_efficiency = 1.0
        if not self.approximate:
            relative_efficiency = min(self.diagnostics["ess_bulk"].median() / prod(self.size), 1)
        return loo(self.idata_with("log_likelihood"), pointwise=True, reff=relative_efficiency)

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """Write `idata` to a file for `xarray.open_datatree`.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced only if the write succeeds.
        """
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self._idata.to_netcdf(engine="h5netcdf"))

    def list_quantities(self, standardized: bool = False) -> list[summaries.Quantity]:
        """List the draws of each parameter and site, over the columns that are not constant.

        Parameters
        ----------
        standardized : bool, default False
            Whether W and σ are divided by the variables' standard deviations under each draw.

        Returns
        -------
        list of Quantity
            Named tuples with the fields `name`, `labels`, `draws` and `at_map`.
        """
        return summaries.list_quantities(self._data, standardized)

    def _summarize_quantities(self, prob: float, standardized: bool) -> pd.DataFrame:
        prob = validate_fraction("prob", prob)
        quantities = self.list_quantities(standardized)
        return pd.concat([summaries.summarize_quantity(quantity, prob) for quantity in quantities])

    @override
    def summary(self, prob: float = 0.9, *, standardized: bool = False) -> pd.DataFrame:
        """Summarize the draws of each parameter.

        Parameters
        ----------
        prob : float, default 0.9
            The probability of the central interval.
        standardized : bool, default False
            Whether W and σ are divided by the variables' standard deviations under each draw.

        Returns
        -------
        DataFrame
            A row for each entry of each parameter, with the columns `mean`, `sd`, `lower` and `upper`.
        """
        return self._summarize_quantities(prob, standardized).drop(columns=["map", "distance"])

    def compare_map(self, prob: float = 0.9, *, standardized: bool = False) -> pd.DataFrame:
        """Compare the MAP with the draws.

        Parameters
        ----------
        prob : float, default 0.9
            The probability of the central interval.
        standardized : bool, default False
            Whether W and σ are divided by the variables' standard deviations under each draw.

        Returns
        -------
        DataFrame
            The columns of `summary`, the `map`, and its `distance` from the mean in standard deviations.
            The last rows, fms[F1] and so on, summarize each factor's match score with the MAP.
        """
        parameter_table = self._summarize_quantities(prob, standardized).dropna(subset="map")
        match_scores = summaries.Quantity(
            "fms", [self.map.factor_names], self._match_scores, map_value=np.nan
        )
        match_table = summaries.summarize_quantity(match_scores, prob).assign(map=1.0).dropna(subset="mean")
        return pd.concat([parameter_table, match_table])

    @override
    def to_dict(self) -> JsonObject:
        """Convert everything except the draws to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The settings, the convergence checks, and the rows of `compare_map()` under "parameters".
        """
        chain_count, draw_count = self.size
        return {
            "model": "fa",
            "rank": self.map.rank,
            "n": self.map.n,
            "chains": chain_count,
            "draws": draw_count,
            "sampler": self.sampler,
            "converged": self.converged,
            "approximate": self.approximate,
            "verdict": self.verdict,
            "notes": self.notes,
            "steps_per_draw": self.steps_per_draw,
            "effective_rows": self.effective_rows,
            "variables": to_json_labels(self.map.variables),
            "diagnostics": to_records(
                self.diagnostics.replace(np.inf, np.nan).reset_index(names="parameter")
            ),
            "active_factors": self.active_factors.tolist(),
            "parameters": to_records(self.compare_map().reset_index()),
        }

    @override
    def format_headline(self) -> list[str]:
        return text.format_headline(self._data)

    @override
    def get_display_tables(self) -> dict[str, pd.DataFrame]:
        tables = summaries.build_display_tables(self._data, self._match_scores)
        if isinstance(self.model.prior, ARD | Horseshoe):
            tables[""] = self.active_factors.to_frame().T
        return tables

    @override
    def get_export_tables(self, data: DataLike | None = None) -> dict[str, pd.DataFrame]:
        return {
            "posterior": self.compare_map(),
            "standardized_posterior": self.compare_map(standardized=True),
            "convergence": name_index_levels(self.diagnostics, "parameter"),
        } | self.point_estimate.get_export_tables(data)

    @override
    def get_main_arrays(self) -> dict[str, Variable]:
        return self.point_estimate.get_main_arrays()

    @override
    def describe_preprocessing(self) -> str:
        return self.map.describe_preprocessing()

    @override
    def describe_estimation(self) -> str:
        return text.describe_estimation(self._data)

    @override
    def describe_settings(self) -> dict[str, str]:
        chain_count, draw_count = self.size
        return format_model_settings(self.model) | {
            "prior": text.describe_prior(self._data),
            "rank": str(self.map.rank),
            "sampler": self.sampler,
            "chains": str(chain_count),
            "draws": str(draw_count),
            "effective rows": str(self.effective_rows),
            "preprocess": repr(self.map.preprocess),
            "seed": str(self.seed),
        }

    def to_state(self) -> State:
        """Return the state that `save` writes.

        Returns
        -------
        dict
            The keys are part of the file format.
        """
        return self._data.to_state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a posterior for `load`.

        Parameters
        ----------
        state : dict
            The result of `to_state`.

        Returns
        -------
        Posterior
            An equal posterior.
        """
        return cls(PosteriorData.from_state(state))
