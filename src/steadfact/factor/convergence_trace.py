"""The log-likelihood by iteration. The solver records no history, for speed, so a start is run again."""

from dataclasses import replace
from math import ceil

import numpy as np
import pandas as pd

from steadfact.factor.estimate import FactorEstimate
from steadfact.factor.problem import FactorProblem
from steadfact.factor.result import FactorFit
from steadfact.factor.sufficient_statistics import RowSubset
from steadfact.protocol import Job, Status

# The ratio of successive iteration limits, which gives about seven points for each factor of 10. Heuristic.
_ITERATION_GROWTH = 1.4


def trace_log_likelihood(fit: FactorFit) -> pd.Series:
    """Return the log-likelihood that the first start reaches, indexed by its iteration limit."""
    data = fit.training_data
    # Sufficient statistics count as one unit.
    unit_indices = data.row_indices if isinstance(data, RowSubset) else np.arange(1)
    job = Job(rank=fit.rank, keep=unit_indices, seed=fit.seed)
    log_likelihoods: dict[int, float] = {}
    max_iter = 1
    while True:
        model = replace(fit.model, starts=1, max_iter=max_iter, rotation=None)
        ((_, run),) = FactorProblem(model=model, data=data, variables=fit.variables).solve([job])
        if run.status.usable:
            log_likelihoods[max_iter] = FactorEstimate.from_arrays(run.params).log_likelihood
        else:
            log_likelihoods[max_iter] = np.nan
        if run.status == Status.CONVERGED or max_iter == fit.model.max_iter:
            return pd.Series(log_likelihoods)
        max_iter = min(ceil(max_iter * _ITERATION_GROWTH), fit.model.max_iter)
