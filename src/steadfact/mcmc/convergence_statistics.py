"""Rank-normalized split R-hat, bulk ESS and tail ESS (Vehtari et al. 2021), for many quantities at once.

The results equal ArviZ's. This implementation is vectorized over quantities and does not import xarray.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from steadfact.metrics.autocorrelation import compute_autocovariance, compute_integrated_time
from steadfact.numerics.chunking import choose_chunk_size, iterate_chunks
from steadfact.numerics.threading import map_partitions

# The array entries that are processed together. Heuristic: the temporaries should fit in the CPU cache.
_CHUNK_ENTRIES = 2**17
# Prevents a division by zero for chains that are constant.
_MIN_VARIANCE = 1e-12
# The quantiles of the tail ESS. They are ArviZ's default: the ends of an 89% interval.
_TAIL_PROBABILITIES = (0.055, 0.945)

type ChainSeries = Float[np.ndarray, "quantity chain draw"]


def _normalize_ranks(series: ChainSeries) -> tuple[ChainSeries, Float[np.ndarray, "quantity S"]]:
    """Return the normal quantile of (r − 3/8) / (S + 1/4) for each rank r among S, and the sorted values."""
    pooled = series.reshape(len(series), -1)
    total_count = pooled.shape[1]
    flat_order = pooled.argsort(1)
    flat_order += np.arange(len(pooled))[:, None] * total_count
    scores = np.empty(pooled.size, np.float32)
    scores[flat_order] = ndtri((np.arange(total_count) + 5 / 8) / (total_count + 1 / 4))

    # A rejected proposal repeats a draw. Equal draws get the score of their average rank.
    sorted_values = pooled.ravel()[flat_order]
    repeat_counts = (sorted_values[:, 1:] == sorted_values[:, :-1]).sum(1)
    for quantity in np.flatnonzero(repeat_counts > 1):
        _, first_ranks, tie_counts = np.unique(sorted_values[quantity], return_index=True, return_counts=True)
        tied_scores = ndtri((first_ranks + tie_counts / 2 + 1 / 8) / (total_count + 1 / 4))
        scores[flat_order[quantity]] = tied_scores.repeat(tie_counts)
    return scores.reshape(series.shape), sorted_values


def _compute_variances(
    scores: ChainSeries,
) -> tuple[Float[np.ndarray, " quantity"], Float[np.ndarray, " quantity"]]:
    """Return the mean within-chain variance, and the estimate of the marginal variance."""
    draw_count = scores.shape[-1]
    chain_means = scores.mean(-1, dtype=float)
    mean_squares = np.einsum("qcd,qcd->qc", scores, scores) / draw_count
    biased_within = (mean_squares - chain_means**2).mean(-1).clip(_MIN_VARIANCE)
    return biased_within * draw_count / (draw_count - 1), biased_within + chain_means.var(-1, ddof=1)


def _compute_ess(scores: ChainSeries) -> Float[np.ndarray, " quantity"]:
    within, marginal = _compute_variances(scores)
    autocorrelations = 1 - (within[:, None] - compute_autocovariance(scores)) / marginal[:, None]
    autocorrelations[:, 0] = 1
    total_count = scores[0].size
    # As in ArviZ, the ESS of antithetic chains is at most S log₁₀ S for S draws.
    return total_count / np.maximum(compute_integrated_time(autocorrelations), 1 / np.log10(total_count))


def _compute_quantile_ess(
    split_chains: ChainSeries, sorted_values: Float[np.ndarray, "quantity S"], probability: float
) -> Float[np.ndarray, " quantity"]:
    """Return the ESS of the indicator that a draw is at most the quantile. If it is constant, that is S."""
    # No draw lies between this one and the interpolated quantile.
    quantiles = sorted_values[:, int(probability * (sorted_values.shape[1] - 1))]
    indicators = (split_chains <= quantiles[:, None, None]).astype(np.float32)
    is_varying = quantiles < sorted_values[:, -1]
    ess = _compute_ess(indicators)
    return np.where(is_varying, ess, split_chains[0].size)


def _compute_chunk_statistics(series: ChainSeries) -> Float[np.ndarray, "3 quantity"]:
    half_length, has_middle_draw = divmod(series.shape[-1], 2)
    split_chains = np.concatenate([series[..., :half_length], series[..., -half_length:]], 1)
    bulk_scores, sorted_values = _normalize_ranks(split_chains)
    within, marginal = _compute_variances(bulk_scores)

    middle = sorted_values.shape[1] // 2
    median = sorted_values[:, middle - 1 : middle + 1].mean(1)
    folded_scores, _ = _normalize_ranks(abs(split_chains - median[:, None, None]))
    folded_within, folded_marginal = _compute_variances(folded_scores)
    r_hat = np.sqrt(np.maximum(marginal / within, folded_marginal / folded_within))

    if has_middle_draw:
        # The split chains omit that draw, and ArviZ's quantiles include it.
        sorted_values = np.sort(series.reshape(len(series), -1))
    lower_ess, upper_ess = (
        _compute_quantile_ess(split_chains, sorted_values, probability) for probability in _TAIL_PROBABILITIES
    )
    return np.stack([r_hat, _compute_ess(bulk_scores), np.minimum(lower_ess, upper_ess)])


def compute_convergence_statistics(series: ChainSeries) -> Float[np.ndarray, "3 quantity"]:
    """Return the rows R-hat, bulk ESS and tail ESS, with a column for each quantity."""
    chunk_size = choose_chunk_size(series[0].size, _CHUNK_ENTRIES)

    def process_partition(partition: slice) -> list[np.ndarray]:
        return [_compute_chunk_statistics(series[chunk]) for chunk in iterate_chunks(partition, chunk_size)]

    partitions = map_partitions(process_partition, len(series), series.size)
    return np.hstack([statistics for partition in partitions for statistics in partition])


def compute_r_hat_and_ess(series: ChainSeries) -> Float[np.ndarray, "2 quantity"]:
    """Return R-hat in the first row and the bulk ESS in the second, with a column for each quantity."""
    return compute_convergence_statistics(series)[:2]
