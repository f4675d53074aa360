"""The highest rank that the data can identify."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import NDArray

from steadfact.data.labels import format_labels
from steadfact.factor.information import build_structure, find_indeterminacy
from steadfact.factor.informed_pairs import MIN_JOINT_ROW_COUNT, Link, PairGraph
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics, compute_statistics
from steadfact.numerics.threading import limit_blas_threads
from steadfact.protocol import RankLimit

# The information matrix is tested at the ranks where it has at most this many rows, which takes about 20 ms
# for each subset. Above them, only the links and the degrees of freedom limit the rank.
_MAX_PARAMETER_COUNT = 600


class Coverage(NamedTuple):
    """What the rows observe of the varying columns."""

    row_count: int  # non-empty rows
    columns: Int[np.ndarray, " D"]  # the indices of the varying columns
    observed_counts: Int[np.ndarray, " column"]  # for all columns
    pair_graph: PairGraph | None = None  # None if every pair is informed


def compute_coverage(data: RowSubset | SufficientStatistics) -> Coverage:
    """Count the observed cells, without computing the statistics of complete rows."""
    if isinstance(data, RowSubset) and not data.has_missing:
        row_count = len(data.row_indices)
        columns = np.flatnonzero(data.find_varying_columns())
        return Coverage(row_count, columns, np.full(data.Y.shape[1], row_count))
    statistics = compute_statistics(data)
    return Coverage(
        row_count=statistics.n,
        columns=np.flatnonzero(statistics.is_varying),
        observed_counts=np.rint(statistics.observed_fraction * statistics.n).astype(int),
        pair_graph=statistics.pair_graph,
    )


def format_columns(indices: NDArray[np.intp], labels: pd.Index | None) -> str:
    """Format the labels of columns, or their indices if the data have no labels."""
    return format_labels(indices if labels is None else labels[indices], max_count=10)


def _format_column(index: int, labels: pd.Index | None) -> str:
    return repr(int(index) if labels is None else labels.tolist()[index])


def describe_flags(flags: NDArray[np.intp], items: NDArray[np.intp], labels: pd.Index | None) -> str:
    """Return the cause and the remedy if the columns `flags` are constant where `items` are observed."""
    return (
        f"column(s) {format_columns(flags, labels)} never vary in the rows that observe "
        f"{format_columns(items, labels)}, so the covariances between the two are not identified; remove "
        "the former, for example with drop= when you read the data"
    )


def describe_link(link: Link, labels: pd.Index | None) -> str:
    """Return a clause that names the sides of `link` and its shared columns."""
    shared, smaller_side, larger_side = (format_columns(columns, labels) for columns in link)
    return f"columns {smaller_side} are linked to {larger_side} only through {shared}"


def _compute_link_limit(graph: PairGraph, labels: pd.Index | None) -> RankLimit:
    """Return the size of the smallest link. At a higher rank, one side can be reflected in the link's span.

    One rank above the limit, that reflection is the only indeterminacy, and no derivative can detect it.
    """
    link = graph.links[0]
    max_rank = len(link.shared_columns)
    for flags, items in permutations([link.smaller_side, link.larger_side]):
        if np.isin(flags, graph.flag_columns).all() and not np.isin(items, graph.flag_columns).all():
            return RankLimit(max_rank, describe_flags(flags, items, labels))
    if not max_rank:
        name = _format_column(max(link.smaller_side[0], link.larger_side[0]), labels)
        return RankLimit(
            0,
            f"the variables fall into groups that no row links (column {name} is cut off from the first), "
            f"or fewer than {MIN_JOINT_ROW_COUNT} do, so they share no factors; fit each group by itself",
        )
    return RankLimit(
        max_rank,
        f"{describe_link(link, labels)}, so their covariances are identified for at most {max_rank} "
        "factor(s); lower the rank, or fit each group by itself",
    )


@limit_blas_threads()
def compute_pair_limit(
    graph: PairGraph, labels: pd.Index | None, limit: RankLimit, *, has_known_noise: bool
) -> RankLimit:
    """Lower `limit` to the highest rank at which the informed pairs determine WWᵀ, for unrestricted W."""
    link_limit = _compute_link_limit(graph, labels)
    if link_limit.rank < limit.rank:
        limit = link_limit
    for rank in range(min(limit.rank, int(_MAX_PARAMETER_COUNT**0.5)), 0, -1):
        is_free = np.ones((len(graph.columns), rank), bool)
        structure = build_structure(graph, is_free, is_correlated=False, has_known_noise=has_known_noise)
        if structure.parameter_count > _MAX_PARAMETER_COUNT:
            continue
        indeterminacy = find_indeterminacy(structure)
        columns = graph.columns[indeterminacy.has_free_covariance | indeterminacy.has_free_communality]
        if not columns.size:
            break
        limit = RankLimit(
            rank - 1,
            f"too few pairs of columns vary together in the same rows to identify more than {rank - 1} "
            f"factor(s) for {format_columns(columns, labels)}; lower the rank, or remove such columns",
        )
    return limit


def _compute_degrees_of_freedom_limit(coverage: Coverage) -> RankLimit:
    """Return the largest L with (D − L)² ≥ D + L + 2P, for P uninformed pairs."""
    D = len(coverage.columns)
    pair_count = 0 if coverage.pair_graph is None else coverage.pair_graph.uninformed_pair_count
    max_rank = max(int((2 * D + 1 - np.sqrt(8 * (D + pair_count) + 1)) / 2), 0)
    pair_clause = f" and {pair_count} pair(s) that never vary together" if pair_count else ""
    return RankLimit(
        max_rank,
        f"with {D} varying variable(s){pair_clause}, maximum likelihood can identify at most {max_rank} "
        "factor(s) (more would leave negative degrees of freedom)",
    )


def _compute_count_limit(coverage: Coverage, labels: pd.Index | None, has_known_noise: bool) -> RankLimit:
    """Return the lowest of the limits that the variables, the rows and the sparsest column set."""
    if has_known_noise:
        D = len(coverage.columns)
        max_rank = max(D - 1, 0)
        variable_limit = RankLimit(max_rank, f"{D} varying variable(s) support at most {max_rank} factor(s)")
    else:
        variable_limit = _compute_degrees_of_freedom_limit(coverage)

    n = coverage.row_count
    max_rank = max(n - 2, 0)
    row_limit = RankLimit(max_rank, f"{n} row(s) support at most {max_rank} factor(s)")

    # The first of equal limits is reported. No column varies in a single row, so the cause is the row count.
    limits = [row_limit, variable_limit] if n < 2 else [variable_limit, row_limit]
    observed_counts = coverage.observed_counts[coverage.columns]
    min_count = int(observed_counts.min(initial=n))
    if min_count < n:
        name = _format_column(coverage.columns[observed_counts.argmin()], labels)
        max_rank = min_count - 2
        reason = (
            f"column {name} has only {min_count} values, which support at most {max_rank} factor(s); "
            "leave it out"
        )
        limits.append(RankLimit(max_rank, reason))
    return min(limits, key=lambda limit: limit.rank)


def compute_rank_limit(
    coverage: Coverage, labels: pd.Index | None, *, has_prior: bool, isotropic: bool, needs_links: bool
) -> RankLimit:
    """Return the highest rank that the counts of the observed cells and the informed pairs identify."""
    has_known_noise = has_prior or isotropic
    limit = _compute_count_limit(coverage, labels, has_known_noise)
    graph = coverage.pair_graph
    if graph is None:
        return limit
    # A column with too few values is also constant by chance, so its count is the better explanation.
    has_sparse_column = coverage.observed_counts.min() <= 2
    if not (graph.links[0].shared_columns.size or has_sparse_column):
        return _compute_link_limit(graph, labels)
    # Some priors set loadings or whole factors to zero, so their pairs are tested on the estimate.
    if not needs_links:
        return limit
    return compute_pair_limit(graph, labels, limit, has_known_noise=has_known_noise)
