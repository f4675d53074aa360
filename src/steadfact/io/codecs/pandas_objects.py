"""Codecs for pandas indexes, tables and extension arrays."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from steadfact.io.codecs.base import Codec
from steadfact.io.codecs.time_zones import (
    decode_frequency,
    decode_time_zone,
    encode_frequency,
    encode_time_zone,
)
from steadfact.results.state import State

type Column = NDArray | ExtensionArray

_MASKED_ARRAY_BY_KIND = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def _get_column(container: pd.Index | pd.Series) -> Column:
    return container.to_numpy() if isinstance(container.dtype, np.dtype) else container.array


def _is_equal_array(original: ExtensionArray, restored: ExtensionArray) -> bool:
    return original.dtype == restored.dtype and original.equals(restored)  # type: ignore[attr-defined]


def _is_equal_index(original: pd.Index, restored: pd.Index) -> bool:
    # The values are verified separately, as an array.
    return (
        original.dtype == restored.dtype
        and len(original) == len(restored)
        and getattr(original, "freq", None) == getattr(restored, "freq", None)
    )


def _skip_comparison(original: object, restored: object) -> bool:
    """Accept a container that only assembles its parts, each of which is verified separately."""
    return True


def create_index(values: Column, name: object) -> pd.Index:
    """Create an index with exactly the dtype of `values`."""
    return pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)


def create_series(values: Column, index: pd.Index, name: object) -> pd.Series:
    """Create a series with exactly the dtype of `values`."""
    return pd.Series(values, index=index, dtype=values.dtype, name=name)


def create_data_frame(values: Iterable[Column], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """Create a table with exactly the dtypes of `values`. Labels may be duplicated."""
    series = {position: pd.Series(column, dtype=column.dtype) for position, column in enumerate(values)}
    return pd.DataFrame(series, index=range(len(index))).set_axis(index).set_axis(columns, axis=1)


def _encode_index(index: pd.Index) -> State:
    state: State = {"name": index.name, "values": _get_column(index)}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        state["frequency"] = encode_frequency(index.freq)
    return state


def _decode_index(state: State) -> pd.Index:
    index = create_index(state["values"], state["name"])
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return type(index)(index, freq=decode_frequency(state["frequency"]))  # type: ignore[arg-type]
    return index


def _encode_data_frame(table: pd.DataFrame) -> State:
    columns = [_get_column(column) for _, column in table.items()]
    # With a dict, each column becomes a variable of the same name.
    has_names = table.columns.is_unique and all(type(label) is str for label in table.columns)
    values = dict(zip(table.columns, columns, strict=True)) if has_names else columns
    return {"index": table.index, "columns": table.columns, "values": values}


def _decode_data_frame(state: State) -> pd.DataFrame:
    values = state["values"]
    columns = values.values() if isinstance(values, dict) else values
    return create_data_frame(columns, state["index"], state["columns"])


def _encode_datetime_array(array: pd.arrays.DatetimeArray) -> State:
    index = pd.DatetimeIndex(array)
    utc_index = index if index.tz is None else index.tz_convert(None)
    return {"time_zone": encode_time_zone(index.tz), "values": utc_index.to_numpy()}


def _decode_datetime_array(state: State) -> ExtensionArray:
    index = pd.DatetimeIndex(state["values"])
    zone = decode_time_zone(state["time_zone"])
    return index.array if zone is None else index.tz_localize("UTC").tz_convert(zone).array


def _encode_masked_array(array: ExtensionArray) -> State:
    dtype: np.dtype = np.dtype(array.dtype.type)
    return {"values": array.to_numpy(dtype, na_value=dtype.type(0)), "is_missing": array.isna()}


def _decode_masked_array(state: State) -> ExtensionArray:
    array_class = _MASKED_ARRAY_BY_KIND[state["values"].dtype.kind]
    return array_class(state["values"], state["is_missing"], copy=True)


def _encode_string_array(array: pd.arrays.StringArray) -> State:
    return {
        "storage": array.dtype.storage,
        "na_value": array.dtype.na_value,
        "values": np.where(array.isna(), np.array(None), array.to_numpy(object)),
    }


def _decode_string_array(state: State) -> ExtensionArray:
    return pd.array(state["values"], dtype=pd.StringDtype(state["storage"], state["na_value"]))


def _encode_arrow_array(array: pd.arrays.ArrowExtensionArray) -> State:
    """Use Arrow's IPC stream format, which represents every Arrow type."""
    table = pa.table({"values": pa.array(array)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return {"ipc_stream": np.frombuffer(sink.getvalue(), np.uint8)}


def _decode_arrow_array(state: State) -> ExtensionArray:
    table = pa.ipc.open_stream(state["ipc_stream"].tobytes()).read_all()
    table.validate(full=True)
    return pd.arrays.ArrowExtensionArray(table["values"])


def _is_equal_arrow_array(original: ExtensionArray, restored: ExtensionArray) -> bool:
    # The stream holds the buffers themselves, and Arrow's `equals` is False for NaN.
    return original.dtype == restored.dtype and len(original) == len(restored)


#: The first match is used, so a subclass precedes its base class.
PANDAS_CODECS = (
    Codec(
        "range_index",
        pd.RangeIndex,
        lambda index: {"start": index.start, "stop": index.stop, "step": index.step, "name": index.name},
        lambda state: pd.RangeIndex(**state),
        _skip_comparison,
    ),
    Codec(
        "multi_index",
        pd.MultiIndex,
        lambda index: {
            "names": list(index.names),
            "levels": list(index.levels),
            "codes": [np.asarray(codes) for codes in index.codes],
        },
        lambda state: pd.MultiIndex(**state),
        _skip_comparison,
    ),
    Codec("index", pd.Index, _encode_index, _decode_index, _is_equal_index),
    Codec(
        "series",
        pd.Series,
        lambda series: {"name": series.name, "index": series.index, "values": _get_column(series)},
        lambda state: create_series(**state),
        _skip_comparison,
    ),
    Codec("data_frame", pd.DataFrame, _encode_data_frame, _decode_data_frame, _skip_comparison),
    Codec(
        "categorical",
        pd.Categorical,
        lambda array: {"codes": array.codes, "categories": array.categories, "ordered": array.ordered},
        lambda state: pd.Categorical.from_codes(state["codes"].copy(), state["categories"], state["ordered"]),
        _skip_comparison,
    ),
    Codec(
        "datetime_array",
        pd.arrays.DatetimeArray,
        _encode_datetime_array,
        _decode_datetime_array,
        _is_equal_array,
    ),
    Codec(
        "period_array",
        pd.arrays.PeriodArray,
        lambda array: {"dtype": str(array.dtype), "ordinals": array.asi8},
        lambda state: pd.arrays.PeriodArray(state["ordinals"], dtype=state["dtype"], copy=True),
        _is_equal_array,
    ),
    Codec(
        "interval_array",
        pd.arrays.IntervalArray,
        lambda array: {"left": array.left, "right": array.right, "closed": array.closed},
        lambda state: pd.arrays.IntervalArray.from_arrays(**state),
        _is_equal_array,
    ),
    Codec(
        "masked_array",
        pd.arrays.BooleanArray | pd.arrays.IntegerArray | pd.arrays.FloatingArray,
        _encode_masked_array,
        _decode_masked_array,
        _is_equal_array,
    ),
    Codec(
        "string_array",
        pd.arrays.StringArray | pd.arrays.ArrowStringArray,
        _encode_string_array,
        _decode_string_array,
        _is_equal_array,
    ),
    Codec(
        "arrow_array",
        pd.arrays.ArrowExtensionArray,
        _encode_arrow_array,
        _decode_arrow_array,
        _is_equal_arrow_array,
    ),
    Codec(
        "sparse_array",
        pd.arrays.SparseArray,
        lambda array: {"fill_value": array.fill_value, "values": array.to_dense()},
        lambda state: pd.arrays.SparseArray(state["values"], fill_value=state["fill_value"]),
        _is_equal_array,
    ),
    Codec(
        "extension_array",
        ExtensionArray,
        lambda array: {"dtype": str(array.dtype), "items": array.tolist()},
        lambda state: pd.array(state["items"], dtype=state["dtype"]),
        _is_equal_array,
    ),
)
