"""Worker threads, the BLAS thread limit, and memory that JAX reads without a copy."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from math import prod
from threading import Lock

import numpy as np
import scipy.linalg  # noqa: F401  JAX calls SciPy's BLAS, which threadpoolctl finds only once it is loaded.
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

# Heuristic.
_MAX_WORKERS = 8
# Below this many array entries, starting a thread costs more than it saves. Heuristic.
_MIN_ENTRIES_PER_THREAD = 2**18
# XLA's CPU client copies any buffer that is not aligned to this many bytes.
_ALIGNMENT_BYTES = 64
_FLOAT_BYTES = 8

_get_thread_controller = cache(ThreadpoolController)
_blas_lock = Lock()
_blas_limit = ExitStack()
_blas_limit_depth = 0


def get_worker_count() -> int:
    return min(os.process_cpu_count() or 1, _MAX_WORKERS)


def map_partitions[T](function: Callable[[slice], T], length: int, entry_count: int) -> list[T]:
    """Apply `function` to consecutive slices of range(length), in threads if `entry_count` is large."""
    partition_count = max(min(entry_count // _MIN_ENTRIES_PER_THREAD, get_worker_count()), 1)
    if partition_count == 1:
        return [function(slice(0, length))]
    bounds = [length * index // partition_count for index in range(partition_count + 1)]
    first, *others = (slice(start, stop) for start, stop in pairwise(bounds))
    with ThreadPoolExecutor(len(others)) as executor:
        other_results = executor.map(function, others)
        return [function(first), *other_results]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread. Idle BLAS threads spin, which slows small products on other threads.

    The limit applies to the whole process, so the last context to exit restores it.
    """
    global _blas_limit_depth
    with _blas_lock:
        if _blas_limit_depth == 0:
            _blas_limit.enter_context(_get_thread_controller().limit(limits=1, user_api="blas"))
        _blas_limit_depth += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limit_depth -= 1
            if _blas_limit_depth == 0:
                _blas_limit.close()


def allocate_aligned_zeros(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return an array of zeros that JAX can read on the CPU without copying it."""
    size = prod(shape)
    buffer = np.zeros(size + _ALIGNMENT_BYTES // _FLOAT_BYTES)
    offset = (-buffer.ctypes.data % _ALIGNMENT_BYTES) // _FLOAT_BYTES
    return buffer[offset : offset + size].reshape(shape)
