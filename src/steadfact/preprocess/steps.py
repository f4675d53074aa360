"""The built-in preprocessing steps.

A step receives a matrix: a table, or PARAFAC2's slices stacked. It skips NaN and leaves it unchanged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.data.validation.scalars import validate_real
from steadfact.results.state import register_saved_type

#: A fitted step, which maps a matrix to a matrix of the same shape.
type RowTransform = Callable[[NDArray], NDArray]

# A column whose standard deviation is at most this fraction of its mean is constant up to rounding.
# Heuristic: about 45 times the machine epsilon.
_CONSTANT_COLUMN_TOLERANCE = 1e-14


def _compute_observed_mean(rows: NDArray, axis: int) -> NDArray:
    """Return the mean of the observed cells along `axis`, or zero where there is none."""
    observed_count = (~np.isnan(rows)).sum(axis, keepdims=True)
    return np.nansum(rows, axis, keepdims=True) / observed_count.clip(1)


@register_saved_type("affine_transform", fields=("offset", "scale"))
@dataclass(frozen=True, eq=False)
class Affine:
    """The transform `(rows - offset) / scale`."""

    offset: Float[np.ndarray, "1 column"] | float = 0.0
    scale: Float[np.ndarray, "1 column"] | float = 1.0

    def __post_init__(self) -> None:
        for values in self.offset, self.scale:
            if isinstance(values, np.ndarray):
                values.setflags(write=False)

    def __call__(self, rows: NDArray) -> NDArray:
        return (rows - self.offset) / self.scale


class Step:
    """The base class of the built-in steps."""

    def fit(self, rows: NDArray) -> RowTransform:
        """Estimate the step's parameters.

        Parameters
        ----------
        rows : ndarray of shape (row_count, column_count)
            The training data, with NaN in missing cells.

        Returns
        -------
        callable
            The fitted transform, for these rows and for new ones.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit(rows).")


@register_saved_type("center_step", fields=())
@dataclass(frozen=True)
class Center(Step):
    """Subtract each column's mean."""

    @override
    def fit(self, rows: NDArray) -> RowTransform:
        # Averaging the differences from an observed value maps a constant column to exactly zero.
        column_minimum = np.nan_to_num(np.fmin.reduce(rows))
        return Affine(offset=column_minimum + _compute_observed_mean(rows - column_minimum, axis=0))


@register_saved_type("scale_step", fields=())
@dataclass(frozen=True)
class Scale(Step):
    """Divide each column by its standard deviation (with divisor n). A constant column is unchanged."""

    @override
    def fit(self, rows: NDArray) -> RowTransform:
        center_rows = Center().fit(rows)
        std = np.sqrt(_compute_observed_mean(center_rows(rows) ** 2, axis=0))
        is_varying = std > _CONSTANT_COLUMN_TOLERANCE * abs(_compute_observed_mean(rows, axis=0))
        return Affine(scale=np.where(is_varying, std, 1))


@register_saved_type("unit_norm_step", fields=())
@dataclass(frozen=True)
class UnitNorm(Step):
    """Divide all the data by one number, so that their sum of squares is 1."""

    @override
    def fit(self, rows: NDArray) -> RowTransform:
        norm = float(np.sqrt(np.nansum(rows**2)))
        return Affine(scale=norm or 1.0)


@register_saved_type("clr_step", fields=("pseudocount",))
@dataclass(frozen=True)
class CLR(Step):
    """The centred log-ratio: log(x + pseudocount), minus its mean over the row's observed cells.

    Parameters
    ----------
    pseudocount : float, default 0
        Added to every cell. It must be positive if the data contain zeros.

    Examples
    --------
    >>> import numpy as np
    >>> CLR(pseudocount=1)(np.array([[0.0, 3.0]])).round(3)
    array([[-0.693,  0.693]])
    """

    pseudocount: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "pseudocount", validate_real("pseudocount", self.pseudocount, 0))

    @override
    def fit(self, rows: NDArray) -> RowTransform:
        return self

    def __call__(self, rows: NDArray) -> NDArray:
        if (rows < 0).any():
            raise ValueError(
                f"The centred log-ratio needs counts or proportions, but the minimum is {np.nanmin(rows):g}. "
                "Make it the first step of preprocess=, and mark missing values with NaN."
            )
        if not self.pseudocount and (rows == 0).any():
            raise ValueError(
                "The centred log-ratio is undefined at zero, and the data contain zeros. Add a pseudocount, "
                "such as CLR(pseudocount=0.5)."
            )
        log_rows = np.log(rows + self.pseudocount)
        return log_rows - _compute_observed_mean(log_rows, axis=1)
