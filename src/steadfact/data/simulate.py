"""Simulated data with known factors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# These constants define the simulated data sets. Changing one changes the benchmarks' published figures.
# Standard deviations of the Gaussian peaks, on an axis from 0 to 1.
_ELUTION_PEAK_STD = 0.08
_SPECTRAL_PEAK_STD = 0.15
# The shift of the elution peaks from the first slice to the last, on the same axis.
_ELUTION_SHIFT = 0.1
_FRAMES_PER_STIMULUS = 90
_MAX_STIMULUS_COUNT = 3
# The increase of a factor during its stimulus, in standard deviations of its background activity.
_STIMULUS_AMPLITUDE = 3
# The lag-1 autocorrelation of the background activity.
_AUTOCORRELATION = 0.8
_CROSS_LOADING_STD = 0.08


def _build_noisy_tensor(
    A: NDArray, B: NDArray, C: NDArray, noise: float, rng: np.random.Generator
) -> NDArray:
    """Return the slices Bᵢ diag(aᵢ) Cᵀ plus Gaussian noise whose norm is `noise` times theirs."""
    signal = (B * A[:, None]) @ C.T
    error = rng.normal(size=signal.shape)
    return signal + noise * np.linalg.norm(signal) / np.linalg.norm(error) * error


def _evaluate_peaks(length: int, centers: NDArray, std: float) -> NDArray:
    """Return a Gaussian peak for each of `centers`, sampled at `length` positions from 0 to 1."""
    positions = np.linspace(0, 1, length)[:, None]
    return np.exp(-0.5 * ((positions - centers) / std) ** 2)


def shifting_profiles(
    shape: tuple[int, int, int] = (25, 20, 35),
    strengths: Sequence[float] = (1.0, 1.0),
    noise: float = 0.3,
    seed: int = 0,
) -> tuple[NDArray, tuple[NDArray, NDArray, NDArray]]:
    """Simulate non-negative PARAFAC2 data whose profiles shift by one row from slice to slice.

    The defaults give the data of the reference study.

    Parameters
    ----------
    shape : tuple of int, default (25, 20, 35)
        The numbers of slices, rows and columns.
    strengths : sequence of float, default (1.0, 1.0)
        The scale of each component. Its length is the rank.
    noise : float, default 0.3
        The norm of the Gaussian noise, relative to that of the signal.
    seed : int, default 0
        The seed of the random number generator.

    Returns
    -------
    X : ndarray of shape (slices, rows, columns)
        The data.
    factors : tuple of ndarray
        The true A (slices, rank), B (slices, rows, rank) and C (columns, rank).

    Examples
    --------
    >>> X, (A, B, C) = shifting_profiles()
    >>> X.shape, B.shape
    ((25, 20, 35), (25, 20, 2))
    """
    rng = np.random.default_rng(seed)
    slice_count, row_count, column_count = shape
    rank = len(strengths)
    A = (rng.uniform(size=(slice_count, rank)) + 0.1) * strengths
    profiles = np.maximum(rng.normal(size=(row_count, rank)), 0)
    B = np.stack([np.roll(profiles, shift, axis=0) for shift in range(slice_count)])
    C = rng.uniform(size=(column_count, rank))
    return _build_noisy_tensor(A, B, C, noise, rng), (A, B, C)


def shifting_peaks(
    shape: tuple[int, int, int] = (12, 30, 20), rank: int = 3, noise: float = 0.2, seed: int = 0
) -> tuple[NDArray, tuple[NDArray, NDArray, NDArray]]:
    """Simulate chromatograms whose overlapping peaks shift from slice to slice.

    Each spectrum in C is smooth and has one peak.

    Parameters
    ----------
    shape : tuple of int, default (12, 30, 20)
        The numbers of slices, rows (elution times) and columns (spectral channels).
    rank : int, default 3
        The number of components.
    noise : float, default 0.2
        The norm of the Gaussian noise, relative to that of the signal.
    seed : int, default 0
        The seed of the random number generator.

    Returns
    -------
    X : ndarray of shape (slices, rows, columns)
        The data, scaled to unit norm.
    factors : tuple of ndarray
        The true A (slices, rank), B (slices, rows, rank) and C (columns, rank).
    """
    rng = np.random.default_rng(seed)
    slice_count, row_count, column_count = shape
    elution_centers = np.linspace(0.3, 0.6, rank) + rng.uniform(-0.02, 0.02, rank)
    shifts = np.linspace(0, _ELUTION_SHIFT, slice_count)[:, None, None]
    B = _evaluate_peaks(row_count, elution_centers + shifts, _ELUTION_PEAK_STD)
    A = rng.uniform(0.1, 1, (slice_count, rank))
    spectral_centers = rng.permutation(np.linspace(0.2, 0.8, rank))
    C = _evaluate_peaks(column_count, spectral_centers, _SPECTRAL_PEAK_STD)
    X = _build_noisy_tensor(A, B, C, noise, rng)
    norm = np.linalg.norm(X)
    return X / norm, (A / norm, B, C)


def neural_recording(
    neurons: int = 115, frames: int = 18_561, rank: int = 5, seed: int = 0
) -> tuple[NDArray, NDArray, NDArray]:
    """Simulate an imaging recording in which each factor drives one group of neurons.

    The factors are autocorrelated in time. Each of up to three stimuli increases one of the first factors.

    Parameters
    ----------
    neurons : int, default 115
        The number of neurons.
    frames : int, default 18561
        The number of frames.
    rank : int, default 5
        The number of factors.
    seed : int, default 0
        The seed of the random number generator.

    Returns
    -------
    activity : ndarray of shape (neurons, frames)
        The data, in the layout of imaging software. Transpose them for a fit.
    stimulus : ndarray of shape (frames,)
        The stimulus of each frame, where 0 means none.
    loadings : ndarray of shape (neurons, rank)
        The true loadings.
    """
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    stimulus_count = min(rank, _MAX_STIMULUS_COUNT)
    stimulus_by_block = rng.integers(stimulus_count + 1, size=frames // _FRAMES_PER_STIMULUS + 1)
    stimulus = stimulus_by_block.repeat(_FRAMES_PER_STIMULUS)[:frames]

    # An AR(1) process with unit variance.
    innovations = rng.normal(size=(rank, frames))
    background = lfilter([np.sqrt(1 - _AUTOCORRELATION**2)], [1, -_AUTOCORRELATION], innovations)
    is_stimulated = stimulus == np.arange(1, rank + 1)[:, None]
    z = background + _STIMULUS_AMPLITUDE * is_stimulated
    z /= z.std(1, keepdims=True)

    is_member = np.sort(rng.integers(rank, size=neurons))[:, None] == np.arange(rank)
    W = is_member * rng.uniform(0.4, 1, (neurons, 1)) + rng.normal(0, _CROSS_LOADING_STD, (neurons, rank))
    sigma = rng.uniform(0.5, 1, (neurons, 1))
    activity = W @ z + sigma * rng.normal(size=(neurons, frames)) + 1
    return activity, stimulus, W
