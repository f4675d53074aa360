"""The target of a rotation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import align_columns, to_matrix
from steadfact.results.state import register_saved_type


def _validate_identified(is_specified: Bool[np.ndarray, "D L"], oblique: bool) -> None:
    """Raise ValueError if the target has too few entries to determine the rotation."""
    rank = is_specified.shape[1]
    entry_counts = is_specified.sum(0)
    min_counts = np.full(rank, rank - 1) if oblique else np.arange(rank)
    if (np.sort(entry_counts) < min_counts).any():
        raise ValueError(
            f"The target leaves the rotation open: the columns of loadings have {entry_counts.tolist()} "
            f"entries that are not NaN, and need at least {min_counts.tolist()}, in any order."
        )


@register_saved_type("rotation_target", fields=("loadings", "oblique"))
@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """A rotation that minimizes the squared distance of the standardized loadings from `loadings`.

    Parameters
    ----------
    loadings : array_like or DataFrame of shape (D, L)
        The target, with NaN for an unspecified entry. A DataFrame's rows are matched to the variables by
        label, and its column labels name the factors.
    oblique : bool, default False
        Whether the factors may correlate.

    Examples
    --------
    >>> Target([[1, 0], [1, 0], [0, 1], [0, 1]], oblique=True)
    oblique 4 × 2 target
    """

    loadings: DataLike  # a float array or DataFrame after validation
    oblique: bool = False

    def __post_init__(self) -> None:
        values = to_matrix(self.loadings, "the target", allow_missing=True)
        _validate_identified(~np.isnan(values), self.oblique)
        if isinstance(self.loadings, pd.DataFrame):
            table = pd.DataFrame(values, self.loadings.index, self.loadings.columns)
            object.__setattr__(self, "loadings", table)
        else:
            object.__setattr__(self, "loadings", values)

    def __repr__(self) -> str:
        variable_count, factor_count = self.loadings.shape
        return f"{'oblique' if self.oblique else 'orthogonal'} {variable_count} × {factor_count} target"


def align_target(target: Target, variable_count: int, variables: pd.Index | None) -> Float[np.ndarray, "D L"]:
    """Return the target's loadings in the order of the data's columns, whose labels are `variables`."""
    loadings = target.loadings
    has_labels = isinstance(loadings, pd.DataFrame) and not loadings.index.equals(
        pd.RangeIndex(len(loadings))
    )
    if has_labels and variables is None:
        raise ValueError(
            "The target's rows have names, but the data's columns have none. Pass the data as a DataFrame "
            "(in a pipeline, set_output(transform='pandas')), or the target as an array."
        )
    values = np.asarray(align_columns(loadings.T, variables, "the target")).T
    if len(values) != variable_count:
        raise ValueError(f"The target has {len(values)} rows for {variable_count} variables.")
    return values
