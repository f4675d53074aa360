"""Parsing the argument `preprocess=`, and fitting and applying its steps."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self, TypeIs

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.dataset import unwrap_dataset
from steadfact.data.slices import to_slices
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import align_columns, freeze_array, to_matrix
from steadfact.preprocess.column_order import find_column_order, reject_new_features
from steadfact.preprocess.row_dependence import compute_digest, depends_on_other_units
from steadfact.preprocess.step_calls import call_step, split_rows
from steadfact.preprocess.steps import CLR, Center, RowTransform, Scale, Step, UnitNorm
from steadfact.results.formatting import get_object_name
from steadfact.results.state import State, register_saved_type


class Transformer(Protocol):
    """A scikit-learn transformer."""

    def fit(self, rows: NDArray, /) -> object: ...

    def transform(self, rows: NDArray, /) -> NDArray: ...


type PipelineStep = Step | Transformer | Callable
#: The values of `preprocess=`: a step, the name of a built-in step, or a list or tuple of these.
type PreprocessLike = PipelineStep | str | Sequence[PreprocessLike] | None

_STEPS_BY_NAME: dict[str, tuple[Step, ...]] = {
    "center": (Center(),),
    "centre": (Center(),),
    "scale": (Scale(),),
    "standardize": (Center(), Scale()),
    "unit_norm": (UnitNorm(),),
    "clr": (CLR(),),
}


def _is_transformer(step: object) -> TypeIs[Transformer]:
    return hasattr(step, "fit") and hasattr(step, "transform")


def parse_steps(preprocess: object) -> tuple[PipelineStep, ...]:
    """Validate `preprocess=`, and flatten it to a tuple of steps."""
    if preprocess is None:
        return ()
    if isinstance(preprocess, list | tuple):
        return tuple(step for item in preprocess for step in parse_steps(item))
    if isinstance(preprocess, str) and preprocess in _STEPS_BY_NAME:
        return _STEPS_BY_NAME[preprocess]
    if not isinstance(preprocess, type) and (
        isinstance(preprocess, Step) or _is_transformer(preprocess) or callable(preprocess)
    ):
        return (preprocess,)
    raise ValueError(
        f"preprocess takes one of {list(_STEPS_BY_NAME)}, a step such as sf.preprocess.CLR(0.5), a "
        f"scikit-learn transformer, a function, or a list of these; got {preprocess!r}."
    )


def _fit_step(step: object, rows: NDArray, has_labels: bool) -> RowTransform | None:
    """Return the fitted transform, or None for a function, which has no parameters to fit."""
    if isinstance(step, Step):
        return step.fit(rows)
    if _is_transformer(step):
        transformer = deepcopy(step)
        transformer.fit(rows.copy())
        if has_labels:
            reject_new_features(transformer)
        return transformer.transform
    return None


def is_built_in_step(step: object) -> bool:
    """Return whether `step` is known to keep the column order and to transform each row separately."""
    return type(step) in (Center, Scale, UnitNorm, CLR) or isinstance(step, np.ufunc)


def _restore_columns(step: object, rows: NDArray, output: NDArray, column_order: NDArray | None) -> NDArray:
    """Return the step's `output` in the column order of `rows`. Raise ValueError if it has a new NaN."""
    if column_order is not None:
        output = freeze_array(output.take(column_order, axis=1))
    is_new_nan = np.isnan(output) & ~np.isnan(rows)
    if is_new_nan.any():
        raise ValueError(
            f"The preprocessing step {get_object_name(step)} turned {is_new_nan.sum()} observed value(s) "
            "into NaN. Check it for logs of negative numbers, division by zero, or sums that do not skip NaN "
            "(use np.nanmean). Mark missing values before fitting."
        )
    return output


@register_saved_type("fitted_pipeline")
@dataclass(frozen=True, eq=False, repr=False)
class FittedPipeline:
    """Preprocessing that was fitted to the data of one fit. Call it on raw data to transform them.

    Attributes
    ----------
    steps : tuple
        The steps, in order, as they were passed to `preprocess=`.
    """

    steps: tuple[object, ...] = ()
    _transforms: tuple[RowTransform | None, ...] = ()  # for each step; None if the step is a function
    _variables: pd.Index | None = None  # the column labels of the training data
    _is_sliced: bool = False  # whether the training data were slices
    # The indices that restore the data's column order, by the index of each step that changes it.
    _column_orders: dict[int, NDArray] = field(default_factory=dict)
    # The index of the first step whose output for a unit depends on the other units, and the digest of the
    # training data, which are then the only data that can be transformed.
    _dependent_step_index: int | None = None
    _training_digest: str | None = None

    @classmethod
    def fit(
        cls,
        steps: tuple[object, ...],
        rows: NDArray,
        lengths: Sequence[int] | None = None,
        variables: pd.Index | None = None,
    ) -> tuple[Self, NDArray]:
        """Fit each step to the output of the previous one.

        Parameters
        ----------
        steps : tuple
            The output of `parse_steps`.
        rows : ndarray of shape (row_count, column_count)
            A table, or stacked slices.
        lengths : sequence of int, optional
            The row count of each slice, if `rows` holds slices.
        variables : Index, optional
            The column labels, to which later data are aligned.

        Returns
        -------
        pipeline : FittedPipeline
            The fitted steps.
        rows : ndarray of shape (row_count, column_count)
            The transformed rows.
        """
        raw_rows = rows
        transforms = []
        column_orders = {}
        dependent_step_index = None
        for step_index, step in enumerate(steps):
            transform = _fit_step(step, rows, has_labels=variables is not None)
            transforms.append(transform)
            call = partial(call_step, step, transform)
            output = call(rows, lengths)
            if not is_built_in_step(step):
                column_order = find_column_order(getattr(transform, "__self__", step), call, rows, lengths)
                if column_order is not None:
                    column_orders[step_index] = column_order
                if dependent_step_index is None and depends_on_other_units(call, rows, lengths, output):
                    dependent_step_index = step_index
            rows = _restore_columns(step, rows, output, column_orders.get(step_index))
        pipeline = cls(
            steps=steps,
            _transforms=tuple(transforms),
            _variables=variables,
            _is_sliced=lengths is not None,
            _column_orders=column_orders,
            _dependent_step_index=dependent_step_index,
            _training_digest=None if dependent_step_index is None else compute_digest(raw_rows, lengths),
        )
        return pipeline, rows

    def transform_rows(self, rows: NDArray, lengths: Sequence[int] | None = None) -> NDArray:
        """Transform a validated matrix.

        Parameters
        ----------
        rows : ndarray of shape (row_count, column_count)
            A table, or stacked slices.
        lengths : sequence of int, optional
            The row count of each slice, if `rows` holds slices.

        Returns
        -------
        ndarray of shape (row_count, column_count)
            The transformed rows.

        Raises
        ------
        ValueError
            If `rows` are not the training data, and a step's output for a row depends on the other rows.
        """
        self._validate_transformable(rows, lengths)
        for step_index, (step, transform) in enumerate(zip(self.steps, self._transforms, strict=True)):
            output = call_step(step, transform, rows, lengths)
            rows = _restore_columns(step, rows, output, self._column_orders.get(step_index))
        return rows

    def _validate_transformable(self, rows: NDArray, lengths: Sequence[int] | None) -> None:
        if self._dependent_step_index is None or compute_digest(rows, lengths) == self._training_digest:
            return
        unit = "slice" if self._is_sliced else "row"
        raise ValueError(
            f"The preprocessing step {get_object_name(self.steps[self._dependent_step_index])} can transform "
            f"only the fitted data: its output for a {unit} depends on the other {unit}s (or is random), so "
            f"these {unit}s would not be in the units of the fit. In preprocess=, use a step that stores its "
            "parameters, such as 'center', 'standardize', 'unit_norm' or a scikit-learn scaler."
        )

    def transform_slices(self, slices: Sequence[NDArray]) -> Sequence[NDArray]:
        """Transform validated slices.

        Parameters
        ----------
        slices : sequence of ndarray
            Matrices with the columns of the training data.

        Returns
        -------
        sequence of ndarray
            The transformed slices.
        """
        if not self.steps:
            return slices
        slice_lengths = [len(X) for X in slices]
        return split_rows(self.transform_rows(np.concatenate(slices), slice_lengths), slice_lengths)

    def __call__(self, data: DataLike) -> DataLike:
        """Transform raw data.

        Parameters
        ----------
        data : array_like, DataFrame, Dataset or slices
            Data in any form that the model's `fit` accepts.

        Returns
        -------
        ndarray, DataFrame or list of ndarray
            The data in the units of the fit.
        """
        data = unwrap_dataset(data)
        if not self.steps:
            return data
        if self._is_sliced:
            slices, _ = to_slices(data, self._variables)
            return self.transform_slices(slices)
        data = align_columns(data, self._variables, "the data")
        rows = self.transform_rows(to_matrix(data, "the data", allow_missing=True))
        return pd.DataFrame(rows, data.index, data.columns) if isinstance(data, pd.DataFrame) else rows

    def __repr__(self) -> str:
        return ", then ".join(map(get_object_name, self.steps)) or "none"

    def format_lines(self) -> list[str]:
        """Format the note on units for a printed result.

        Returns
        -------
        list of str
            One line, or none if there are no steps.
        """
        return [f"In the units of the preprocessed data: {self}"] if self.steps else []

    def to_state(self) -> State:
        """Return the saved state.

        Returns
        -------
        dict
            The input of `from_state`.
        """
        state: State = {
            "steps": self.steps,
            "transforms": self._transforms,
            "variables": self._variables,
            "is_sliced": self._is_sliced,
        }
        if self._column_orders:
            state["column_orders"] = self._column_orders
        if self._dependent_step_index is not None:
            state["dependent_step_index"] = self._dependent_step_index
            state["training_digest"] = self._training_digest
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a saved pipeline.

        Parameters
        ----------
        state : dict
            The output of `to_state`.

        Returns
        -------
        FittedPipeline
            The pipeline.
        """
        return cls(
            steps=tuple(state["steps"]),
            _transforms=tuple(state["transforms"]),
            _variables=state["variables"],
            _is_sliced=state["is_sliced"],
            _column_orders=dict(state.get("column_orders", {})),
            _dependent_step_index=state.get("dependent_step_index"),
            _training_digest=state.get("training_digest"),
        )


def allow_any_rows(pipeline: FittedPipeline) -> FittedPipeline:
    """Return a pipeline that also applies a row-dependent step to data other than the training data."""
    if pipeline._dependent_step_index is None:
        return pipeline
    return replace(pipeline, _dependent_step_index=None, _training_digest=None)
