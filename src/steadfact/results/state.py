"""Saved state: how a class declares what `save` writes and `load` restores.

A state is a dict whose keys are string literals. They are part of the file format, so they stay the same
when a class or an attribute is renamed. `steadfact.io` writes states to netCDF and knows no model.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from steadfact.protocol import Status

#: Values are JSON scalars, lists, tuples, dicts, arrays, `Variable`s, pandas objects, labels and instances
#: of registered classes. Any other object, such as a user's function, is saved by name only.
type State = dict[str, Any]


class Variable(NamedTuple):
    """An array with dimension names. `from_state` receives only the array.

    Parameters
    ----------
    dims : tuple of str
        A name for each axis.
    values : ndarray
        The array.
    """

    dims: tuple[str, ...]
    values: NDArray


class SavedType(NamedTuple):
    """A class that a file may hold."""

    name: str
    to_state: Callable[[Any], State]
    from_state: Callable[[State], object]


_TYPES_BY_NAME: dict[str, SavedType] = {}
_TYPES_BY_CLASS: dict[type, SavedType] = {}
_RESERVED_NAMES: set[str] = set()


def register_saved_type[T](name: str, *, fields: Sequence[str] | None = None) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that lets `save` and `load` handle the class, but not its subclasses.

    Parameters
    ----------
    name : str
        The name of the type in files. It must never change.
    fields : sequence of str, optional
        The attributes to save, which `load` passes to the constructor as keyword arguments. If omitted, the
        class defines `to_state(self)` and the class method `from_state(cls, state)`.

    Returns
    -------
    callable
        The decorator, which returns the class unchanged.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @register_saved_type("example_interval", fields=("lower", "upper"))
    ... @dataclass(frozen=True)
    ... class Interval:
    ...     lower: float
    ...     upper: float
    """

    def register_class(cls: Any) -> type[T]:
        is_built_in = cls.__module__.startswith("steadfact.")
        if name in _RESERVED_NAMES and not is_built_in:
            raise ValueError(f"name={name!r} is the saved name of a built-in type. Choose another name.")
        if is_built_in:
            _RESERVED_NAMES.add(name)
        if fields is not None:
            saved_type = SavedType(
                name,
                to_state=lambda instance: {field: getattr(instance, field) for field in fields},
                from_state=lambda state: cls(**state),
            )
        elif hasattr(cls, "to_state") and hasattr(cls, "from_state"):
            saved_type = SavedType(name, cls.to_state, cls.from_state)
        else:
            raise ValueError(f"{cls.__name__} must define to_state and from_state, or pass fields=.")
        _TYPES_BY_NAME[name] = saved_type
        _TYPES_BY_CLASS[cls] = saved_type
        return cls

    return register_class


# A new model's fit usually holds a status. Its integers are stable, because checkpoints store them too.
register_saved_type("status", fields=("value",))(Status)


def get_saved_type(key: str | type) -> SavedType | None:
    """Look up a registered type by its saved name or by its class."""
    return _TYPES_BY_NAME.get(key) if isinstance(key, str) else _TYPES_BY_CLASS.get(key)
