"""Random initial factors."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.numerics.batched_linalg import TINY
from steadfact.numerics.linalg import compute_signs, iterate_subspace
from steadfact.parafac2.factors import compute_square_root
from steadfact.parafac2.solvers.tiles import Tiles

# The maximum number of steps in each warm-up phase. Heuristic.
_WARM_UP_STEPS = 10
# Subspace iterations for the initial C, which needs only to be near the leading subspace. Heuristic.
_SUBSPACE_ITERATION_COUNT = 2
# Alternating updates of the signs in A and of the profiles' correlations. Heuristic.
_SIGN_ITERATION_COUNT = 3
# For independent U(0, 1) entries, the mean square is 1/3 and the cosine of two columns is 3/4.
_UNIFORM_INVERSE_MEAN_SQUARE = 3
_UNIFORM_COSINE = 0.75
# Random multipliers are uniform from this value to 1, which keeps them away from zero. Heuristic.
_MIN_RANDOM_MULTIPLIER = 0.5


class InitialFactors(NamedTuple):
    """One run's initial factors in the solver's units, and its warm-up phases."""

    A: Float[np.ndarray, "I R"]
    B: Float[np.ndarray, "tiles tile_rows R"]
    C: Float[np.ndarray, "K R"]
    Delta: Float[np.ndarray, "R R"]
    cp_steps: int = 0  # initial steps with one B for all slices
    nonnegative_steps: int = 0  # initial steps with A constrained to be non-negative
    sign_search_steps: int = 0  # initial steps in which each slice chooses the signs of its aᵢ
    penalty_scale: float = 1.0  # the initial fraction of each penalty's strength
    use_approximation: bool = False  # whether to begin on a sketch or on interpolated rows


def _compute_row_weights(tiles: Tiles, slice_mask: NDArray) -> Float[np.ndarray, " rows"]:
    return np.repeat(slice_mask[tiles.slice_index], tiles.rows_per_tile)


def _compute_scores(tiles: Tiles, C: NDArray) -> Float[np.ndarray, "tiles tile_rows R"]:
    return (np.asarray(tiles.rows) @ C).reshape(*tiles.valid_mask.shape, -1)


def _factorize_scores(tiles: Tiles, scores: NDArray, C: NDArray) -> InitialFactors:
    """Split each slice's scores into aᵢ and a Bᵢ with unit-norm columns."""
    A = np.sqrt(tiles.sum_by_slice_on_host((scores**2).sum(1)))
    B = scores / np.where(A > 0, A, 1)[tiles.slice_index, None]
    return InitialFactors(A=A, B=B, C=C, Delta=np.eye(C.shape[1]))


def draw_uniform_start(tiles: Tiles, rank: int, rng: np.random.Generator, use_cp: bool) -> InitialFactors:
    """Draw positive factors whose product has about the data's norm. With `use_cp`, begin as a CP model."""
    valid_mask = np.asarray(tiles.valid_mask)
    column_count = tiles.column_count
    C = rng.uniform(size=(column_count, rank)) * np.sqrt(_UNIFORM_INVERSE_MEAN_SQUARE / column_count)
    row_counts = np.bincount(tiles.slice_index, valid_mask.sum(1))
    entry_scale = valid_mask * np.sqrt(_UNIFORM_INVERSE_MEAN_SQUARE / row_counts[tiles.slice_index, None])
    B = rng.uniform(size=(*valid_mask.shape, rank)) * entry_scale[..., None]
    multipliers = rng.uniform(_MIN_RANDOM_MULTIPLIER, 1, size=(tiles.slice_count, rank))
    A = multipliers * np.sqrt(tiles.sum_of_squares)[:, None] / rank
    Delta = np.linalg.cholesky(_UNIFORM_COSINE + (1 - _UNIFORM_COSINE) * np.eye(rank)).T
    return InitialFactors(A=A, B=B, C=C, Delta=Delta, cp_steps=_WARM_UP_STEPS if use_cp else 0)


def draw_row_start(
    tiles: Tiles, slice_mask: NDArray, rank: int, rng: np.random.Generator, non_negative_modes: str
) -> InitialFactors:
    """Draw the columns of C from the data's rows, for non-negative modes on largely negative data.

    A positive start has a negative inner product with such data, so the first step would zero it permanently.
    """
    X = np.asarray(tiles.rows)
    if non_negative_modes == "ABC":
        X = X.clip(0)
    weights = (X**2).sum(1) * _compute_row_weights(tiles, slice_mask) + TINY
    C = X[rng.choice(len(X), rank, p=weights / weights.sum())].T
    C *= rng.uniform(_MIN_RANDOM_MULTIPLIER, 1, C.shape)
    if "C" in non_negative_modes:
        C = (C * compute_signs(C.sum(0))).clip(0)
    C /= np.linalg.norm(C, axis=0) + TINY

    scores = _compute_scores(tiles, C)
    if non_negative_modes == "BC":
        # Only A can carry the sign of the scores.
        signs = compute_signs(tiles.sum_by_slice_on_host(scores.sum(1)))
        start = _factorize_scores(tiles, (scores * signs[tiles.slice_index, None]).clip(0), C)
        return start._replace(A=start.A * signs)
    return _factorize_scores(tiles, scores.clip(0) if "B" in non_negative_modes else scores, C)


def _draw_rotation(size: int, rng: np.random.Generator) -> NDArray:
    return np.linalg.qr(rng.normal(size=(size, size))).Q


def draw_subspace_basis(
    tiles: Tiles, slice_mask: NDArray, rank: int, rng: np.random.Generator
) -> Float[np.ndarray, "K R"]:
    """Draw a random orthonormal basis of the selected slices' leading subspace."""
    sketch = tiles.sketch
    X = np.asarray(tiles.rows if sketch is None else sketch.scores)
    Xt = np.asarray(tiles.values_transposed if sketch is None else sketch.scores_transposed)
    row_weights = _compute_row_weights(tiles, slice_mask)[:, None]

    def multiply_gram(vectors: NDArray) -> NDArray:
        return Xt @ (X @ vectors * row_weights)

    basis = iterate_subspace(multiply_gram, rng.normal(size=(X.shape[1], rank)), _SUBSPACE_ITERATION_COUNT)
    C = basis @ _draw_rotation(rank, rng)
    return C if sketch is None else np.asarray(sketch.basis) @ C


def rotate_random_pair(C: Float[np.ndarray, "K R"], rng: np.random.Generator) -> Float[np.ndarray, "K R"]:
    """Return a copy of `C` in which two random columns are a random orthonormal basis of their span."""
    pair = rng.choice(C.shape[1], 2, replace=False)
    rotated = C.copy()
    rotated[:, pair] = np.linalg.qr(C[:, pair]).Q @ _draw_rotation(2, rng)
    return rotated


def draw_subspace_start(
    tiles: Tiles, slice_mask: NDArray, rank: int, rng: np.random.Generator
) -> InitialFactors:
    """Draw C as a random basis of the leading subspace, for signed B and C.

    Most local optima of the signed model have a wrong sign in A, so A is non-negative during the warm-up.
    """
    C = draw_subspace_basis(tiles, slice_mask, rank, rng)
    return _factorize_scores(tiles, _compute_scores(tiles, C), C)._replace(nonnegative_steps=_WARM_UP_STEPS)


def draw_correlated_start(
    tiles: Tiles, slice_mask: NDArray, C: Float[np.ndarray, "K R"], rng: np.random.Generator
) -> InitialFactors:
    """Take Δ and the signs of A from the correlations of each slice's scores on `C`.

    From an orthogonal Δ every pattern of signs fits equally well, so a search tends to stay near that Δ.
    """
    start = _factorize_scores(tiles, _compute_scores(tiles, np.linalg.pinv(C).T), C)
    correlations = tiles.sum_by_slice_on_host(start.B.mT @ start.B)
    selected_indices = np.flatnonzero(slice_mask)
    Phi = correlations[rng.choice(selected_indices)]
    for _ in range(_SIGN_ITERATION_COUNT):
        # The signs s that maximize sᵀ(correlations ∘ Φ)s are near those of the leading eigenvector.
        leading_vectors = np.linalg.eigh(correlations * Phi).eigenvectors[..., -1]
        signs = compute_signs(leading_vectors)
        aligned = correlations * signs[:, None] * signs[..., None]
        Phi = aligned[selected_indices].mean(0)
    return start._replace(
        A=start.A * signs,
        B=start.B * signs[tiles.slice_index, None],
        Delta=compute_square_root(Phi),
        nonnegative_steps=0,
        sign_search_steps=_WARM_UP_STEPS,
    )


def enable_sign_search(
    start: InitialFactors, tiles: Tiles, rng: np.random.Generator, randomize_signs: bool
) -> InitialFactors:
    """Let each slice choose its signs during the warm-up. Small steps cannot reach an A with mixed signs."""
    signs = rng.choice([-1.0, 1.0] if randomize_signs else [1.0], start.A.shape)
    return start._replace(
        A=start.A * signs,
        B=start.B * signs[tiles.slice_index, None],
        nonnegative_steps=0,
        sign_search_steps=_WARM_UP_STEPS,
    )
