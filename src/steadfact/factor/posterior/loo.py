"""Comparison of ranks and priors by leave-one-out cross-validation."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_integer
from steadfact.factor.model import FactorAnalysis
from steadfact.factor.posterior.sampling import sample

_COLUMNS = ["model", "rank", "elpd", "se", "p", "elpd_diff", "dse", "unreliable", "converged"]


def compare_loo(
    models: FactorAnalysis | Mapping[Any, FactorAnalysis],
    data: DataLike,
    ranks: int | Iterable[int],
    **options: Any,
) -> pd.DataFrame:
    """Sample each model at each rank, and compare them by Pareto-smoothed leave-one-out cross-validation.

    Parameters
    ----------
    models : FactorAnalysis or mapping
        One model, or a mapping from names to models.
    data : array_like, DataFrame or Dataset
        Rows × variables, with NaN for a missing cell.
    ranks : int or iterable of int
        The ranks at which each model is sampled.
    **options : dict
        Keyword arguments for `sample`. With `groups=`, or a subject identifier, whole groups are left out.

    Returns
    -------
    DataFrame
        A row for each `model` and `rank`, the best first. The other columns are `elpd` and its standard
        error `se`, the effective number of parameters `p`, the difference from the best `elpd_diff` and
        its standard error `dse`, the number of terms that are `unreliable` by Pareto's k, and `converged`.
    """
    if isinstance(models, FactorAnalysis):
        models = {models.prior_name: models}
    requested_ranks = ranks if np.iterable(ranks) else [ranks]
    unique_ranks = list(dict.fromkeys(validate_integer("each rank", rank, 1) for rank in requested_ranks))
    if not (isinstance(models, Mapping) and models and unique_ranks):
        raise ValueError(
            "models must be a FactorAnalysis(...) or a mapping from names to several, and ranks must have "
            f"at least one rank; got models={models!r} and ranks={unique_ranks}."
        )
    records = []
    pointwise_elpds = []
    for name, model in models.items():
        for rank in unique_ranks:
            posterior = sample(model, data, rank, **options)
            loo = posterior.loo()
            pointwise_elpds.append(loo.elpd_i.to_numpy())
            record = {
                "model": name,
                "rank": rank,
                "elpd": loo.elpd,
                "se": loo.se,
                "p": loo.p,
                "unreliable": int((loo.pareto_k > loo.good_k).sum()),
                "converged": posterior.converged,
            }
            records.append(record)
    table = pd.DataFrame(records)
    # `arviz_stats.compare` has other columns and the opposite sign, and needs every model's draw-by-row
    # importance weights in memory at once.
    differences = pointwise_elpds[table["elpd"].argmax()] - np.array(pointwise_elpds)
    table["elpd_diff"] = differences.sum(1)
    table["dse"] = differences.std(1) * np.sqrt(differences.shape[1])
    return table[_COLUMNS].sort_values("elpd_diff", ignore_index=True)
