"""The codec for NumPyro's own distributions. NumPyro is imported only if there is one."""

from inspect import signature
from numbers import Number

import jax
import numpy as np

from steadfact.io.codecs.base import Codec
from steadfact.results.state import State


def _get_distribution_class(name: str) -> type:
    import numpyro.distributions

    distribution_class = vars(numpyro.distributions)[name]
    if not issubclass(distribution_class, numpyro.distributions.Distribution):
        raise ValueError(f"{name} is not a NumPyro distribution.")
    return distribution_class


def create_distribution(name: str, arguments: State) -> object:
    with jax.enable_x64(True):
        return _get_distribution_class(name)(**arguments)


def _encode_distribution(distribution: object) -> State:
    names = [name for name in signature(type(distribution)).parameters if name != "validate_args"]
    arguments = {name: getattr(distribution, name) for name in names}
    return {"name": type(distribution).__name__, "arguments": arguments}


def _is_equal_distribution(original: object, restored: object) -> bool:
    original_leaves, original_structure = jax.tree.flatten(original)
    restored_leaves, restored_structure = jax.tree.flatten(restored)
    return (
        type(original) is type(restored)
        and str(original_structure) == str(restored_structure)
        and all(map(np.array_equal, original_leaves, restored_leaves, strict=True))
    )


DISTRIBUTION_CODEC = Codec(
    "numpyro_distribution",
    object,
    _encode_distribution,
    lambda state: create_distribution(**state),
    _is_equal_distribution,
)


def _is_restorable_argument(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_restorable_argument, value))
    is_data = value is None or isinstance(value, Number | str | np.generic | np.ndarray | jax.Array)
    return is_data or is_restorable_distribution(value)


def is_restorable_distribution(value: object) -> bool:
    """Return whether `value` is a NumPyro distribution whose attributes determine its arguments."""
    if not type(value).__module__.startswith("numpyro."):
        return False
    try:
        state = DISTRIBUTION_CODEC.to_verified_state(value)
    except AttributeError, ValueError:
        return False
    return all(map(_is_restorable_argument, state["arguments"].values()))
