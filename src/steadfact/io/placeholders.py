"""Placeholders for the objects that `load` cannot restore, such as a user's function."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from steadfact.constraints import Constraint
from steadfact.io.saved_object import SavedObject
from steadfact.results.formatting import get_object_name

# An object with a longer repr is saved under its class name. Existing files depend on this value.
_MAX_NAME_LENGTH = 200


class MissingObjectError(ValueError, AttributeError):
    """Raised when a placeholder is used. As an AttributeError, it makes `hasattr` return False."""


class Placeholder:
    """A substitute for a user's function or object. Calling it or reading a public attribute raises."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        _raise_missing_object(self)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _raise_missing_object(self)

    def __repr__(self) -> str:
        return self.__name__


class ConstraintPlaceholder(Constraint):
    """A substitute for a user's constraint. It remains a constraint, so that no fit silently omits it."""

    def __init__(self, name: str, *, bounded: bool, symmetric: bool, is_penalty: bool) -> None:
        vars(self).update(_name=name, bounded=bounded, symmetric=symmetric, _is_penalty=is_penalty)

    @property
    def is_penalty(self) -> bool:
        return vars(self)["_is_penalty"]

    def prox(self, *args: object, **kwargs: object) -> NoReturn:
        _raise_missing_object(self)

    def value(self, *args: object, **kwargs: object) -> NoReturn:
        _raise_missing_object(self)

    def __repr__(self) -> str:
        return vars(self)["_name"]


def _raise_missing_object(placeholder: object) -> NoReturn:
    if get_unregistered_object(placeholder) is not None:
        raise MissingObjectError(
            f"This needs the saved type {repr(placeholder)!r}, which was not registered when the file was "
            "loaded. Import the module that defines it, then call load again."
        )
    raise MissingObjectError(
        f"This needs {placeholder!r}, which was saved by name only. Pass it to load: "
        "sf.load(path, functions=[...])."
    )


def is_placeholder(value: object) -> bool:
    return isinstance(value, Placeholder | ConstraintPlaceholder)


def get_saved_name(value: object) -> str:
    """Return the name under which a user's function or object is saved."""
    name = get_object_name(value)
    if len(name) <= _MAX_NAME_LENGTH or is_placeholder(value):
        return name
    return type(value).__name__


def get_constraint_traits(value: object) -> dict[str, bool] | None:
    """Return the properties that a constraint's placeholder keeps, or None if `value` is no constraint."""
    if not isinstance(value, Constraint):
        return None
    return {
        "bounded": bool(value.bounded),
        "symmetric": bool(value.symmetric),
        "is_penalty": bool(value.is_penalty),
    }


def create_placeholder(name: str, constraint_traits: dict[str, bool] | None = None) -> object:
    """Create the placeholder for an object that was saved by name."""
    if constraint_traits is None:
        return Placeholder(name)
    return ConstraintPlaceholder(name, **constraint_traits)


def create_unregistered_placeholder(saved_object: SavedObject) -> object:
    """Create the placeholder for an instance of an unregistered type. It keeps the state for `save`."""
    placeholder = create_placeholder(saved_object.name, saved_object.constraint_traits)
    vars(placeholder)["_saved_object"] = saved_object
    return placeholder


def get_unregistered_object(value: object) -> SavedObject | None:
    """Return the saved object that `create_unregistered_placeholder` stored in `value`, if any."""
    return vars(value).get("_saved_object") if is_placeholder(value) else None


def substitute_user_objects(placeholders: Sequence[object], functions: Iterable[object]) -> list[object]:
    """Return `placeholders`, with each one that `functions` names replaced by the user's object."""
    name_counts = Counter(map(repr, placeholders))
    functions_by_name = {get_saved_name(function): function for function in functions}
    for name in functions_by_name:
        if name not in name_counts:
            raise ValueError(f"The file does not need {name}. It names {list(name_counts) or 'no function'}.")
        if name_counts[name] > 1:
            raise ValueError(
                f"The file has {name_counts[name]} objects named {name}, and cannot tell which this is."
            )
    return [functions_by_name.get(repr(placeholder), placeholder) for placeholder in placeholders]
