"""The values in a format-1 file, other than instances of steadfact's classes.

A file holds a JSON list of nodes and one flat array, or pool, for each numeric dtype. A node is a list
`[tag, ...]` and follows the nodes that it refers to; `[i]` refers to node i. The last node is the result.
"""

import datetime as dt
import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from math import prod
from pathlib import Path
from typing import Any
from uuid import UUID

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.io.codecs.distributions import create_distribution
from steadfact.io.codecs.pandas_objects import create_data_frame, create_index, create_series
from steadfact.io.codecs.scalars import UFUNC_CODEC
from steadfact.io.format1.extension_arrays import create_extension_array, create_timestamp
from steadfact.results.state import State

type Node = list[Any]

_COLLECTION_TYPES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_SCALAR_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "timestamp": create_timestamp,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": pd.Timedelta,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "bytes": bytes.fromhex,
    "path": Path,
    "uuid": UUID,
    "float": float,
    "decimal": Decimal,
    "ufunc": lambda name: UFUNC_CODEC.from_state({"name": name}),
}


def read_nodes_and_pools(file: h5py.File) -> tuple[list[Node], dict[str, NDArray]]:
    """Read the state group. HDF5 verifies its Fletcher-32 checksums."""
    group = file["state"]
    # Each variable ends with one padding entry, and has a dimension named "<variable>_entry".
    arrays = {name: group[name][...][:-1] for name in group if not name.endswith("_entry")}
    nodes = json.loads(arrays.pop("nodes").tobytes())
    return nodes, {name.removeprefix("pool_"): pool for name, pool in arrays.items()}


class NodeDecoder:
    """Decodes nodes in order. The caller appends each node's value to `values`."""

    def __init__(self, pools: Mapping[str, NDArray]) -> None:
        self.values: list[object] = []
        self._pools = pools

    def resolve_reference(self, reference: object) -> Any:
        return self.values[reference[0]] if isinstance(reference, list) else reference

    def resolve_fields(self, references: Mapping[str, object]) -> State:
        return {name: self.resolve_reference(reference) for name, reference in references.items()}

    def decode_node(self, node: Node) -> object:
        resolve = self.resolve_reference
        match node:
            case ["array", pool_name, offset, shape, order, dtype, _]:
                storage_array = self._pools[pool_name][offset : offset + prod(shape)]
                return _set_read_only(storage_array.astype(dtype, copy=False).reshape(shape, order=order))
            case ["objects", dtype, shape, items] if np.dtype(dtype).kind == "c":
                # Format 1 saved a complex number by name, which is its repr.
                numbers = [complex(repr(resolve(item))) for item in items]
                return _set_read_only(np.array(numbers, dtype).reshape(shape))
            case ["objects", dtype, shape, items]:
                return _set_read_only(np.fromiter(map(resolve, items), object).astype(dtype).reshape(shape))
            case ["scalar", array]:
                return resolve(array)[()]
            case ["dict", keys, values]:
                return dict(zip(map(resolve, keys), map(resolve, values), strict=True))
            case ["list" | "tuple" | "set" | "frozenset" as tag, items]:
                return _COLLECTION_TYPES[tag](map(resolve, items))
            case ["member", _, member_name]:
                return member_name
            case ["distribution", name, arguments]:
                return create_distribution(name, self.resolve_fields(arguments))
            case ["range_index", start, stop, step, name]:
                return pd.RangeIndex(start, stop, step, name=resolve(name))
            case ["multi_index", levels]:
                return pd.MultiIndex.from_arrays(resolve(levels))
            case ["index", values, name]:
                return create_index(resolve(values), resolve(name))
            case ["series", values, index, name]:
                return create_series(resolve(values), resolve(index), resolve(name))
            case ["frame", values, index, columns]:
                return create_data_frame(map(resolve, values), resolve(index), resolve(columns))
            case ["categorical", codes, categories, ordered]:
                return pd.Categorical.from_codes(resolve(codes).copy(), resolve(categories), ordered)
            case ["extension", items, dtype_name]:
                return create_extension_array(list(map(resolve, items)), dtype_name)
            case ["interval", left, right, closed]:
                return pd.Interval(resolve(left), resolve(right), closed)
        tag, *arguments = node
        return _SCALAR_CONSTRUCTORS[tag](*arguments)


def _set_read_only(array: NDArray) -> NDArray:
    array.flags.writeable = False
    return array
