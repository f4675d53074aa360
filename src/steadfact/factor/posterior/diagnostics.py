"""The convergence checks of a posterior."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from steadfact.factor.posterior.draws import Draws
from steadfact.mcmc.convergence_statistics import ChainSeries, compute_convergence_statistics
from steadfact.numerics.chunking import ceil_divide
from steadfact.numerics.typing import AnyArray

#: The thresholds that Vehtari et al. (2021) recommend.
MAX_R_HAT = 1.01
MIN_ESS = 400
#: A tree that is cut at the maximum depth is inefficient but not biased, so a few are allowed. Heuristic.
MAX_SATURATED_TREE_FRACTION = 0.01
#: The columns of `ConvergenceDiagnostics.table`.
DIAGNOSTIC_COLUMNS = ("r_hat", "ess_bulk", "ess_tail")
#: A quantity whose draws differ by less than this fraction of their magnitude is fixed by the model.
CONSTANT_TOLERANCE = 1e-14

# Up to this many variables, every entry of WΦWᵀ is checked. Heuristic.
_MAX_VARIABLES_FOR_ALL_PAIRS = 10
# Beyond this many variables, evenly spaced ones are checked. Heuristic.
_MAX_CHECKED_VARIABLES = 2000


class ConvergenceDiagnostics(NamedTuple):
    """The statistics that decide whether a posterior has converged."""

    # The highest R-hat and the lowest ESS among the entries of each parameter. ess_tail is NaN, and is not
    # checked, in a posterior that was saved without it.
    table: pd.DataFrame
    divergence_count: int
    saturated_tree_fraction: float  # Of the draws, those whose NUTS tree reached the maximum depth.

    @property
    def has_saturated_trees(self) -> bool:
        """Whether too many trees reached the maximum depth."""
        return self.saturated_tree_fraction > MAX_SATURATED_TREE_FRACTION

    def list_mixing_failures(self) -> list[str]:
        """Describe the failed checks of R-hat and ESS."""
        r_hat = self.table["r_hat"]
        failures = []
        if r_hat.max() > MAX_R_HAT:
            failures.append(f"R-hat is {r_hat.max():.3f} for {r_hat.idxmax()}, above {MAX_R_HAT}")
        for kind in ("bulk", "tail"):
            ess = self.table[f"ess_{kind}"]
            if ess.min() < MIN_ESS:
                failures.append(f"{kind} ESS is {int(ess.min())} for {ess.idxmin()}, below {MIN_ESS}")
        return failures

    def list_failed_checks(self) -> list[str]:
        """Describe all failed checks. The list is empty if the posterior has converged."""
        failures = self.list_mixing_failures()
        if self.divergence_count:
            failures.append(f"{self.divergence_count} draw(s) diverged")
        if self.has_saturated_trees:
            failures.append(f"{self.saturated_tree_fraction:.1%} of the draws reached the maximum tree depth")
        return failures


def to_chain_series(draws: Float[np.ndarray, "chain draw ..."]) -> ChainSeries:
    """Flatten the trailing axes into a leading axis of quantities."""
    return np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)


def compute_covariance_entries(
    W: Float[AnyArray, "... D L"], Phi: Float[AnyArray, "... L L"] | None = None
) -> Float[np.ndarray, "... entry"]:
    """Return entries of WΦWᵀ, which alignment cannot change: all for small D, else three per variable."""
    D = W.shape[-2]
    offsets = range(D // 2 + 1) if D <= _MAX_VARIABLES_FOR_ALL_PAIRS else (0, 1, D // 3)
    variables = slice(None, None, ceil_divide(D, _MAX_CHECKED_VARIABLES))
    W_Phi = (W if Phi is None else W @ Phi)[..., variables, :]
    W = W[..., variables, :]
    diagonals = [np.einsum("...l,...l->...", W_Phi, np.roll(W, offset, -2)) for offset in offsets]
    return np.concatenate(diagonals, -1)


def diagnose_draws(draws: Draws, row_sites: Collection[str] = ()) -> ConvergenceDiagnostics:
    """Check aligned draws. Constant entries are skipped, but the check fails if all entries are constant.

    `row_sites` are skipped too, because among so many entries some would fail by chance.
    """
    parameters = draws.parameters
    quantities = {name: values for name, values in parameters._asdict().items() if values is not None}
    quantities["WWᵀ"] = compute_covariance_entries(parameters.W, parameters.Phi)
    quantities |= {name: values for name, values in draws.sites.items() if name not in row_sites}

    rows = {}
    for name, values in quantities.items():
        maxima = values.max((0, 1)).ravel()
        is_varying = maxima - values.min((0, 1)).ravel() > CONSTANT_TOLERANCE * abs(maxima)
        if is_varying.any():
            series = to_chain_series(values)
            varying_series = series if is_varying.all() else series[is_varying]
            r_hat, bulk_ess, tail_ess = compute_convergence_statistics(varying_series)
            rows[name] = (r_hat.max(), bulk_ess.min(), tail_ess.min())
    if not rows:
        rows["W"] = (np.inf, 0.0, 0.0)
    return ConvergenceDiagnostics(
        table=pd.DataFrame(rows, index=list(DIAGNOSTIC_COLUMNS)).T,
        divergence_count=int(np.sum(draws.statistics.get("diverging", 0))),
        saturated_tree_fraction=float(np.mean(draws.statistics.get("reached_max_treedepth", 0))),
    )
