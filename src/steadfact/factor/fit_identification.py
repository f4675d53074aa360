"""The tests of identification that need an estimate.

The anchors of a `Triangular` prior fix the axes, and the columns that two forms share fix one form's axes
relative to the other's. Both fail if their loadings are singular within sampling error.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from scipy.linalg import qr
from scipy.special import chdtri

from steadfact.data.labels import format_labels
from steadfact.factor.active_factors import count_active_factors
from steadfact.factor.identifiability import (
    Coverage,
    compute_pair_limit,
    describe_flags,
    describe_link,
    format_columns,
)
from steadfact.factor.informed_pairs import PairGraph
from steadfact.factor.parameters import Symmetry, compute_uncorrelated_loadings
from steadfact.factor.pattern_identification import validate_pattern, validate_pattern_signs
from steadfact.factor.priors.structured_priors import Orthogonal, Pattern, Triangular
from steadfact.factor.settings import FactorSettings
from steadfact.protocol import RankLimit

# The level of the Wald test that a block of loadings is singular. A loading that passes is 3.3 standard
# errors from zero, so about 1 posterior draw in 2000 has the opposite sign.
_SIGNIFICANCE_LEVEL = 1e-3
# A factor must be active at this fraction of the rows, because a surplus factor is fitted to the largest
# eigenvalue of the noise, which is the threshold at all rows. Heuristic.
_ACTIVE_ROW_FRACTION = 0.25
# The largest correlation that a fit may imply between a flag and an item: it extrapolates the item's variance
# by a third. Heuristic.
_MAX_FLAG_CORRELATION = 0.5
# The largest correlation of an uninformed pair on the axes that no shared column measures. Heuristic.
_MAX_UNSPANNED_CORRELATION = 0.2
# Only the flags with the highest communalities are tested, because sparse counts can have thousands.
_MAX_FLAG_COUNT = 20
# A factor with a smaller wᵀΨ⁻¹w has been shrunk to zero, within the optimizer's tolerance. Heuristic.
_MIN_SIGNAL_TO_NOISE = 1e-4


class UnidentifiedRankError(ValueError):
    """The missing cells leave one estimate unidentified. Another rank or subset may be identified."""


class FittedFactors(NamedTuple):
    """An estimate on the correlation scale, before its rotation."""

    W: Float[np.ndarray, "column L"]
    Phi: Float[np.ndarray, "L L"]
    sigma: Float[np.ndarray, " column"]
    symmetry: Symmetry
    coverage: Coverage


def _compute_principal_loadings(fit: FittedFactors) -> tuple[Float[np.ndarray, "column K"], NDArray]:
    """Return the loadings of the non-zero factors on the canonical axes, and each factor's reliability."""
    W = compute_uncorrelated_loadings(fit.W, fit.Phi)
    whitened = W / fit.sigma[:, None]
    signal_to_noise, axes = np.linalg.eigh(whitened.T @ whitened)
    is_nonzero = signal_to_noise > _MIN_SIGNAL_TO_NOISE
    signal_to_noise = signal_to_noise[is_nonzero]
    return W @ axes[:, is_nonzero], signal_to_noise / (1 + signal_to_noise)


def _find_unspanned_loadings(fit: FittedFactors, columns: NDArray[np.intp]) -> tuple[int, NDArray]:
    """Return the significant rank of the loadings of `columns`, and W on the axes outside their span."""
    W, reliabilities = _compute_principal_loadings(fit)
    # In these units, the sampling errors of the loadings are about independent and standard normal.
    precisions = np.sqrt(fit.coverage.observed_counts[columns]) / fit.sigma[columns]
    z_scores = precisions[:, None] * W[columns] * np.sqrt(reliabilities)
    row_count, factor_count = z_scores.shape
    _, singular_values, directions = np.linalg.svd(z_scores, full_matrices=False)
    ranks = np.arange(len(singular_values))
    wald_statistics = np.cumsum(singular_values[::-1] ** 2)[::-1]
    critical_values = chdtri((row_count - ranks) * (factor_count - ranks), _SIGNIFICANCE_LEVEL)
    rank = int(np.logical_and.accumulate(wald_statistics > critical_values).sum())
    spanned_axes = directions[:rank] / np.sqrt(reliabilities)
    axes, _ = np.linalg.qr(spanned_axes.T, mode="complete")
    return rank, W @ axes[:, rank:]


def _count_clear_factors(fit: FittedFactors, W: Float[np.ndarray, "column K"], columns: NDArray) -> int:
    """Count the factors of `W` that explain clearly more covariance of `columns` than noise could."""
    if not W.size:
        return 0
    row_count = _ACTIVE_ROW_FRACTION * np.median(fit.coverage.observed_counts[columns])
    return int(count_active_factors(W[columns], fit.sigma[columns], float(row_count)))


def _count_fitted_factors(fit: FittedFactors) -> int:
    """Count the clear factors. A surplus factor that takes over part of another does not add to the count."""
    return _count_clear_factors(fit, compute_uncorrelated_loadings(fit.W, fit.Phi), fit.coverage.columns)


def _validate_anchors(fit: FittedFactors, anchors: NDArray[np.intp], labels: pd.Index) -> None:
    """Raise ValueError if an anchor adds no axis to the earlier ones. Those of surplus factors are exempt."""
    for anchor_count in range(1, _count_fitted_factors(fit) + 1):
        rank, _ = _find_unspanned_loadings(fit, anchors[:anchor_count])
        if rank == anchor_count:
            continue
        earlier = format_columns(anchors[: anchor_count - 1], labels)
        comparison = "zero" if anchor_count == 1 else f"a combination of those of {earlier}"
        _, pivots = qr(fit.W.T, mode="r", pivoting=True)
        raise ValueError(
            f"The anchors {format_columns(anchors, labels)} do not fix the axes: within sampling error, the "
            f"loadings of {labels.tolist()[anchors[anchor_count - 1]]!r} are {comparison}. Choose one anchor "
            f"that loads on each factor, such as {format_labels(labels[pivots[: len(anchors)]])}, or omit "
            "anchors=."
        )


def _compute_largest_correlation(W: Float[np.ndarray, "column K"], first: NDArray, second: NDArray) -> float:
    """Return the largest absolute correlation that `W` implies between two groups of columns."""
    return max(float(abs(W[second] @ loadings).max()) for loadings in W[first])


def _validate_link_loadings(fit: FittedFactors, graph: PairGraph, labels: pd.Index) -> None:
    """Raise ValueError if both sides of a link load on axes that its shared columns do not measure."""
    factor_count = _count_fitted_factors(fit)
    for link in graph.links:
        rank, unspanned = _find_unspanned_loadings(fit, link.shared_columns)
        sides = (link.smaller_side, link.larger_side)
        if rank < factor_count and all(_count_clear_factors(fit, unspanned, side) for side in sides):
            raise UnidentifiedRankError(
                f"Rank {fit.W.shape[1]} is not identified: {describe_link(link, labels)}, which measure only "
                f"{rank} of the factors beyond sampling error; fit each group by itself, or add shared "
                "columns that load on the other factors."
            )
        correlation = _compute_largest_correlation(unspanned, *sides)
        if correlation > _MAX_UNSPANNED_CORRELATION:
            raise UnidentifiedRankError(
                f"Rank {fit.W.shape[1]} is not identified: {describe_link(link, labels)}, and a factor that "
                f"these do not measure implies a correlation of {correlation:.2f} between the groups; use a "
                "lower rank."
            )


def _validate_flags(fit: FittedFactors, graph: PairGraph, labels: pd.Index) -> None:
    """Raise ValueError if the estimate relies on a column's covariance with items where it is constant.

    A factor that the flag measures hardly varies in the items' rows, so their loadings on it are arbitrary.
    """
    flags_by_communality = graph.flag_columns[np.argsort(fit.sigma[graph.flag_columns], kind="stable")]
    for flag in flags_by_communality[:_MAX_FLAG_COUNT]:
        items = graph.find_uninformed_columns(flag)
        flags = np.intersect1d(graph.flag_columns, graph.find_uninformed_columns(items[0]))
        shared_columns = np.setdiff1d(graph.columns, np.concatenate([flags, items]))
        _, unspanned = _find_unspanned_loadings(fit, shared_columns)
        norms = np.linalg.norm(unspanned, axis=1)
        correlations = fit.W[items] @ fit.Phi @ fit.W[flag]
        if (
            abs(correlations).max() > _MAX_FLAG_CORRELATION
            or norms[flag] * norms[items].max() > _MAX_UNSPANNED_CORRELATION
        ):
            raise UnidentifiedRankError(
                f"Rank {fit.W.shape[1]} is not identified: {describe_flags(flags, items, labels)}."
            )


def _validate_nonzero_rank(fit: FittedFactors, graph: PairGraph, labels: pd.Index) -> None:
    """Raise ValueError if a prior has kept more factors than the informed pairs identify."""
    _, reliabilities = _compute_principal_loadings(fit)
    rank = len(reliabilities)
    limit = compute_pair_limit(graph, labels, RankLimit(rank, ""), has_known_noise=True)
    if limit.rank < rank:
        raise UnidentifiedRankError(f"Rank {fit.W.shape[1]} is too high: {limit.reason}.")


def _find_significant_correlations(fit: FittedFactors) -> Bool[np.ndarray, "L L"]:
    """Return whether each factor correlation differs from zero by more than its sampling error."""
    signal_to_noise = ((fit.W / fit.sigma[:, None]) ** 2).sum(0)
    reliabilities = signal_to_noise / (1 + signal_to_noise)
    wald_statistics = fit.coverage.row_count * fit.Phi**2 * np.outer(reliabilities, reliabilities)
    return wald_statistics > chdtri(1, _SIGNIFICANCE_LEVEL)


def validate_identification(fit: FittedFactors, model: FactorSettings, variables: pd.Index | None) -> None:
    """Raise ValueError if the data do not determine the estimate, up to the symmetries of the model."""
    prior = model.prior
    graph = fit.coverage.pair_graph
    labels = pd.RangeIndex(len(fit.W)) if variables is None else variables
    if isinstance(prior, Pattern):
        graph = graph or PairGraph.create_complete(fit.coverage.columns)
        validate_pattern(prior, graph, labels, isotropic=model.isotropic)
        validate_pattern_signs(prior, graph, labels, _find_significant_correlations(fit))
        return
    # A user's prior that distinguishes the factors can link forms by itself, through zeros or locations.
    if graph is not None and (fit.symmetry.order or isinstance(prior, Orthogonal | Triangular)):
        if prior is not None:
            _validate_nonzero_rank(fit, graph, labels)
        _validate_flags(fit, graph, labels)
        _validate_link_loadings(fit, graph, labels)
    # The default anchors are the best that the data have.
    if isinstance(prior, Triangular) and prior.anchors is not None:
        _validate_anchors(fit, labels.get_indexer(pd.Index(list(prior.anchors))), labels)
