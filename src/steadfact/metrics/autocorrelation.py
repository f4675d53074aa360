"""Autocovariance and integrated autocorrelation time of Markov chains."""

import numpy as np
from jaxtyping import Float
from scipy import fft


def compute_autocovariance(series: Float[np.ndarray, "*batch chain draw"]) -> Float[np.ndarray, "*batch lag"]:
    """Return the autocovariance at every lag, averaged over the chains, in single precision."""
    draw_count = series.shape[-1]
    # Padding to twice the length makes the circular correlation linear.
    padded_length = fft.next_fast_len(2 * draw_count, real=True)
    centered = series - series.mean(-1, keepdims=True)
    spectrum = fft.rfft(centered.astype(np.float32), padded_length)
    mean_power = (spectrum.real**2 + spectrum.imag**2).mean(-2)
    return fft.irfft(mean_power, padded_length)[..., :draw_count] / draw_count


def compute_integrated_time(correlations: Float[np.ndarray, "*batch lag"]) -> Float[np.ndarray, "*batch"]:
    """Return 1 + 2 Σ ρ over Geyer's initial monotone sequence: the number of draws per independent draw."""
    pair_count = correlations.shape[-1] // 2
    pair_sums = correlations[..., : 2 * pair_count : 2] + correlations[..., 1 : 2 * pair_count : 2]
    monotone_sums = np.minimum.accumulate(pair_sums, -1).clip(0)
    # As in Stan, the first truncated lag counts once, which reduces the variance for an alternating series.
    truncation_index = np.minimum(np.count_nonzero(monotone_sums, -1, keepdims=True), pair_count - 1)
    first_truncated = np.take_along_axis(correlations, 2 * truncation_index, -1)[..., 0].clip(0)
    return 2 * monotone_sums.sum(-1, dtype=float) - 1 + first_truncated
