"""The intermediate form that files of every format decode to."""

from collections.abc import Callable
from dataclasses import dataclass

from steadfact.results.state import State


@dataclass(frozen=True, eq=False)
class SavedObject:
    """An instance of a saved type before `from_state` has been called on it."""

    name: str  # The name given to `register_saved_type`.
    state: State
    versions: dict[str, str] | None = None  # `Result.versions`, if the instance is a result.
    constraint_traits: dict[str, bool] | None = None  # Set if the instance is a user's constraint.
    # Replaces the registered type's `from_state`, for a value that an earlier format left to be computed.
    factory: Callable[[State], object] | None = None
