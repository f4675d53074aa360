"""The data of a PARAFAC2 fit, and the quantities that follow directly from its factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from steadfact.data.slices import SliceLabels, to_slices
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import freeze_array
from steadfact.metrics.matching import EQUAL_CONGRUENCE, compute_cosines
from steadfact.numerics.linalg import normalize_columns
from steadfact.parafac2.constraint_set import ConstraintSets, get_non_negative_modes
from steadfact.parafac2.diagnostics import DEGENERACY_THRESHOLD, Diagnostics
from steadfact.parafac2.factors import StackedFactors, compute_row_offsets
from steadfact.parafac2.label_state import decode_labels, encode_labels
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.settings import Parafac2Settings
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.protocol import Factor, Status
from steadfact.results.state import State, Variable

# A row's identifier holds its index within the slice in this many low bits, and the slice's index above them.
ROW_INDEX_BITS = 32


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Parafac2Solution:
    """The fields of `Parafac2Fit`, which documents them.

    The modules that assemble, convert and describe fits depend on this class, and `Parafac2Fit` on them.
    """

    weights: Float[np.ndarray, " R"]
    relative_error: float
    objective: float
    diagnostics: Diagnostics
    slice_index: Int[np.ndarray, " I"]
    total_slice_count: int
    labels: SliceLabels
    preprocess: FittedPipeline
    status: Status
    iterations: int
    stacked_factors: StackedFactors  # the storage behind `unnormalized`
    is_row_observed: Bool[np.ndarray, " rows"]  # the storage behind `observed_rows`
    constraint_sets: ConstraintSets  # those that the factors satisfy
    model: Parafac2Settings | None = None
    seed: int | None = None

    @cached_property
    def A(self) -> NDArray:
        """The weight of each component in each slice, of shape (slices, rank)."""
        divisors = np.where(self.weights > 0, self.weights, np.inf)
        return freeze_array(self.stacked_factors.compute_slice_weights() / divisors)

    @cached_property
    def B(self) -> tuple[NDArray, ...]:
        """Each slice's profiles, of shape (rows, rank), with unit-norm columns."""
        factors = self.stacked_factors
        norms = factors.compute_profile_norms()
        normalized = factors.B / factors.repeat_by_row(np.where(norms > 0, norms, 1))
        return tuple(factors.split_by_slice(freeze_array(normalized)))

    @cached_property
    def C(self) -> NDArray:
        """The loadings, of shape (variables, rank), with unit-norm columns."""
        return freeze_array(normalize_columns(self.stacked_factors.C)[0])

    @property
    def unnormalized(self) -> tuple[NDArray, tuple[NDArray, ...], NDArray]:
        """A, the Bᵢ and C as they were fitted, which satisfy the constraints and need no weights."""
        factors = self.stacked_factors
        return factors.A, tuple(factors.split_by_slice(factors.B)), factors.C

    @property
    def observed_rows(self) -> tuple[NDArray, ...]:
        """For each slice, the mask of the rows that have an observed cell."""
        return tuple(self.stacked_factors.split_by_slice(self.is_row_observed))

    @property
    def variables(self) -> pd.Index | None:
        """The labels of the data's columns, or None."""
        return self.labels.variables

    @property
    def non_negative(self) -> str:
        """The letters of the non-negative modes, such as "ABC"."""
        return get_non_negative_modes(self.constraint_sets)

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    @property
    def converged(self) -> bool:
        """Whether the selected run met the tolerance."""
        return self.status in (Status.CONVERGED, Status.DEGENERATE)

    @property
    def degenerate(self) -> bool:
        """Whether two components largely cancel."""
        return self.diagnostics.degeneracy < DEGENERACY_THRESHOLD

    def _stack_scaled_profiles(self) -> NDArray:
        factors = self.stacked_factors
        return factors.B * factors.repeat_by_row(factors.A * np.linalg.norm(factors.C, axis=0))

    def scaled_profiles(self) -> list[NDArray]:
        """Compute Bᵢ diag(aᵢ) for each slice, with the weights included.

        Returns
        -------
        list of ndarray of shape (rows, rank)
            The product of each with Cᵀ is the model of its slice.
        """
        return self.stacked_factors.split_by_slice(self._stack_scaled_profiles())

    def reconstruct(self) -> list[NDArray]:
        """Compute the model of each slice, including its missing cells.

        Returns
        -------
        list of ndarray of shape (rows, variables)
            In the units of the preprocessed data.
        """
        return [profiles @ self.C.T for profiles in self.scaled_profiles()]

    def select_fitted_slices(self, data: DataLike) -> Sequence[NDArray]:
        """Select the slices that were fitted, and preprocess them.

        Parameters
        ----------
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            The raw data: the fitted slices, or all slices of a study. Labeled slices are matched by label.

        Returns
        -------
        sequence of ndarray
            In the order of `B`.
        """
        slices, labels = to_slices(data, self.variables)
        if self.labels.slices is not None and labels.slices is not None and labels.slices.is_unique:
            slices = tuple(slices[i] for i in labels.slices.get_indexer(self.labels.slices) if i >= 0)
        elif len(slices) == self.total_slice_count:
            slices = tuple(slices[i] for i in self.slice_index)
        if [X.shape for X in slices] != [(len(B), len(self.C)) for B in self.B]:
            raise ValueError("Wrong shape: these are not the fitted data. For new slices, use transform.")
        return self.preprocess.transform_slices(slices)

    def residuals(self, data: DataLike) -> list[NDArray]:
        """Compute Xᵢ − X̂ᵢ for the fitted slices.

        Parameters
        ----------
        data : array_like, list or dict of matrices, DataFrame, DataArray or Dataset
            The raw data that were fitted.

        Returns
        -------
        list of ndarray of shape (rows, variables)
            In the units of the preprocessed data, with NaN for missing cells.
        """
        pairs = zip(self.select_fitted_slices(data), self.reconstruct(), strict=True)
        return [X - reconstruction for X, reconstruction in pairs]

    def components(self) -> dict[str, list[Factor]]:
        """Return the factors that a study compares.

        Returns
        -------
        dict of str to list of Factor
            Under "fms", C and the stacked scaled profiles without unobserved rows. Under "fms_c", C alone.
        """
        factors = self.stacked_factors
        slice_ids = self.slice_index.astype(np.int64) << ROW_INDEX_BITS
        id_offsets = slice_ids - compute_row_offsets(factors.row_counts)
        row_ids = factors.repeat_by_row(id_offsets) + np.arange(len(factors.B))
        profiles = Factor(
            values=self._stack_scaled_profiles()[self.is_row_observed], row_ids=row_ids[self.is_row_observed]
        )
        C = Factor(values=self.C, labels=self.variables)
        return {"fms": [C, profiles], "fms_c": [C]}

    @property
    def is_overfactored(self) -> bool:
        """Whether the core consistency is negative or undefined, as when components describe the misfit."""
        return not self.diagnostics.core_consistency >= 0

    @property
    def has_split_component(self) -> bool:
        """Whether the fit is overfactored, and two components have the same profiles and amounts."""
        profiles = self._stack_scaled_profiles()[self.is_row_observed]
        cosines = abs(np.triu(compute_cosines(profiles, profiles), 1))
        return self.is_overfactored and bool(cosines.max() >= EQUAL_CONGRUENCE)

    def _label_components(self, values: NDArray, index: pd.Index | None) -> pd.DataFrame:
        return pd.DataFrame(values, index, [f"C{r + 1}" for r in range(self.rank)], copy=True)

    def summary(self) -> pd.DataFrame:
        """Return C as a table.

        Returns
        -------
        DataFrame
            A row for each variable, and a column for each component.
        """
        return self._label_components(self.C, self.variables)

    def component_table(self) -> pd.DataFrame:
        """Return the size of each component.

        Returns
        -------
        DataFrame
            For each component, its "weight", and as "variance" its sum of squares divided by the data's.
        """
        rows = np.array([self.weights, self.diagnostics.component_variance])
        return self._label_components(rows, pd.Index(["weight", "variance"])).T.rename_axis("component")

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the factors as tables with the input's labels.

        Returns
        -------
        A : DataFrame
            Indexed by slice.
        B : DataFrame
            Indexed by slice and row.
        C : DataFrame
            Indexed by variable.
        """
        slice_labels = pd.Index(self.slice_index) if self.labels.slices is None else self.labels.slices
        profiles = [self._label_components(B, rows) for B, rows in zip(self.B, self.labels.rows, strict=True)]
        return (
            self._label_components(self.A, slice_labels),
            pd.concat(profiles, keys=slice_labels),
            self.summary(),
        )

    def to_state(self) -> State:
        """Return the state that `save` writes.

        Returns
        -------
        dict
            Values under the keys of the file format.
        """
        return {
            "weights": Variable(("component",), self.weights),
            "relative_error": self.relative_error,
            "objective": self.objective,
            "diagnostics": self.diagnostics,
            "slice_index": Variable(("slice",), self.slice_index),
            "total_slice_count": self.total_slice_count,
            "labels": encode_labels(self.labels),
            "pipeline": self.preprocess,
            "status": self.status.name.lower(),
            "iterations": self.iterations,
            "unnormalized_factors": self.stacked_factors,
            "is_row_observed": Variable(("row",), self.is_row_observed),
            "constraint_sets": self.constraint_sets._asdict(),
            "model": self.model,
            "seed": self.seed,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a saved fit.

        Parameters
        ----------
        state : dict
            The result of `to_state`.

        Returns
        -------
        Parafac2Fit
            The restored fit.
        """
        return cls(
            weights=state["weights"],
            relative_error=state["relative_error"],
            objective=state["objective"],
            diagnostics=state["diagnostics"],
            slice_index=state["slice_index"],
            total_slice_count=state["total_slice_count"],
            labels=decode_labels(state["labels"]),
            preprocess=state["pipeline"],
            status=Status[state["status"].upper()],
            iterations=state["iterations"],
            stacked_factors=state["unnormalized_factors"],
            is_row_observed=state["is_row_observed"],
            constraint_sets=ByMode(**state["constraint_sets"]),
            model=state["model"],
            seed=state["seed"],
        )
