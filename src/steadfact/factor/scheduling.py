"""Which jobs are fitted together, which optima are rotated together, and how much memory that needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from steadfact.factor.em.multistart import MAX_ADAPTIVE_STARTS
from steadfact.factor.parameters import Optimum
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics
from steadfact.numerics.chunking import choose_chunk_size, round_up_size
from steadfact.protocol import Job

# The memory for the statistics of the subsets that are fitted together: 32 MB. Heuristic.
_MAX_GROUP_BYTES = 2**25
# Optima are rotated as soon as those of one rank have more loadings than this in total. Heuristic.
_ROTATION_BATCH_ENTRIES = 10_000

# The following are approximate counts for the memory estimate.
# The size of one optimum's Python objects, without its arrays' contents.
_OPTIMUM_OVERHEAD_BYTES = 2000
# The solver's state holds this many sets of parameters.
_STATE_PARAMETER_COPIES = 4
# A subset's rows are copied to standardize them, to pad them and to transfer them to the solver.
_ROW_COPIES = 4


class JobGroup(NamedTuple):
    """Jobs whose arrays are padded to the same shape and fitted in one multistart search."""

    job_indices_by_subset: Sequence[list[int]]
    padded_row_count: int  # for complete rows


def _count_statistics_rows(data: RowSubset, subset_size: int) -> int:
    """Return an upper bound on the number of rows in a subset's sufficient statistics."""
    return subset_size if data.has_missing else min(subset_size, data.Y.shape[1])


def group_jobs(
    data: RowSubset | SufficientStatistics, jobs: Sequence[Job], *, round_sizes: bool
) -> Iterator[JobGroup]:
    """Group the jobs by row count. With `round_sizes`, subsets of similar size share a compilation."""
    if isinstance(data, SufficientStatistics):
        yield JobGroup(job_indices_by_subset=[list(range(len(jobs)))], padded_row_count=len(data.rows))
        return

    # Jobs on the same subset hold the same `keep` array.
    subsets_by_row_count: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for job_index, job in enumerate(jobs):
        subset_size = round_up_size(len(job.keep)) if round_sizes else len(job.keep)
        subsets_by_row_count[_count_statistics_rows(data, subset_size)][id(job.keep)].append(job_index)

    for row_count, subsets in subsets_by_row_count.items():
        group_size = choose_chunk_size(data.Y[0].nbytes * row_count, _MAX_GROUP_BYTES)
        for group in batched(subsets.values(), group_size, strict=False):
            yield JobGroup(job_indices_by_subset=group, padded_row_count=min(row_count, data.Y.shape[1]))


def group_optima(optima: Iterable[tuple[int, Optimum]]) -> Iterator[dict[int, Optimum]]:
    """Collect jobs' optima into batches of one rank, because batched rotation is several times faster.

    Batches are keyed by job index. An unusable optimum is yielded immediately, in a batch of size 1.
    """
    batches: dict[int, dict[int, Optimum]] = defaultdict(dict)
    for job_index, optimum in optima:
        if not optimum.status.usable:
            yield {job_index: optimum}
            continue
        W = optimum.parameters.W
        rank = W.shape[1]
        batches[rank][job_index] = optimum
        if len(batches[rank]) * W.size > _ROTATION_BATCH_ENTRIES:
            yield batches.pop(rank)
    yield from batches.values()


def estimate_memory(data: RowSubset, job: Job, start_count: int | None) -> tuple[int, int]:
    """Return the bytes needed for the job, and those needed once for all jobs on its subset."""
    row_bytes = data.Y[0].nbytes
    # Each start's W, σ² and μ stay in memory until the last start has finished.
    optimum_bytes = row_bytes * (job.rank + 2) + _OPTIMUM_OVERHEAD_BYTES
    job_bytes = ((start_count or MAX_ADAPTIVE_STARTS) + _STATE_PARAMETER_COPIES) * optimum_bytes
    subset_bytes = _ROW_COPIES * _count_statistics_rows(data, len(job.keep)) * row_bytes
    return job_bytes, subset_bytes
