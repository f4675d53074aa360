"""The limit on compiled code."""

import jax
import jax.extend
import numpy as np
from measure import record_compilations

from steadfact.numerics import jit_cache


def test_the_least_recently_used_shapes_are_evicted(monkeypatch):
    monkeypatch.setattr(jit_cache, "_MAX_CACHED_SHAPES", 3)
    double_values = jit_cache.jit_with_lru_cache(lambda x: 2 * x)
    backend = jax.extend.backend.get_backend()
    initial_count = len(backend.live_executables())

    with record_compilations() as compiled_names:
        for size in (*range(1, 13), 12):
            assert double_values(np.ones(size)).tolist() == [2] * size

    assert len(compiled_names) == 12
    assert len(backend.live_executables()) <= initial_count + 3


def test_many_shapes_preserve_the_users_compiled_functions():
    user_function = jax.jit(lambda x: x + 1)
    user_function(1.0)
    kernel = jit_cache.jit_with_lru_cache(lambda _, x: x, static_count=1)
    for static_argument in range(130):
        kernel(static_argument, 1.0)

    with record_compilations() as compiled_names:
        assert user_function(2.0).item() == 3

    assert not compiled_names
