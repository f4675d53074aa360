"""`jax.jit`, with a limit on how much compiled code a process retains."""

from collections.abc import Callable, Hashable
from functools import lru_cache, update_wrapper

import jax

from steadfact.numerics.typing import PyTree

# For each function. JAX alone retains thousands of shapes, at several megabytes each.
_MAX_CACHED_SHAPES = 32


def jit_with_lru_cache[T](function: Callable[..., T], static_count: int = 0) -> Callable[..., T]:
    """Compile `function`, whose first `static_count` arguments are hashable and the others pytrees."""

    @lru_cache(_MAX_CACHED_SHAPES)
    def create_jitted(static_arguments: tuple[Hashable, ...], _signature: Hashable) -> Callable[..., T]:
        # JAX ties its caches to the function object, so they are freed when this closure is evicted.
        def call_bound(*arrays: PyTree) -> T:
            return function(*static_arguments, *arrays)

        call_bound.__name__ = function.__name__
        return jax.jit(call_bound)

    def call_jitted(*arguments: PyTree) -> T:
        arrays = arguments[static_count:]
        leaves, structure = jax.tree.flatten(arrays)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        return create_jitted(arguments[:static_count], (structure, shapes))(*arrays)

    return update_wrapper(call_jitted, function)
