"""Types of the input that users pass."""

from typing import Any

#: Unvalidated data: an array, a nested sequence, a DataFrame, an xarray object, a mapping or a `Dataset`.
#: Only public entry points and validators take it; they convert it to arrays.
type DataLike = Any
