"""The data that a `Posterior` holds, and their saved state."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.groups import Groups
from steadfact.data.validation.arrays import freeze_array
from steadfact.factor.model import FactorAnalysis
from steadfact.factor.parameters import FactorParameters
from steadfact.factor.posterior.diagnostics import DIAGNOSTIC_COLUMNS, ConvergenceDiagnostics
from steadfact.factor.posterior.draws import Draws
from steadfact.factor.posterior.site_transforms import SiteTransform
from steadfact.factor.result import FactorFit
from steadfact.metrics.serial_dependence import EffectiveSampleSize
from steadfact.results.state import State, Variable

#: The leading dimensions of every array of draws.
SAMPLE_DIMENSIONS = ("chain", "draw")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorData:
    """Aligned draws, and the facts needed to describe them. The constructor makes the draws read-only.

    This class is internal: its dicts and tables must be copied before they reach a user.
    """

    model: FactorAnalysis
    seed: int
    map: FactorFit  # Its `training_data` are the posterior's too.
    # Beside a `map` under a learned scale, whose loadings are too small: the mode under the fixed scale.
    fixed_scale_fit: FactorFit | None
    row_labels: pd.Index | None
    empty_row_indices: tuple[int, ...]
    draws: Draws
    site_transforms: dict[str, SiteTransform]  # Includes the sites that alignment has dropped.
    diagnostics: ConvergenceDiagnostics | None  # None for SVI.
    sampler_name: str
    steps_per_draw: int
    mode_count: int  # The modes that chains started from.
    effective_size: EffectiveSampleSize  # The likelihood was tempered to this many rows.
    groups: Groups | None  # Of the non-empty rows.
    has_dependent_rows: bool  # True also where a custom likelihood prevented tempering.
    has_custom_likelihood: bool
    has_learned_scale: bool
    has_fallback_map: bool  # Whether `map` is that of `Prior()`, because the model's density has no mode.
    has_fixed_scale_map: bool  # Whether the draws have a learned scale, and `map` does not.
    # The row sites of a model that samples some. `map` then holds marginal modes, estimated from the draws.
    marginalized_sites: tuple[str, ...]

    def __post_init__(self) -> None:
        for array in jax.tree.leaves(self.draws):
            freeze_array(array)

    @property
    def sample_shape(self) -> tuple[int, int]:
        """The number of chains, and the number of draws in each."""
        chain_count, draw_count, _ = self.draws.parameters.mu.shape
        return chain_count, draw_count

    @property
    def is_varying(self) -> NDArray[np.bool_]:
        """The mask of the columns that the draws cover."""
        return self.map.is_varying

    @property
    def feature_labels(self) -> pd.Index:
        """The labels of all columns, or their positions."""
        return pd.RangeIndex(len(self.map.mean)) if self.map.variables is None else self.map.variables

    @property
    def is_tempered(self) -> bool:
        """Whether the rows count as fewer than they are."""
        return self.effective_size.row_count < self.map.n

    @property
    def is_converged(self) -> bool:
        """Whether the convergence checks were run, and all passed."""
        return self.diagnostics is not None and not self.diagnostics.list_failed_checks()

    def to_state(self) -> State:
        """Return the saved state."""
        parameters = self.draws.parameters
        feature_dimensions = (*SAMPLE_DIMENSIONS, "varying_feature")
        Phi = None
        if parameters.Phi is not None:
            Phi = Variable((*SAMPLE_DIMENSIONS, "factor", "other_factor"), np.asarray(parameters.Phi))
        return {
            "model": self.model,
            "seed": self.seed,
            "map": self.map,
            "fixed_scale_fit": self.fixed_scale_fit,
            "row_labels": self.row_labels,
            "empty_row_indices": self.empty_row_indices,
            "W": Variable((*feature_dimensions, "factor"), np.asarray(parameters.W)),
            "mu": Variable(feature_dimensions, np.asarray(parameters.mu)),
            "sigma": Variable(feature_dimensions, np.asarray(parameters.sigma)),
            "Phi": Phi,
            "sites": self.draws.sites,
            "site_transforms": {name: transform.value for name, transform in self.site_transforms.items()},
            "sample_stats": {
                name: Variable(SAMPLE_DIMENSIONS, values) for name, values in self.draws.statistics.items()
            },
            "diagnostics": None if self.diagnostics is None else self.diagnostics.table,
            "divergence_count": 0 if self.diagnostics is None else self.diagnostics.divergence_count,
            "saturated_tree_fraction": 0.0
            if self.diagnostics is None
            else self.diagnostics.saturated_tree_fraction,
            "sampler": self.sampler_name,
            "steps_per_draw": self.steps_per_draw,
            "mode_count": self.mode_count,
            "effective_rows": self.effective_size.row_count,
            "effective_mean_rows": self.effective_size.mean_row_count,
            "groups": self.groups,
            "has_dependent_rows": self.has_dependent_rows,
            "has_custom_likelihood": self.has_custom_likelihood,
            "has_learned_scale": self.has_learned_scale,
            "has_fallback_map": self.has_fallback_map,
            "has_fixed_scale_map": self.has_fixed_scale_map,
            "marginalized_sites": self.marginalized_sites,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the result of `to_state`."""
        parameters = FactorParameters(W=state["W"], mu=state["mu"], sigma=state["sigma"], Phi=state["Phi"])
        diagnostics = None
        if state["diagnostics"] is not None:
            diagnostics = ConvergenceDiagnostics(
                table=state["diagnostics"].reindex(columns=list(DIAGNOSTIC_COLUMNS)),
                divergence_count=state["divergence_count"],
                saturated_tree_fraction=state.get("saturated_tree_fraction", 0.0),
            )
        return cls(
            model=state["model"],
            seed=state["seed"],
            map=state["map"],
            fixed_scale_fit=state.get("fixed_scale_fit"),
            row_labels=state["row_labels"],
            empty_row_indices=tuple(state["empty_row_indices"]),
            draws=Draws(parameters=parameters, sites=state["sites"], statistics=state["sample_stats"]),
            site_transforms={name: SiteTransform(value) for name, value in state["site_transforms"].items()},
            diagnostics=diagnostics,
            sampler_name=state["sampler"],
            steps_per_draw=state["steps_per_draw"],
            mode_count=state["mode_count"],
            effective_size=EffectiveSampleSize(
                row_count=state["effective_rows"], mean_row_count=state["effective_mean_rows"]
            ),
            groups=state.get("groups"),
            has_dependent_rows=state["has_dependent_rows"],
            has_custom_likelihood=state["has_custom_likelihood"],
            has_learned_scale=state["has_learned_scale"],
            has_fallback_map=state["has_fallback_map"],
            has_fixed_scale_map=bool(state.get("has_fixed_scale_map", state["has_learned_scale"])),
            marginalized_sites=tuple(state.get("marginalized_sites", ())),
        )
