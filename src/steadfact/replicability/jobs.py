"""The jobs of a study, and their order, which is part of the checkpoint and result formats.

The jobs of the full data come first, and then those of each subset. The rank varies fastest.
"""

from collections.abc import Sequence

import numpy as np

from steadfact.protocol import Job
from steadfact.replicability.design import Design

#: The subset index of a fit to the full data.
FULL_DATA = -1


def get_job_index(ranks: Sequence[int], rank: int, subset_index: int) -> int:
    return (subset_index + 1) * len(ranks) + ranks.index(rank)


def list_job_keys(design: Design, ranks: Sequence[int]) -> list[tuple[int, int]]:
    """Return the rank and the subset index of each job."""
    return [(rank, subset_index) for subset_index in range(FULL_DATA, len(design.subsets)) for rank in ranks]


def derive_job_seeds(design: Design, ranks: Sequence[int], seed: int) -> list[int]:
    """Return each job's seed. It depends on (seed, rank, repeat, fold) and not on the other jobs."""
    seeds = [seed] * len(ranks)
    for subset_index in range(len(design.subsets)):
        repeat, fold = divmod(subset_index, design.folds)
        for rank in ranks:
            seeds.append(int(np.random.SeedSequence([seed, rank, repeat, fold]).generate_state(1)[0]))
    return seeds


def create_jobs(design: Design, ranks: Sequence[int], seeds: Sequence[int]) -> tuple[Job, ...]:
    """Create the jobs. Those of one subset share one index array, which batching compares by identity."""
    job_keys = [(rank, indices) for indices in (design.retained_units, *design.subsets) for rank in ranks]
    return tuple(
        Job(rank=rank, keep=indices, seed=seed) for (rank, indices), seed in zip(job_keys, seeds, strict=True)
    )
