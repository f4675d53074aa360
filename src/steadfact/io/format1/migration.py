"""From the nodes of a format-1 file to the tree of `SavedObject`s that format 2 decodes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from numpy.typing import NDArray

# Importing these modules registers their converters.
from steadfact.io.format1 import (  # noqa: F401
    constraints,
    factor_data,
    factor_fit,
    parafac2,
    posterior,
    study,
)
from steadfact.io.format1.decoding import Node, NodeDecoder
from steadfact.io.format1.registry import CONVERTERS
from steadfact.io.placeholders import create_placeholder
from steadfact.results.state import State


@dataclass(frozen=True)
class Format1Contents:
    """The verified contents of a file."""

    nodes: list[Node]
    pools: Mapping[str, NDArray]  # By dtype name.

    def create_placeholders(self) -> list[object]:
        """Create a placeholder for each object that was saved by name."""
        placeholders = []
        for node in self.nodes:
            match node:
                case ["absent", name]:
                    placeholders.append(create_placeholder(name))
                case ["constraint", name, bounded, symmetric, is_penalty]:
                    traits = {"bounded": bounded, "symmetric": symmetric, "is_penalty": is_penalty}
                    placeholders.append(create_placeholder(name, traits))
        return placeholders

    def decode_tree(self, user_objects: Sequence[object]) -> object:
        """Decode the root value. `user_objects` has an entry for each of `create_placeholders()`."""
        decoder = NodeDecoder(self.pools)
        remaining_user_objects = iter(user_objects)
        for node in self.nodes:
            match node:
                case ["object", class_name, references]:
                    value = _convert_object(class_name, decoder.resolve_fields(references))
                case ["absent" | "constraint", *_]:
                    value = next(remaining_user_objects)
                case _:
                    value = decoder.decode_node(node)
            decoder.values.append(value)
        return decoder.values[-1]


def _convert_object(class_name: str, fields: State) -> object:
    if class_name not in CONVERTERS:
        return fields
    versions = fields.pop("versions", None)
    saved_object = CONVERTERS[class_name](fields)
    return saved_object if versions is None else replace(saved_object, versions=versions)
