"""PCA as a third model, with only the members that a study requires and no base class.

`custom_model.py` has a complete model, whose results also print, export and save.
"""

from dataclasses import dataclass, replace

import numpy as np

from steadfact.protocol import Factor, RankLimit, Run, Splitting, Status


@dataclass
class PCAFit:
    axes: np.ndarray  # The principal axes, as columns.

    def components(self):
        return {"fms": [Factor(self.axes)]}


@dataclass
class PCA:
    """A model that is also its own problem."""

    required_row: int | None = None  # For tests of failed runs: a job without this row fails.
    rows: np.ndarray | None = None

    splitting = Splitting("rows", folds=4, repeats=2)

    @property
    def n_units(self):
        return len(self.rows)

    def prepare(self, data):
        return replace(self, rows=data)

    def rank_limit(self, keep):
        return RankLimit(self.rows.shape[1], "there are no more columns")

    def solve(self, jobs):
        # A study accepts the runs in any order.
        for job_index, job in reversed(list(enumerate(jobs))):
            axes = np.linalg.svd(self.rows[job.keep], full_matrices=False).Vh[: job.rank].T
            has_failed = self.required_row is not None and self.required_row not in job.keep
            status = Status.NON_FINITE if has_failed else Status.CONVERGED
            yield job_index, Run(params={"axes": axes}, loss=0.0, status=status)

    def result(self, job, run):
        return PCAFit(run.params["axes"])
