"""A ridge on the imputed cells of underdetermined rows, for fits that inflate those cells.

A row is underdetermined if some direction in the span of C lies almost entirely in its missing cells, as it
does whenever the row has fewer observed cells than the rank. Least squares can move the row of Bᵢ along that
direction at no cost, and may do so to evade the constraint on BᵢᵀBᵢ. That optimum has large imputed values
and a wrong aᵢ. The ridge gives every direction a cost: with a small weight, the row's missing cells count as
zeros, or as the interpolated values if the row is empty. It also adds bias, so it applies only after a run
without it has inflated the imputed values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from scipy.linalg import orth
from scipy.ndimage import maximum_filter1d

from steadfact.metrics.held_out_likelihood import compute_observed_grams
from steadfact.numerics.batched_linalg import TINY
from steadfact.numerics.linalg import normalize_columns
from steadfact.parafac2.factors import compute_sum_of_squares, count_rows, split_rows
from steadfact.parafac2.run_record import StartResult

# The minimum weight of a direction is this multiple of the relative squared error, so exact data get no bias,
_WEIGHT_PER_LOSS = 30
# and at most this. On amino acid fluorescence without the scatter region, whose relative squared error is
# 0.0002, weights from 0.001 to 0.01 recover the concentrations, 0.0001 does not, and 0.1 adds bias.
_MAX_WEIGHT = 0.01
# A row's imputed sum of squares is inflated above this multiple of its expected value. Heuristic.
_MAX_INFLATION = 10
# The expected value follows the largest of this many observed rows around the row, because the few observed
# cells of one row can be small by chance. Heuristic.
_WINDOW_ROWS = 5
# An excess below this fraction of the slice's sum of squares changes aᵢ by about 0.5%, and is ignored.
_MIN_EXCESS_FRACTION = 0.01


class ImputationPenalty(NamedTuple):
    """The ridge for one job."""

    basis: Float[np.ndarray, "K R"]  # orthonormal, for the span of C
    min_weight: float  # of any direction in that span, where a complete row gives each the weight 1

    def compute_weights(self, is_observed: Bool[np.ndarray, "rows K"]) -> Float[np.ndarray, " rows"]:
        """Return the weight of each row's missing cells, which is zero unless the row is underdetermined."""
        eigenvalues = np.linalg.eigvalsh(compute_observed_grams(is_observed, self.basis))
        weights = self.min_weight - eigenvalues.min(1, initial=1)
        return np.broadcast_to(weights.clip(0, self.min_weight), len(is_observed))


def _estimate_missing_squares(X: NDArray, column_mean_squares: Float[np.ndarray, " K"]) -> NDArray:
    """Return the expected sum of squares in each row's missing cells.

    Relative to their columns, they are expected to be as large as the observed cells of the nearby rows.
    """
    is_observed = ~np.isnan(X)
    observed_rows = np.flatnonzero(is_observed.any(1))
    ratios = np.nansum(X**2, axis=1) / (is_observed @ column_mean_squares + TINY)
    local_ratios = maximum_filter1d(ratios[observed_rows], _WINDOW_ROWS)
    return np.interp(np.arange(len(X)), observed_rows, local_ratios) * (~is_observed @ column_mean_squares)


def _compute_imputed_squares(
    result: StartResult, C: NDArray, is_observed: Bool[np.ndarray, "rows K"], row_counts: NDArray
) -> NDArray:
    """Return the model's sum of squares in each row's missing cells."""
    is_incomplete = ~is_observed.all(1)
    profiles = result.incomplete_row_profiles
    if profiles is None:
        assert result.B is not None
        profiles = (result.B * np.repeat(result.A, row_counts, axis=0))[is_incomplete]
    imputed_values = profiles @ C.T * ~is_observed[is_incomplete]
    squares = np.zeros(len(is_observed))
    squares[is_incomplete] = np.vecdot(imputed_values, imputed_values)
    return squares


def choose_imputation_penalty(slices: Sequence[NDArray], result: StartResult) -> ImputationPenalty | None:
    """Return the ridge for `slices`, or None unless `result`, a run without it, inflates imputed values."""
    rows = np.concatenate(slices)
    is_observed = ~np.isnan(rows)
    if is_observed.all() or not result.status.usable:
        return None
    # A column that these slices never observe has an arbitrary row of C.
    C = result.C * is_observed.any(0)[:, None]
    # In sparsely observed data every direction has a low weight, so the minimum is lower too.
    min_weight = is_observed.mean() * np.clip(_WEIGHT_PER_LOSS * result.loss, 0, _MAX_WEIGHT)
    penalty = ImputationPenalty(basis=orth(normalize_columns(C)[0]), min_weight=float(min_weight))
    is_underdetermined = penalty.compute_weights(is_observed) > 0
    if not is_underdetermined.any():
        return None

    row_counts = count_rows(slices)
    column_mean_squares = np.nansum(rows**2, axis=0) / is_observed.sum(0).clip(1)
    expected = np.concatenate([_estimate_missing_squares(X, column_mean_squares) for X in slices])
    imputed = _compute_imputed_squares(result, C, is_observed, row_counts)
    excess = (imputed - _MAX_INFLATION * expected).clip(0) * is_underdetermined
    pairs = zip(slices, split_rows(excess, row_counts), strict=True)
    is_inflated = any(values.sum() > _MIN_EXCESS_FRACTION * compute_sum_of_squares(X) for X, values in pairs)
    return penalty if is_inflated else None
