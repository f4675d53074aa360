"""From a JSON document and its variables to a tree of `SavedObject`s."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from steadfact.io.codecs.lookup import CODECS_BY_NAME
from steadfact.io.format2.arrays import from_storage_array, is_numeric_dtype, to_storage_array
from steadfact.io.placeholders import create_placeholder
from steadfact.io.saved_object import SavedObject
from steadfact.results.formatting import JsonObject
from steadfact.results.state import State

_COLLECTION_TYPES = {"tuple": tuple, "set": set, "frozenset": frozenset}


@dataclass(frozen=True)
class Format2Contents:
    """The verified contents of a file."""

    document: JsonObject
    variables: Mapping[str, NDArray]  # Flattened, by path.

    def create_placeholders(self) -> list[object]:
        """Create a placeholder for each object that was saved by name."""
        return [create_placeholder(**entry) for entry in self.document["user_objects"]]

    def decode_tree(self, user_objects: Sequence[object]) -> object:
        """Decode the root value. `user_objects` has an entry for each of `create_placeholders()`."""
        return _Decoder(self.variables, user_objects).decode_value(self.document["root"])


class _Decoder:
    def __init__(self, variables: Mapping[str, NDArray], user_objects: Sequence[object]) -> None:
        self._variables = variables
        self._user_objects = user_objects
        self._shared_values: dict[int, object] = {}

    def decode_value(self, node: object) -> object:
        if isinstance(node, list):
            return self._decode_items(node)
        if not isinstance(node, dict):
            return node
        value = self._decode_json_object(node)
        if "$id" in node:
            self._shared_values[node["$id"]] = value
        return value

    def _decode_items(self, nodes: list[object]) -> list[object]:
        return [self.decode_value(node) for node in nodes]

    def _decode_state(self, node: JsonObject) -> State:
        return {key: self.decode_value(item) for key, item in node.items() if not key.startswith("$")}

    def _decode_json_object(self, node: JsonObject) -> object:
        if "$ref" in node:
            return self._shared_values[node["$ref"]]
        if "$user_object" in node:
            return self._user_objects[node["$user_object"]]
        type_name = node.get("$type")
        if "$variable" in node or type_name == "array":
            return self._decode_array(node)

        state = self._decode_state(node)
        if "$object" in node:
            return SavedObject(
                node["$object"],
                state,
                versions=node.get("$versions"),
                constraint_traits=node.get("$constraint_traits"),
            )
        if type_name is None:
            return state
        if type_name == "dict":
            return dict(zip(state["keys"], state["values"], strict=True))
        if type_name in _COLLECTION_TYPES:
            return _COLLECTION_TYPES[type_name](state["items"])
        return CODECS_BY_NAME[type_name].from_state(state)

    def _decode_array(self, node: JsonObject) -> NDArray:
        dtype = np.dtype(node["dtype"])
        if "$variable" in node:
            offset = node.get("offset", 0)
            storage_array = self._variables[node["$variable"]][offset : offset + prod(node["shape"])]
            values = from_storage_array(storage_array, dtype)
        elif is_numeric_dtype(dtype):
            storage_dtype = to_storage_array(np.empty(0, dtype)).dtype
            values = from_storage_array(np.array(self._decode_items(node["items"]), storage_dtype), dtype)
        else:
            values = np.fromiter(self._decode_items(node["items"]), object).astype(dtype, copy=False)
        array = values.reshape(node["shape"], order=node.get("order", "C"))
        array.flags.writeable = False
        return array
