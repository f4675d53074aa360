"""The registry of functions that convert format-1 objects to the current saved state."""

from collections.abc import Callable

from steadfact.io.saved_object import SavedObject
from steadfact.results.state import State

__all__ = ["CONVERTERS", "SavedObject", "register_converter"]

type Converter = Callable[[State], SavedObject]

CONVERTERS: dict[str, Converter] = {}  # Keyed by the class name in format 1.


def register_converter(*class_names: str) -> Callable[[Converter], Converter]:
    """Return a decorator that registers a converter for the format-1 classes `class_names`.

    A converter receives the attributes that steadfact 0.5.0 stored for one instance. Conversion is bottom-up:
    a child whose class has a converter is already a `SavedObject`, a child whose class has none is a dict of
    its attributes, and an enum member is its name. Converters use only literals and import no model class.
    """

    def add_converter(converter: Converter) -> Converter:
        for class_name in class_names:
            if class_name in CONVERTERS:
                raise ValueError(f"The format-1 class {class_name!r} already has a converter.")
            CONVERTERS[class_name] = converter
        return converter

    return add_converter
