"""The test of local identification: whether the informed covariances have a singular information matrix.

The matrix is JᵀJ, for the Jacobian J of the informed entries of WΦWᵀ with respect to the free entries of W
and Φ. It has the same rank at almost all parameter values, so it is evaluated at random ones.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from steadfact.factor.informed_pairs import PairGraph, group_equal_rows

# The information matrix is scaled to a unit diagonal, and smaller eigenvalues count as zero. Rounding errors
# are about 1e-15.
_NULL_EIGENVALUE = 1e-12
# Each inverse iteration divides the component of an eigenvalue λ by 1 + λ / _NULL_EIGENVALUE.
_INVERSE_ITERATION_COUNT = 4
# A smaller change along a null direction, whose entries are of order 1, is rounding error. Heuristic.
_MIN_CHANGE = 1e-6
# A random point can be nearly singular by chance, so a null direction must exist at this many.
_POINT_COUNT = 2


class ModelStructure(NamedTuple):
    """The free parameters and the informed covariances of the columns that represent all others."""

    positions: NDArray[np.intp]  # indices into the graph's columns
    group_indices: NDArray[np.intp]  # for all the graph's columns; those of a group are interchangeable
    is_free: Bool[np.ndarray, "K L"]  # for each loading
    is_correlated: bool
    has_known_noise: bool  # whether the variances inform WΦWᵀ; otherwise each only determines its σ²
    graph: PairGraph

    @property
    def parameter_count(self) -> int:
        """The size of the information matrix."""
        rank = self.is_free.shape[1]
        return int(self.is_free.sum()) + self.is_correlated * rank * (rank - 1) // 2


class Indeterminacy(NamedTuple):
    """What changes along the null space of the information matrix."""

    has_free_loadings: Bool[np.ndarray, " L"]
    has_free_correlation: Bool[np.ndarray, " L"]
    has_free_communality: Bool[np.ndarray, " D"]  # for each of the graph's columns
    has_free_covariance: Bool[np.ndarray, " D"]  # with another column


def build_structure(
    graph: PairGraph, is_free: Bool[np.ndarray, "D L"], *, is_correlated: bool, has_known_noise: bool
) -> ModelStructure:
    """Keep 2r + 1 of the columns that have the same informed pairs and the same r free loadings.

    These determine each other's loadings up to a linear map, so further such columns change no conclusion.
    """
    _, loading_groups = group_equal_rows(is_free)
    keys = loading_groups * len(graph.class_sizes) + graph.class_indices
    _, group_indices = np.unique(keys, return_inverse=True)
    order = np.argsort(group_indices, kind="stable")
    sorted_groups = group_indices[order]
    indices_in_group = np.arange(len(order)) - np.searchsorted(sorted_groups, sorted_groups)
    positions = order[indices_in_group <= 2 * is_free.sum(1)[order]]
    return ModelStructure(
        positions=positions,
        group_indices=group_indices,
        is_free=is_free[positions],
        is_correlated=is_correlated,
        has_known_noise=has_known_noise,
        graph=graph,
    )


def _compute_information(
    W: Float[np.ndarray, "K L"],
    Phi: Float[np.ndarray, "L L"],
    is_informed: Bool[np.ndarray, "K K"],
    is_correlated: bool,
) -> Float[np.ndarray, "P P"]:
    """Return JᵀJ / 2 without forming J. The non-zero loadings come first, then the upper triangle of Φ."""
    K, L = W.shape
    rows, factors = np.nonzero(W)
    products = (W[:, :, None] * W[:, None]).reshape(K, L * L)
    # Entry d is the sum of wwᵀ over the rows of W that are informed with row d.
    grams = (is_informed @ products).reshape(K, L, L)
    cross_structure = (W @ Phi)[np.ix_(rows, factors)]
    loading_block = cross_structure * cross_structure.T
    loading_block *= is_informed[np.ix_(rows, rows)]
    first, second = np.nonzero(rows[:, None] == rows)
    structure_grams = Phi @ grams @ Phi
    loading_block[first, second] += structure_grams[rows[first], factors[first], factors[second]]
    if not is_correlated:
        return loading_block

    p, q = np.triu_indices(L, 1)
    mixed_grams = (Phi @ grams)[rows, factors]
    mixed_block = W[rows][:, p] * mixed_grams[:, q] + W[rows][:, q] * mixed_grams[:, p]
    moments = (products.T @ grams.reshape(K, L * L)).reshape(L, L, L, L)
    correlation_block = moments[p[:, None], p, q[:, None], q] + moments[p[:, None], q, q[:, None], p]
    return np.block([[loading_block, mixed_block], [mixed_block.T, correlation_block]])


def _project_on_null_space(
    information: Float[np.ndarray, "P P"], vector: Float[np.ndarray, " P"]
) -> Float[np.ndarray, " P"]:
    """Project by inverse iteration, in coordinates of unit information. `information` is overwritten."""
    diagonal = information.diagonal()
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    information /= scale
    information /= scale[:, None]
    information[np.diag_indices(len(scale))] += _NULL_EIGENVALUE
    cholesky_factor = cho_factor(information.T, overwrite_a=True, check_finite=False)
    for _ in range(_INVERSE_ITERATION_COUNT):
        vector = _NULL_EIGENVALUE * cho_solve(cholesky_factor, vector, check_finite=False)
    return vector / scale


def _find_indeterminacy_at_point(structure: ModelStructure, rng: np.random.Generator) -> Indeterminacy:
    is_free = structure.is_free
    L = is_free.shape[1]
    W = is_free * rng.uniform(0.5, 1.5, is_free.shape) * rng.choice([-1, 1], is_free.shape)
    Phi = np.eye(L)
    if structure.is_correlated:
        Phi = np.corrcoef(rng.normal(size=(L, 2 * L + 1))).reshape(L, L)
    is_informed = structure.graph.select_pairs(structure.positions)
    np.fill_diagonal(is_informed, structure.has_known_noise)
    information = _compute_information(W, Phi, is_informed, structure.is_correlated)
    direction = _project_on_null_space(information, rng.normal(size=len(information)))

    loading_count = is_free.sum()
    W_change = np.zeros(W.shape)
    W_change[is_free] = direction[:loading_count]
    Phi_change = np.zeros((L, L))
    if structure.is_correlated:
        Phi_change[np.triu_indices(L, 1)] = direction[loading_count:]
    half_change = (W_change @ Phi + W @ Phi_change) @ W.T
    is_changed = abs(half_change + half_change.T) > _MIN_CHANGE

    def expand_to_columns(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.isin(structure.group_indices, structure.group_indices[structure.positions[mask]])

    return Indeterminacy(
        has_free_loadings=(abs(W_change) > _MIN_CHANGE).any(0),
        has_free_correlation=(abs(Phi_change + Phi_change.T) > _MIN_CHANGE).any(0),
        has_free_communality=expand_to_columns(is_changed.diagonal()),
        has_free_covariance=expand_to_columns((is_changed & ~np.eye(len(W), dtype=bool)).any(1)),
    )


def find_indeterminacy(structure: ModelStructure) -> Indeterminacy:
    """Return what can change while no informed covariance does. A rotation changes only the loadings."""
    rng = np.random.default_rng(0)
    results = [_find_indeterminacy_at_point(structure, rng) for _ in range(_POINT_COUNT)]
    return Indeterminacy._make(np.all(masks, axis=0) for masks in zip(*results, strict=True))
