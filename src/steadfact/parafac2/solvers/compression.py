"""Smaller slices with the same least-squares problem, for an unconstrained B."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.parafac2.factors import count_rows, split_rows

# Below this ratio of the long side to the short side, a QR decomposition costs more than it saves. Heuristic.
_MIN_ASPECT_RATIO = 1.5


class CompressedSlices(NamedTuple):
    """Slices for a solver, and the basis that maps their columns back to the data's."""

    slices: Sequence[NDArray]
    column_basis: Float[np.ndarray, "K compressed_K"] | None = None  # None if the columns are unchanged


def _compress_rows(X: NDArray) -> NDArray:
    """Replace the complete rows by their triangular factor, followed by the incomplete rows."""
    is_incomplete = np.isnan(X).any(1)
    if is_incomplete.all():
        return X
    triangular_factor = np.linalg.qr(X[~is_incomplete], "r")
    return np.concatenate([triangular_factor, X[is_incomplete]])


def compress_slices(slices: Sequence[NDArray], is_C_unconstrained: bool) -> CompressedSlices:
    """Compress tall slices, and then wide data if C is unconstrained. Both steps are exact.

    The loss depends only on each XᵢᵀXᵢ, and an unconstrained C lies in the span of the data's rows.
    """
    column_count = slices[0].shape[1]
    slices = [_compress_rows(X) if len(X) > _MIN_ASPECT_RATIO * column_count else X for X in slices]
    row_counts = count_rows(slices)
    is_wide = column_count >= _MIN_ASPECT_RATIO * row_counts.sum()
    if not is_C_unconstrained or not is_wide or any(np.isnan(X).any() for X in slices):
        return CompressedSlices(slices=slices)
    qr = np.linalg.qr(np.concatenate(slices).T)
    return CompressedSlices(slices=split_rows(qr.R.T, row_counts), column_basis=qr.Q)
