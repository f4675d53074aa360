"""From a result to a JSON document and a list of variables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from math import isfinite

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.io.codecs.base import Codec
from steadfact.io.codecs.lookup import find_codec
from steadfact.io.format2.arrays import get_dtype_name, is_numeric_dtype, to_storage_array, to_utf8_array
from steadfact.io.format2.variables import STATE_GROUP, KeyPath, PendingVariable
from steadfact.io.placeholders import (
    get_constraint_traits,
    get_saved_name,
    get_unregistered_object,
    is_placeholder,
)
from steadfact.io.saved_object import SavedObject
from steadfact.results.base import Result
from steadfact.results.formatting import JsonObject
from steadfact.results.state import Variable, get_saved_type

# Labels and table columns of at most this length stay in the JSON, because each variable costs several
# hundred bytes and a few HDF5 calls. The value is heuristic.
_MAX_INLINE_LENGTH = 32
# The arrays of a dict with more keys than this share variables, as those of a list do. Also heuristic.
_MAX_NAMED_KEYS = 64

_PANDAS_TYPES = pd.Index | pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray


@dataclass(frozen=True)
class EncodedValue:
    """What a file stores of a value."""

    document: JsonObject  # Its references have no "$variable" path until the variables are named.
    variables: list[PendingVariable]


@dataclass(frozen=True)
class _Context:
    """The position of a value within the result."""

    key_path: KeyPath = (STATE_GROUP,)  # Without list indices.
    is_in_pandas_object: bool = False
    is_in_user_state: bool = False  # Within the state of a class that the user registered.

    def append_key(self, key: str) -> _Context:
        return replace(self, key_path=(*self.key_path, key))

    def create_error(self, reason: object) -> ValueError:
        return ValueError(
            f"Cannot save {'/'.join(self.key_path)}: {reason}. Convert such labels or values to strings, "
            "numbers or timestamps before fitting."
        )


def encode_value(value: object) -> EncodedValue:
    """Encode a value. Raise ValueError if it holds labels or arrays that `load` could not restore."""
    encoder = _Encoder()
    root = encoder.encode_value(value, _Context())
    document = {"root": root, "user_objects": encoder.user_objects}
    return EncodedValue(document, list(encoder.variables.values()))


def _is_built_in(value: object) -> bool:
    return type(value).__module__.startswith("steadfact.")


def _to_saved_object(value: object) -> SavedObject | None:
    saved_type = get_saved_type(type(value))
    if saved_type is None:
        return get_unregistered_object(value)
    return SavedObject(
        saved_type.name,
        saved_type.to_state(value),
        versions=value.versions if isinstance(value, Result) else None,
        constraint_traits=None if _is_built_in(value) else get_constraint_traits(value),
    )


def _validate_state_value(value: object, context: _Context) -> None:
    """Raise ValueError for a value that would load without its mask, its field names or its enum class."""
    is_field = context.is_in_user_state and not context.is_in_pandas_object
    loses_type = is_field and (isinstance(value, Enum) or hasattr(type(value), "_fields"))
    if loses_type or isinstance(value, np.ma.MaskedArray):
        raise ValueError(
            f"Cannot save {'/'.join(context.key_path)}: load would not restore its type, "
            f"{type(value).__name__}. Convert it to plain values in to_state, or register its class."
        )


def _has_json_keys(mapping: Mapping) -> bool:
    return all(type(key) is str and not key.startswith("$") for key in mapping)


class _Encoder:
    def __init__(self) -> None:
        self.user_objects: list[JsonObject] = []
        self.variables: dict[tuple[KeyPath, str, np.dtype], PendingVariable] = {}
        # Each entry holds the value too, so that its id is not reused.
        self._nodes_by_id: dict[int, tuple[JsonObject, object]] = {}
        self._shared_count = 0

    def encode_value(self, value: object, context: _Context) -> object:
        if value is None or type(value) in (bool, int, str) or (type(value) is float and isfinite(value)):
            return value
        if isinstance(value, Variable):
            _validate_state_value(value.values, context)
            return self._encode_once(value.values, context, value.dims)
        if get_saved_type(type(value)) is not None or isinstance(value, np.generic):
            return self._encode_once(value, context)
        _validate_state_value(value, context)
        # Subclasses, such as named tuples and the members of a StrEnum, load as equal built-in values.
        match value:
            case str():
                return str.__str__(value)
            case int():
                return int(value)
            case list():
                return self._encode_items(value, context)
            case tuple():
                return {"$type": "tuple", "items": self._encode_items(value, context)}
            case set():
                return {"$type": "set", "items": self._encode_items(value, context)}
            case frozenset():
                return {"$type": "frozenset", "items": self._encode_items(value, context)}
            case Mapping():
                return self._encode_mapping(value, context)
        return self._encode_once(value, context)

    def _encode_items(self, items: Iterable[object], context: _Context) -> list[object]:
        return [self.encode_value(item, context) for item in items]

    def _encode_mapping(self, mapping: Mapping, context: _Context) -> JsonObject:
        if not _has_json_keys(mapping):
            keys = self._encode_items(mapping, context)
            return {"$type": "dict", "keys": keys, "values": self._encode_items(mapping.values(), context)}
        if len(mapping) > _MAX_NAMED_KEYS:
            return {key: self.encode_value(item, context) for key, item in mapping.items()}
        return {key: self.encode_value(item, context.append_key(key)) for key, item in mapping.items()}

    def _encode_once(
        self, value: object, context: _Context, dims: tuple[str, ...] | None = None
    ) -> JsonObject:
        """Encode a value whose identity matters, or refer to its first occurrence."""
        if id(value) in self._nodes_by_id:
            node, _ = self._nodes_by_id[id(value)]
            if "$user_object" in node:
                return self._create_user_object_node(value, node["$user_object"], context)
            if "$id" not in node:
                node["$id"] = self._shared_count
                self._shared_count += 1
            return {"$ref": node["$id"]}

        if dims is not None or isinstance(value, np.ndarray | jax.Array):
            node = self._encode_array(np.asarray(value), dims, context)
        elif (saved_object := _to_saved_object(value)) is not None:
            state_context = replace(context, is_in_user_state=not _is_built_in(value))
            node = self._encode_saved_object(saved_object, state_context)
        elif (codec := find_codec(value)) is not None:
            node = self._encode_with_codec(value, codec, context)
            if not isinstance(value, _PANDAS_TYPES):
                return node
        else:
            node = self._create_user_object_node(value, len(self.user_objects), context)
            self.user_objects.append(
                {"name": get_saved_name(value), "constraint_traits": get_constraint_traits(value)}
            )
        self._nodes_by_id[id(value)] = (node, value)
        return node

    def _create_user_object_node(self, value: object, index: int, context: _Context) -> JsonObject:
        if context.is_in_pandas_object and not is_placeholder(value):
            raise context.create_error(f"the label {value!r} has the unsupported type {type(value).__name__}")
        return {"$user_object": index}

    def _encode_saved_object(self, saved_object: SavedObject, context: _Context) -> JsonObject:
        if not _has_json_keys(saved_object.state):
            raise ValueError(
                f"The state keys of the saved type {saved_object.name!r} must be strings that do not start "
                f"with '$'; got {list(saved_object.state)}."
            )
        if context.is_in_pandas_object:
            raise context.create_error(f"a pandas object cannot hold the saved type {saved_object.name!r}")
        node: JsonObject = {"$object": saved_object.name}
        if saved_object.versions is not None:
            node["$versions"] = saved_object.versions
        if saved_object.constraint_traits is not None:
            node["$constraint_traits"] = saved_object.constraint_traits
        return node | self._encode_mapping(saved_object.state, context)

    def _encode_with_codec(self, value: object, codec: Codec, context: _Context) -> JsonObject:
        try:
            state = codec.to_verified_state(value)
        except ValueError as error:
            raise context.create_error(error) from error
        if isinstance(value, _PANDAS_TYPES):
            context = replace(context, is_in_pandas_object=True)
        node: JsonObject = {"$type": codec.name}
        for key, item in state.items():
            # The values of an index or a series get the name of the container itself.
            node[key] = self.encode_value(item, context if key == "values" else context.append_key(key))
        return node

    def _encode_array(self, array: NDArray, dims: tuple[str, ...] | None, context: _Context) -> JsonObject:
        if dims is not None and len(dims) != array.ndim:
            raise ValueError(
                f"Cannot save {'/'.join(context.key_path)}: dims={dims} does not match shape={array.shape}."
            )
        is_numeric = is_numeric_dtype(array.dtype)
        if not is_numeric and array.dtype.kind not in "cOSTU":
            raise context.create_error(f"arrays of dtype {array.dtype} are not supported")
        node: JsonObject = {"dtype": get_dtype_name(array.dtype), "shape": list(array.shape)}
        if array.flags.fnc:
            # The memory layout determines how later sums round. The transpose is stored, without a copy.
            node["order"] = "F"
            array = array.T
            dims = None if dims is None else dims[::-1]

        is_short = context.is_in_pandas_object and array.size <= _MAX_INLINE_LENGTH
        # netCDF would interpret a dimension of size 0 as unlimited.
        is_inline = is_short or array.size == 0 or array.ndim == 0
        if is_numeric:
            array = to_storage_array(array)
        storage_array = None
        if not is_inline:
            storage_array = array if is_numeric else to_utf8_array(array)
        if storage_array is None:
            return {"$type": "array"} | node | {"items": self._encode_items(array.ravel().tolist(), context)}

        key_path = context.key_path if len(context.key_path) > 1 else (STATE_GROUP, "values")
        variable_key = (key_path, node["dtype"], storage_array.dtype)
        if variable_key not in self.variables:
            self.variables[variable_key] = PendingVariable(key_path, node["dtype"], dims)
        node = {"$variable": None} | node
        self.variables[variable_key].append_part(storage_array, node)
        return node
