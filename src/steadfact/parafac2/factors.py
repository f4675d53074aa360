"""PARAFAC2's factors as NumPy arrays, with the Bᵢ stacked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray

from steadfact.data.validation.arrays import freeze_array
from steadfact.numerics.linalg import normalize_columns
from steadfact.parafac2.modes import ByMode
from steadfact.results.state import State, Variable, register_saved_type

# Factors from another library are rejected as not PARAFAC2 above this feasibility gap. Heuristic.
MAX_IMPORTED_FEASIBILITY_GAP = 0.01


def count_rows(slices: Sequence[NDArray]) -> Int[np.ndarray, " I"]:
    """Return the number of rows of each slice."""
    return np.array([len(matrix) for matrix in slices])


def split_rows(rows: NDArray, row_counts: NDArray | Sequence[int]) -> list[NDArray]:
    """Split stacked rows into one view per slice."""
    return np.split(rows, np.cumsum(row_counts)[:-1])


def compute_row_offsets(row_counts: NDArray) -> NDArray:
    """Return the index of each slice's first row among the stacked rows."""
    return np.cumsum(row_counts) - row_counts


@register_saved_type("parafac2_factors")
@dataclass(frozen=True, eq=False, kw_only=True)
class StackedFactors:
    """The unnormalized factors of Xᵢ ≈ Bᵢ diag(aᵢ) Cᵀ."""

    A: Float[np.ndarray, "I R"]
    B: Float[np.ndarray, "rows R"]  # the Bᵢ, stacked
    C: Float[np.ndarray, "K R"]
    row_counts: Int[np.ndarray, " I"]  # of each Bᵢ

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.A.shape[1]

    @property
    def matrices(self) -> ByMode[NDArray]:
        """A, the stacked B, and C."""
        return ByMode(A=self.A, B=self.B, C=self.C)

    def split_by_slice(self, rows: NDArray) -> list[NDArray]:
        """Split an array with one entry per stacked row into one view per slice."""
        return split_rows(rows, self.row_counts)

    def repeat_by_row(self, per_slice: NDArray) -> NDArray:
        """Repeat each slice's entry once for each of its rows."""
        return np.repeat(per_slice, self.row_counts, axis=0)

    def sum_by_slice(self, rows: NDArray) -> NDArray:
        """Sum an array with one entry per stacked row within each slice."""
        return np.add.reduceat(rows, compute_row_offsets(self.row_counts))

    def multiply_by_slice(self, left: NDArray, right: NDArray) -> Float[np.ndarray, "I R R"]:
        """Return leftᵢᵀ rightᵢ for each slice, from stacked rows."""
        return np.stack([self.sum_by_slice(left * column[:, None]) for column in right.T], -1)

    def compute_profile_norms(self) -> Float[np.ndarray, "I R"]:
        """Return the norm of each column of each Bᵢ."""
        return np.sqrt(self.sum_by_slice(self.B**2))

    def compute_slice_weights(self) -> Float[np.ndarray, "I R"]:
        """Return the A that goes with unit-norm columns in each Bᵢ and in C."""
        return self.A * self.compute_profile_norms() * np.linalg.norm(self.C, axis=0)

    def compute_Delta(self) -> Float[np.ndarray, "R R"]:
        """Return a Δ for which ΔᵀΔ is the mean of the BᵢᵀBᵢ."""
        return compute_square_root(self.B.T @ self.B / len(self.A))

    def compute_feasibility_gap(self) -> float:
        """Return the largest relative distance of a BᵢᵀBᵢ from their mean."""
        B = normalize_columns(self.B)[0] * np.sqrt(len(self.row_counts))
        BtB = self.multiply_by_slice(B, B)
        distances = np.linalg.norm(BtB - BtB.mean(0), axis=(1, 2))
        return float(distances.max() / np.sqrt(self.rank))

    def reorder_components(self, order: Int[np.ndarray, " R"]) -> Self:
        """Return a copy whose components are in `order`."""
        return replace(self, A=self.A[:, order], B=self.B[:, order], C=self.C[:, order])

    def freeze_arrays(self) -> None:
        """Make the arrays read-only."""
        for array in (*self.matrices, self.row_counts):
            freeze_array(array)

    def to_state(self) -> State:
        """Return the state that `save` writes."""
        return {
            "A": Variable(("slice", "component"), self.A),
            "B": Variable(("row", "component"), self.B),
            "C": Variable(("feature", "component"), self.C),
            "row_counts": Variable(("slice",), self.row_counts),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the factors from the result of `to_state`."""
        return cls(A=state["A"], B=state["B"], C=state["C"], row_counts=state["row_counts"])


def compute_square_root(gram: Float[np.ndarray, "R R"]) -> Float[np.ndarray, "R R"]:
    """Return a Δ with ΔᵀΔ = `gram`. It is accurate even if the column norms differ widely."""
    norms = np.sqrt(gram.diagonal())
    divisors = np.where(norms > 0, norms, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(gram / divisors / divisors[:, None])
    return eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T * norms


def compute_sum_of_squares(matrix: NDArray) -> float:
    """Return the sum of squares of the entries that are not NaN."""
    total = np.vdot(matrix, matrix)
    return float(np.nansum(matrix**2) if np.isnan(total) else total)


def compute_polar_factors(matrices: Sequence[NDArray]) -> list[NDArray]:
    """Return the nearest matrix with orthonormal columns to each matrix, even to a rank-deficient one."""
    polar_factors: dict[int, NDArray] = {}
    row_counts = count_rows(matrices)
    for row_count in np.unique(row_counts):
        indices = np.flatnonzero(row_counts == row_count).tolist()
        svd = np.linalg.svd(np.stack([matrices[i] for i in indices]), full_matrices=False)
        polar_factors.update(zip(indices, svd.U @ svd.Vh, strict=True))
    return [polar_factors[i] for i in range(len(matrices))]


def solve_for_B(slices: Sequence[NDArray], A: NDArray, Delta: NDArray, C: NDArray) -> NDArray:
    """Return the stacked PᵢΔ with the least squared error on complete slices."""
    # Polar factors do not depend on scale, and a largest entry of 1 avoids overflow.
    scaled_A = A / (abs(A).max() or 1)
    targets = [X @ (C * a) @ Delta.T for X, a in zip(slices, scaled_A, strict=True)]
    return np.concatenate(compute_polar_factors(targets)) @ Delta
