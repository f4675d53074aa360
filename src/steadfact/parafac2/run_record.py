"""The typed results of one start and of one job, and their conversion to the protocol's `Run`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.protocol import Run, Status


@dataclass(frozen=True, eq=False, kw_only=True)
class StartResult:
    """The result of one start, in the data's units, for the slices of its job."""

    A: Float[np.ndarray, "I R"]
    # None from ALS, which does not store B. It is computed for the selected start only.
    B: Float[np.ndarray, "rows R"] | None
    C: Float[np.ndarray, "K R"]
    Delta: Float[np.ndarray, "R R"]  # Bᵢ = PᵢΔ
    # From ALS on incomplete data: the rows of Bᵢ diag(aᵢ) for the data rows that have a missing cell.
    # Under a ridge on imputed cells, they are moved toward its targets.
    incomplete_row_profiles: Float[np.ndarray, "incomplete_rows R"] | None = None
    loss_history: Float[np.ndarray, "records 2"]  # iteration and loss
    feasibility_gaps: Float[np.ndarray, " 3"]  # from the constraints on A, B and C
    loss: float  # twice the objective, divided by the data's sum of squares
    status: Status
    iterations: int
    has_imputation_penalty: bool = False  # whether `loss` includes a ridge on imputed cells

    def count_zero_components(self) -> int:
        """Return the number of components with a zero column in A, Δ or C."""
        is_nonzero = self.A.any(0) & self.Delta.any(0) & self.C.any(0)
        return int((~is_nonzero).sum())


class StartSummary(NamedTuple):
    """What is retained of every start, selected or not."""

    loss: float
    status: Status
    iterations: int
    zero_component_count: int
    is_at_best: bool  # whether it reached the selected start's loss


def _encode_summaries(summaries: tuple[StartSummary, ...]) -> Float[np.ndarray, "starts 5"]:
    rows = [
        (item.loss, item.status, item.iterations, item.zero_component_count, item.is_at_best)
        for item in summaries
    ]
    return np.array(rows, float).reshape(-1, 5)


def _decode_summaries(array: Float[np.ndarray, "starts 5"]) -> tuple[StartSummary, ...]:
    return tuple(
        StartSummary(
            loss=loss,
            status=Status(int(status)),
            iterations=int(iterations),
            zero_component_count=int(zero_component_count),
            is_at_best=bool(is_at_best),
        )
        for loss, status, iterations, zero_component_count, is_at_best in array.tolist()
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class RunRecord:
    """The result of one job: the selected start, its B, and a summary of all starts."""

    selected: StartResult
    B: Float[np.ndarray, "rows R"]
    starts: tuple[StartSummary, ...]

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the arrays under the keys of checkpoint format 1, which must not change."""
        selected = self.selected
        arrays = {
            "A": selected.A,
            "B": self.B,
            "C": selected.C,
            "Delta": selected.Delta,
            "history": selected.loss_history,
            "gaps": selected.feasibility_gaps,
            "starts": _encode_summaries(self.starts),
        }
        if selected.has_imputation_penalty:
            arrays["has_imputation_penalty"] = np.ones(1)
        if selected.incomplete_row_profiles is None:
            return arrays
        return arrays | {"imputing": selected.incomplete_row_profiles}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], loss: float, status: Status, iterations: int) -> Self:
        """Restore a record from the result of `to_arrays` and the selected start's scalars."""
        selected = StartResult(
            A=arrays["A"],
            B=arrays["B"],
            C=arrays["C"],
            Delta=arrays["Delta"],
            incomplete_row_profiles=arrays.get("imputing"),
            loss_history=arrays["history"],
            feasibility_gaps=arrays["gaps"],
            loss=loss,
            status=status,
            iterations=iterations,
            has_imputation_penalty="has_imputation_penalty" in arrays,
        )
        return cls(selected=selected, B=arrays["B"], starts=_decode_summaries(arrays["starts"]))

    def to_run(self) -> Run:
        """Convert the record to the form that studies and checkpoints handle."""
        selected = self.selected
        return Run(
            params=self.to_arrays(),
            loss=selected.loss,
            status=selected.status,
            iterations=selected.iterations,
        )

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Restore a record from the result of `to_run`."""
        return cls.from_arrays(run.params, run.loss, run.status, run.iterations)
