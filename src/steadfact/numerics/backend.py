"""How runs are batched on the current JAX backend. No other module asks which backend that is."""

from typing import NamedTuple

import jax

# With the batch on the last axis, a CPU gains from SIMD only while a run has at most this many entries.
# Measured on the reference PARAFAC2 study, where batch sizes of 3 and 8 were slower.
_CPU_VECTOR_SIZE = 4
_CPU_MAX_VECTORIZED_ENTRIES = 5_000


class BatchLimits(NamedTuple):
    """A solver's bounds on the size of one batch."""

    max_size: int  # runs
    max_entries: int  # array entries, summed over the runs


class BatchLayout(NamedTuple):
    size: int
    # Runs execute one after another, because a CPU gains nothing from batching small matrix products.
    is_sequential: bool
    # A CPU rounds differently in different SIMD positions, which can send a run to another optimum.
    needs_fixed_slots: bool


def choose_batch_layout(batch_axis: int, run_entries: int, limits: BatchLimits) -> BatchLayout:
    """Choose the layout for runs of `run_entries` array entries that are stacked along `batch_axis`."""
    is_cpu = jax.default_backend() == "cpu"
    if is_cpu and batch_axis != 0:
        size = _CPU_VECTOR_SIZE if run_entries <= _CPU_MAX_VECTORIZED_ENTRIES else 1
        return BatchLayout(size, is_sequential=False, needs_fixed_slots=True)
    size = min(max(limits.max_entries // run_entries, 1), limits.max_size)
    return BatchLayout(size, is_sequential=is_cpu, needs_fixed_slots=False)
