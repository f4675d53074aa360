"""Detection of a step that reorders the columns, so that the pipeline can restore the data's order.

An output column's source is the index of the input column that it is a transform of. A scikit-learn
`ColumnTransformer` declares its sources. Any other reordering is found by perturbing the input.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import ceil, log
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from steadfact.data.labels import format_labels
from steadfact.preprocess.step_calls import StepCall, select_units, try_step_call
from steadfact.results.formatting import get_object_name

type ColumnIndices = NDArray[np.intp]

# A probe has this many rows or slices, so that its cost does not grow with the data. Heuristic.
_PROBE_ROW_COUNT = 16
_PROBE_SLICE_COUNT = 2
# A probe perturbs the columns whose indices share one digit, in a base of at most this. A larger base needs
# more probes, and separates a source better from a statistic of the whole row. Heuristic.
_MAX_BASE = 16
# An output must respond this many times more to its source than to other columns. Heuristic.
_MIN_RESPONSE_RATIO = 2
_UNKNOWN_SOURCE = -1


class _MeasuredSources(NamedTuple):
    """The result of the probes, with an entry for each output column."""

    sources: ColumnIndices  # `_UNKNOWN_SOURCE` where no input column dominates
    is_exclusive: NDArray[np.bool_]  # whether the output responds to its source only
    is_constant: NDArray[np.bool_]  # whether it responds to no column


def _list_pipeline_steps(transformer: object) -> list[object]:
    """Return the steps of a scikit-learn `Pipeline`, or an empty list for another transformer."""
    if not hasattr(transformer, "named_steps"):
        return []
    return list(transformer.named_steps.values())


def _iterate_nested_transformers(transformer: object) -> Iterator[object]:
    """Yield `transformer`, and the parts of a `Pipeline` or a fitted `ColumnTransformer`, recursively."""
    yield transformer
    block_transformers = [entry[1] for entry in getattr(transformer, "transformers_", ())]
    for part in *_list_pipeline_steps(transformer), *block_transformers:
        yield from _iterate_nested_transformers(part)


def _trace_declared_sources(transformer: object, sources: ColumnIndices) -> ColumnIndices:
    """Return the sources of a fitted transformer's output, given the `sources` of its input."""
    for step in _list_pipeline_steps(transformer):
        sources = _trace_declared_sources(step, sources)
    if not (hasattr(transformer, "transformers_") and hasattr(transformer, "output_indices_")):
        return sources
    blocks = []
    for name, block_transformer, columns in transformer.transformers_:
        output_range = transformer.output_indices_[name]
        if output_range.stop > output_range.start:
            blocks.append(_trace_declared_sources(block_transformer, np.atleast_1d(sources[columns])))
    return np.concatenate(blocks)


def _iterate_digits(column_count: int) -> Iterator[tuple[int, ColumnIndices]]:
    """Yield the weight of each digit position, and that digit of every column index."""
    digit_count = ceil(log(column_count, _MAX_BASE))
    base = ceil(column_count ** (1 / digit_count))
    for position in range(digit_count):
        yield base**position, np.arange(column_count) // base**position % base


def _make_probe_values(rows: NDArray, sample: NDArray) -> tuple[NDArray, NDArray]:
    """Return `sample` without NaN, twice: with the column minima in its middle row, and with the maxima."""
    minimum = np.fmin.reduce(rows)
    maximum = np.fmax.reduce(rows)
    maximum = np.where(maximum > minimum, maximum, minimum + 1)
    reference = np.where(np.isnan(sample), minimum, sample)
    perturbed = reference.copy()
    # A change of one row has little effect on a statistic of all the data, such as their norm.
    reference[len(sample) // 2] = minimum
    perturbed[len(sample) // 2] = maximum
    return reference, perturbed


def _measure_sources(
    call: StepCall, rows: NDArray, slice_lengths: Sequence[int] | None, units: slice
) -> _MeasuredSources | None:
    """Find each output's source digit by digit, on `units`. Return None if the step fails on a probe."""
    sample, sample_lengths = select_units(rows, slice_lengths, units)
    reference, perturbed = _make_probe_values(rows, sample)
    reference_output = try_step_call(call, reference, sample_lengths)
    if reference_output is None:
        return None
    column_count = rows.shape[1]
    sources = np.zeros(column_count, np.intp)
    is_dominated = np.ones(column_count, bool)
    is_exclusive = np.ones(column_count, bool)
    is_constant = np.ones(column_count, bool)
    for digit_weight, digits in _iterate_digits(column_count):
        responses = np.empty((digits.max() + 1, column_count))
        for digit in range(len(responses)):
            output = try_step_call(call, np.where(digits == digit, perturbed, reference), sample_lengths)
            if output is None:
                return None
            responses[digit] = np.fmax.reduce(abs(output - reference_output), initial=0)
        second_largest, largest = np.sort(responses, axis=0)[-2:]
        sources += digit_weight * responses.argmax(0)
        is_dominated &= largest > _MIN_RESPONSE_RATIO * second_largest
        is_exclusive &= second_largest == 0
        is_constant &= largest == 0
    is_known = is_dominated & (sources < column_count)
    return _MeasuredSources(
        sources=np.where(is_known, sources, _UNKNOWN_SOURCE),
        is_exclusive=is_exclusive & is_known,
        is_constant=is_constant,
    )


def _is_permutation(indices: ColumnIndices, column_count: int) -> bool:
    return np.array_equal(np.sort(indices), np.arange(column_count))


def _raise_unmatched_columns(step: object) -> NoReturn:
    raise ValueError(
        f"The preprocessing step {get_object_name(step)} moves columns, and its output cannot be matched one "
        "to one with the variables. In preprocess=, use a step that returns each column once, in the data's "
        "order, or transform the data before fitting."
    )


def _resolve_sources(step: object, measured: _MeasuredSources, declared: ColumnIndices) -> ColumnIndices:
    """Return the measured sources if they are a permutation, or else the `declared` ones."""
    sources = measured.sources.copy()
    unused_sources = declared[~np.isin(declared, sources)]
    if len(unused_sources) == measured.is_constant.sum():
        sources[measured.is_constant] = unused_sources
    if _is_permutation(sources, len(declared)):
        return sources
    # A copy of a column that also remains in its position, as in the repair of a channel, is no reordering.
    is_as_declared = measured.sources == declared
    is_moved = measured.is_exclusive & ~np.isin(measured.sources, declared[is_as_declared])
    if is_moved.any():
        _raise_unmatched_columns(step)
    return declared


def find_column_order(
    step: object, call: StepCall, rows: NDArray, slice_lengths: Sequence[int] | None
) -> ColumnIndices | None:
    """Return the indices that restore the column order after the fitted `step`, or None if it is kept."""
    column_count = rows.shape[1]
    if column_count == 1:
        return None
    identity = np.arange(column_count)
    sources = _trace_declared_sources(step, identity)
    if not _is_permutation(sources, column_count):
        _raise_unmatched_columns(step)
    sample_size = _PROBE_ROW_COUNT if slice_lengths is None else _PROBE_SLICE_COUNT
    # A function may accept only the number of rows that the data have.
    for units in slice(sample_size), slice(None):
        measured = _measure_sources(call, rows, slice_lengths, units)
        if measured is not None:
            sources = _resolve_sources(step, measured, sources)
            break
    return None if np.array_equal(sources, identity) else np.argsort(sources)


def _list_output_names(transformer: object) -> list[str]:
    """Return the names of a fitted transformer's output columns, or an empty list if it has none."""
    if not hasattr(transformer, "get_feature_names_out"):
        return []
    try:
        return list(map(str, transformer.get_feature_names_out()))
    except AttributeError, TypeError, ValueError:
        return []


def reject_new_features(transformer: object) -> None:
    """Raise ValueError if a fitted transformer's outputs are new features, as those of PCA are."""
    for part in _iterate_nested_transformers(transformer):
        names = _list_output_names(part)
        # scikit-learn names new features by the class and a counter.
        if f"{type(part).__name__.lower()}0" in names:
            raise ValueError(
                f"The preprocessing step {get_object_name(part)} replaces the variables with "
                f"{format_labels(names)}, to which the data's labels do not apply. Remove it from "
                "preprocess=, and transform the data before fitting."
            )


def reject_column_selection(steps: Iterable[object]) -> None:
    """Raise ValueError if a step selects columns by index, which is invalid for a subset of the columns."""
    for part in chain.from_iterable(map(_iterate_nested_transformers, steps)):
        selections = [entry[-1] for entry in getattr(part, "transformers", ())]
        if not all(map(callable, selections)):
            raise ValueError(
                f"The preprocessing step {get_object_name(part)} selects columns by index, and mode= splits "
                "the columns, so it would transform other variables in each subset. Remove it from "
                "preprocess=, and transform the data before the study."
            )
