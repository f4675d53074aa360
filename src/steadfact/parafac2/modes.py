"""A container for one value per mode."""

from collections.abc import Callable
from typing import NamedTuple

MODE_NAMES = "ABC"


class ByMode[T](NamedTuple):
    """One value for each of the modes A (slices), B (rows) and C (columns)."""

    A: T
    B: T
    C: T

    def map_values[U](self, function: Callable[[T], U]) -> ByMode[U]:
        """Apply `function` to each mode's value."""
        return ByMode(A=function(self.A), B=function(self.B), C=function(self.C))
