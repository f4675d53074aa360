"""The base class of results, their formatting and their saved state."""

from steadfact.results.base import Result
from steadfact.results.state import State, Variable, register_saved_type

__all__ = ["Result", "State", "Variable", "register_saved_type"]
