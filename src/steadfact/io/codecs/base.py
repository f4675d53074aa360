"""The interface of a codec."""

from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType
from typing import Any

from steadfact.results.state import State


def is_equal_scalar(original: object, restored: object) -> bool:
    """Compare two scalars, counting NaN as equal to NaN."""
    return (
        original is restored or bool(original == restored) or (original != original and restored != restored)
    )


@dataclass(frozen=True)
class Codec:
    """Converts the instances of a type to and from a state of simpler values."""

    name: str  # The "$type" in files. It must never change.
    value_type: type | UnionType
    to_state: Callable[[Any], State]
    from_state: Callable[[State], object]
    is_equal: Callable[[Any, Any], bool] = is_equal_scalar

    def to_verified_state(self, value: object) -> State:
        """Return the state of `value`. Raise ValueError unless `from_state` restores an equal value."""
        try:
            state = self.to_state(value)
            is_restored = self.is_equal(value, self.from_state(state))
        except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError) as error:
            raise ValueError(f"{_describe_value(value)} cannot be represented ({error})") from error
        if not is_restored:
            raise ValueError(f"{_describe_value(value)} would not be equal after loading")
        return state


def _describe_value(value: object) -> str:
    dtype = getattr(value, "dtype", None)
    return repr(value) if dtype is None else f"the {type(value).__name__} of dtype {dtype}"
