"""The order and signs of factors, for a batch of fits."""

import numpy as np
from jaxtyping import Float, Int

from steadfact.factor.parameters import Symmetry
from steadfact.metrics.matching import solve_assignment
from steadfact.numerics.linalg import compute_column_signs, compute_signs

# A factor whose wᵀΨ⁻¹w is at most this has been shrunk to zero, so its direction is arbitrary. Heuristic.
MIN_SIGNAL_TO_NOISE = 1e-8
# The weight of a factor's size in the matching scores. It is small enough to only break ties.
_TIE_BREAK_WEIGHT = 1e-9


def _permute_factors(
    W: Float[np.ndarray, "fit D L"],
    Phi: Float[np.ndarray, "fit L L"],
    order: Int[np.ndarray, "fit L"],
    signs: Float[np.ndarray, "fit L"],
) -> tuple[Float[np.ndarray, "fit D L"], Float[np.ndarray, "fit L L"]]:
    """Return W and Φ with each fit's factors taken in its `order`, and then multiplied by its `signs`."""
    Phi = np.take_along_axis(Phi, order[:, None], 2)
    Phi = np.take_along_axis(Phi, order[..., None], 1)
    W = np.take_along_axis(W, order[:, None], 2)
    # Adding 0.0 turns −0.0 into 0.0.
    return W * signs[:, None] + 0.0, Phi * signs[:, None] * signs[..., None]


def match_factors(
    W: Float[np.ndarray, "fit D L"],
    Phi: Float[np.ndarray, "fit L L"],
    reference: Float[np.ndarray, "D L"],
    symmetry: Symmetry,
) -> tuple[Float[np.ndarray, "fit D L"], Float[np.ndarray, "fit L L"]]:
    """Return W and Φ in the order and signs closest to `reference`, among those that `symmetry` allows.

    Factors that are matched to zero columns of `reference` are sorted by decreasing size.
    """
    rank = W.shape[-1]
    inner_products = W.mT @ reference
    if symmetry.order:
        squared_norms = np.einsum("sdl,sdl->sl", W, W)
        tie_breaks = squared_norms[..., None] * np.arange(rank, 0, -1) * ~reference.any(0)
        similarities = abs(inner_products) if symmetry.sign else inner_products
        scores = similarities + _TIE_BREAK_WEIGHT * tie_breaks
        order = np.array([solve_assignment(fit_scores.T) for fit_scores in scores])
    else:
        order = np.tile(np.arange(rank), (len(W), 1))
    matched_products = np.take_along_axis(inner_products, order[:, None], 1)[:, 0]
    signs = compute_signs(matched_products) if symmetry.sign else np.ones(order.shape)
    return _permute_factors(W, Phi, order, signs)


def sort_factors(
    W: Float[np.ndarray, "fit D L"],
    uniquenesses: Float[np.ndarray, "fit D"],
    Phi: Float[np.ndarray, "fit L L"],
    symmetry: Symmetry,
) -> tuple[Float[np.ndarray, "fit D L"], Float[np.ndarray, "fit L L"]]:
    """Return W and Φ of fits whose prior fixes the rotation, with negligible factors set to zero.

    As far as `symmetry` allows, the factors follow the convention of a rotation: decreasing sums of squares
    and the signs of `compute_column_signs`.
    """
    signal_to_noise = (W**2 / uniquenesses[..., None]).sum(1, keepdims=True)
    W = W * (signal_to_noise > MIN_SIGNAL_TO_NOISE)
    if symmetry.order:
        order = np.argsort(-(W**2).sum(1), kind="stable")
    else:
        order = np.tile(np.arange(W.shape[-1]), (len(W), 1))
    signs = np.take_along_axis(compute_column_signs(W), order, 1) if symmetry.sign else np.ones(order.shape)
    return _permute_factors(W, Phi, order, signs)
