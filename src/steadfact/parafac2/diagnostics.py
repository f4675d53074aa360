"""How well a PARAFAC2 model fits, and how its starts ended."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.data.slices import SliceLabels
from steadfact.data.validation.arrays import freeze_array
from steadfact.numerics.linalg import normalize_columns
from steadfact.parafac2.factors import StackedFactors
from steadfact.parafac2.modes import MODE_NAMES
from steadfact.parafac2.run_record import RunRecord, StartSummary
from steadfact.protocol import Status
from steadfact.results.formatting import JsonObject, to_records
from steadfact.results.state import State, Variable, register_saved_type

# Two components with a triple cosine below this largely cancel. The threshold of Erdős et al. (2025).
DEGENERACY_THRESHOLD = -0.85
_STATISTIC_NAMES = ("explained_variance", "squared_error", "leverage")


@register_saved_type("parafac2_diagnostics")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Diagnostics:
    """Diagnostics of a PARAFAC2 fit. Sums of squares are over the observed cells, and are not centered.

    Attributes
    ----------
    explained_variance : float
        1 − ‖X − X̂‖² / ‖X‖².
    component_variance : ndarray of shape (rank,)
        Each component's sum of squares, divided by the data's. Only orthogonal components add up.
    core_consistency : float
        In percent. NaN with a zero component, or with fewer slices than components.
    degeneracy : float
        The lowest triple cosine of two components. Below −0.85 they largely cancel.
    residual_inner_products : ndarray of shape (rank,)
        Each component's inner product with the residual. It is zero unless constraints shrink the component.
    """

    explained_variance: float
    component_variance: Float[np.ndarray, " R"]
    core_consistency: float
    degeneracy: float
    residual_inner_products: Float[np.ndarray, " R"]
    _feasibility_gaps: dict[str, float]
    _slice_statistics: Float[np.ndarray, "I 3"]  # columns as in `_STATISTIC_NAMES`
    _variable_statistics: Float[np.ndarray, "K 3"]
    _slice_labels: pd.Index | None
    _variable_labels: pd.Index | None
    _objective_history: Float[np.ndarray, "records 2"]  # iteration and objective
    _starts: tuple[StartSummary, ...]  # each `loss` is the objective, in the data's units

    @property
    def feasibility_gaps(self) -> dict[str, float]:
        """The relative distances from the constraints "parafac2", "A", "B" and "C"."""
        return dict(self._feasibility_gaps)

    @property
    def slices(self) -> pd.DataFrame:
        """For each slice, its explained variance, squared error and leverage in A."""
        return pd.DataFrame(self._slice_statistics, self._slice_labels, list(_STATISTIC_NAMES), copy=True)

    @property
    def variables(self) -> pd.DataFrame:
        """For each column of the data, its explained variance, squared error and leverage in C."""
        return pd.DataFrame(
            self._variable_statistics, self._variable_labels, list(_STATISTIC_NAMES), copy=True
        )

    @property
    def loss_history(self) -> pd.Series:
        """The selected run's objective by iteration. Infeasible iterates can be below the optimum."""
        iterations, objectives = self._objective_history.T
        index = pd.Index(iterations.astype(int), name="iteration")
        return pd.Series(objectives, index, name="objective", copy=True)

    @property
    def starts(self) -> pd.DataFrame:
        """For each start, its objective, status, iterations and number of zero components."""
        starts = self._starts
        return pd.DataFrame(
            {
                "objective": np.array([start.loss for start in starts], float),
                "status": [start.status.name.lower() for start in starts],
                "iterations": np.array([start.iterations for start in starts], int),
                "zero_components": np.array([start.zero_component_count for start in starts], int),
                "at_best": np.array([start.is_at_best for start in starts], bool),
            }
        )

    @property
    def starts_at_best(self) -> int:
        """The number of usable starts whose objective is at most 0.01% above the selected one's."""
        return sum(start.is_at_best for start in self._starts)

    def to_dict(self) -> JsonObject:
        """Convert the diagnostics to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The scalars, and the tables `slices` and `starts` as lists of rows. NaN becomes None.
        """
        scalars = {
            "explained_variance": self.explained_variance,
            "core_consistency": self.core_consistency,
            "degeneracy": self.degeneracy,
        }
        return {
            **{name: None if np.isnan(value) else value for name, value in scalars.items()},
            "component_variance": np.nan_to_num(self.component_variance).tolist(),
            "feasibility_gaps": self.feasibility_gaps,
            "slices": to_records(self.slices),
            "starts": to_records(self.starts.replace([np.inf, -np.inf], np.nan)),
        }

    def __repr__(self) -> str:
        clauses = [f"Explained variance {self.explained_variance:.2%}"]
        if not np.isnan(self.core_consistency):
            clauses.append(f"core consistency {self.core_consistency:.3g}%")
        if self._starts:
            clauses.append(f"{self.starts_at_best} of {len(self._starts)} start(s) reached this optimum")
        return "; ".join(clauses)

    def to_state(self) -> State:
        """Return the state that `save` writes.

        Returns
        -------
        dict
            Values under the keys of the file format.
        """
        starts = [
            {
                "objective": start.loss,
                "status": start.status.name.lower(),
                "iterations": start.iterations,
                "zero_components": start.zero_component_count,
                "at_best": start.is_at_best,
            }
            for start in self._starts
        ]
        return {
            "explained_variance": self.explained_variance,
            "component_variance": Variable(("component",), self.component_variance),
            "core_consistency": self.core_consistency,
            "degeneracy": self.degeneracy,
            "residual_inner_products": Variable(("component",), self.residual_inner_products),
            "feasibility_gaps": self.feasibility_gaps,
            "slice_statistics": Variable(("slice", "statistic"), self._slice_statistics),
            "variable_statistics": Variable(("feature", "statistic"), self._variable_statistics),
            "slice_labels": self._slice_labels,
            "variable_labels": self._variable_labels,
            "objective_history": Variable(("record", "iteration_and_objective"), self._objective_history),
            "starts": starts,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore saved diagnostics.

        Parameters
        ----------
        state : dict
            The result of `to_state`.

        Returns
        -------
        Diagnostics
            The restored diagnostics.
        """
        starts = tuple(
            StartSummary(
                loss=start["objective"],
                status=Status[start["status"].upper()],
                iterations=start["iterations"],
                zero_component_count=start["zero_components"],
                is_at_best=start["at_best"],
            )
            for start in state["starts"]
        )
        return cls(
            explained_variance=state["explained_variance"],
            component_variance=state["component_variance"],
            core_consistency=state["core_consistency"],
            degeneracy=state["degeneracy"],
            residual_inner_products=state["residual_inner_products"],
            _feasibility_gaps=state["feasibility_gaps"],
            _slice_statistics=state["slice_statistics"],
            _variable_statistics=state["variable_statistics"],
            _slice_labels=state["slice_labels"],
            _variable_labels=state["variable_labels"],
            _objective_history=state["objective_history"],
            _starts=starts,
        )


class FitEvaluation(NamedTuple):
    """The diagnostics of a fit, and the two sums of squares behind them."""

    diagnostics: Diagnostics
    squared_error: float
    sum_of_squares: float


def compute_degeneracy(A: NDArray, B: NDArray, C: NDArray) -> float:
    """Return the lowest triple cosine of two components. B is any matrix with the Bᵢ's cross products."""
    normalized = (normalize_columns(matrix)[0] for matrix in (A, B, C))
    return float(np.prod([matrix.T @ matrix for matrix in normalized], axis=0).min())


def _divide_or_nan(numerator: NDArray, denominator: NDArray) -> NDArray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _tabulate_statistics(squared_errors: NDArray, sums_of_squares: NDArray, factor: NDArray) -> NDArray:
    """Return the columns `_STATISTIC_NAMES`, with one row for each row of `factor`."""
    normalized, _ = normalize_columns(factor)
    leverage = (normalized * np.linalg.pinv(normalized).T).sum(1)
    explained_variance = 1 - _divide_or_nan(squared_errors, sums_of_squares)
    return freeze_array(np.column_stack([explained_variance, squared_errors, leverage]))


def _compute_core_consistency(factors: StackedFactors, residuals: NDArray) -> float:
    """Return the core consistency of the CP model of the PᵢᵀXᵢ (Kamstrup-Nielsen et al. 2013).

    The model's core is exactly superdiagonal, so the deviation from that ideal is the core of the residuals.
    """
    B, B_norms = normalize_columns(factors.B)
    C, C_norms = normalize_columns(factors.C)
    A, weights = normalize_columns(factors.A * B_norms * C_norms)
    slice_count = len(A)
    if not weights.all() or slice_count < factors.rank:
        return np.nan
    dual_B = B @ np.linalg.pinv(B.T @ B / slice_count)
    slice_cores = factors.multiply_by_slice(dual_B, residuals @ np.linalg.pinv(C).T)
    dual_A = np.linalg.pinv(A)
    dual_A /= weights[:, None]
    residual_core = np.tensordot(dual_A, slice_cores, 1)
    return float(100 * (1 - (residual_core**2).sum() / factors.rank))


def evaluate_fit(
    X: NDArray, factors: StackedFactors, record: RunRecord, labels: SliceLabels
) -> FitEvaluation:
    """Compute the diagnostics. `X` holds the stacked slices, and is overwritten with the residuals."""
    C = factors.C
    scaled_B = factors.B * factors.repeat_by_row(factors.A)
    missing_mask = np.isnan(X)
    has_missing = missing_mask.any()
    if has_missing:
        X[missing_mask] = 0
    row_totals = np.einsum("jk,jk->j", X, X)
    column_totals = np.einsum("jk,jk->k", X, X)

    residuals = X
    residuals -= scaled_B @ C.T
    if has_missing:
        residuals[missing_mask] = 0
    row_errors = np.einsum("jk,jk->j", residuals, residuals)
    column_errors = np.einsum("jk,jk->k", residuals, residuals)
    squared_error = row_errors.sum()
    sum_of_squares = row_totals.sum()

    observed_C_squares = ~missing_mask @ C**2 if has_missing else (C**2).sum(0)
    component_squares = (scaled_B**2 * observed_C_squares).sum(0)
    mode_feasibility_gaps = zip(MODE_NAMES, record.selected.feasibility_gaps.tolist(), strict=True)
    objective_per_loss = float(sum_of_squares) / 2
    diagnostics = Diagnostics(
        explained_variance=float(1 - _divide_or_nan(squared_error, sum_of_squares)),
        component_variance=freeze_array(_divide_or_nan(component_squares, sum_of_squares)),
        core_consistency=_compute_core_consistency(factors, residuals),
        degeneracy=compute_degeneracy(factors.A, factors.B, C),
        residual_inner_products=freeze_array((scaled_B * (residuals @ C)).sum(0)),
        _feasibility_gaps={"parafac2": factors.compute_feasibility_gap(), **dict(mode_feasibility_gaps)},
        _slice_statistics=_tabulate_statistics(
            factors.sum_by_slice(row_errors),
            factors.sum_by_slice(row_totals),
            factors.compute_slice_weights(),
        ),
        _variable_statistics=_tabulate_statistics(column_errors, column_totals, C),
        _slice_labels=labels.slices,
        _variable_labels=labels.variables,
        _objective_history=freeze_array(record.selected.loss_history * [1, objective_per_loss]),
        _starts=tuple(start._replace(loss=start.loss * objective_per_loss) for start in record.starts),
    )
    return FitEvaluation(
        diagnostics=diagnostics, squared_error=float(squared_error), sum_of_squares=float(sum_of_squares)
    )
