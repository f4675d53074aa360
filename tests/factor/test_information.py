"""The test of local identification and the pair graph, against dense formulas."""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import steadfact as sf
from steadfact.factor.information import build_structure, find_indeterminacy
from steadfact.factor.sufficient_statistics import RowSubset, compute_statistics
from tests.oracles import mask_random_cells

ROWS_PER_FORM = 60


def compute_graph(Y):
    return compute_statistics(RowSubset.from_matrix(Y)).pair_graph


def simulate_forms(rng, is_in_form):
    is_observed = np.repeat(is_in_form, ROWS_PER_FORM, axis=0)
    return np.where(is_observed, rng.normal(size=is_observed.shape), np.nan)


def count_null_directions(rng, is_free, is_correlated, is_informed):
    """Return the nullity of the Jacobian of the informed entries of WΦWᵀ + Ψ, by complex steps."""
    D, L = is_free.shape
    pairs = np.triu_indices(L if is_correlated else 1, 1)
    sections = np.cumsum([is_free.sum(), len(pairs[0])])

    def compute_covariances(parameters):
        loadings, correlations, noise_variances = np.split(parameters, sections)
        W = np.zeros((D, L), complex)
        W[is_free] = loadings
        Phi = np.eye(L, dtype=complex)
        Phi[pairs] = Phi[pairs[::-1]] = correlations
        return (W @ Phi @ W.T + np.diag(noise_variances))[is_informed]

    point = rng.normal(size=sections[-1] + D)
    jacobian = [compute_covariances(point + 1e-30j * step).imag * 1e30 for step in np.eye(len(point))]
    return len(point) - np.linalg.matrix_rank(jacobian, tol=1e-9)


def draw_design(rng, column_count):
    """Return incomplete rows from four random forms, and their informed pairs."""
    while True:
        is_in_form = rng.random((4, column_count)) < 0.6
        is_informed = is_in_form.T @ is_in_form
        if is_informed.diagonal().all() and not is_informed.all():
            return simulate_forms(rng, is_in_form), is_informed


def test_random_patterns_agree_with_dense_jacobian():
    rng = np.random.default_rng(0)
    outcomes = []
    for index in range(200):
        Y, is_informed = draw_design(rng, 14)
        is_free = rng.random((14, 3)) < rng.uniform(0.25, 0.8)
        is_correlated = index % 2 == 0
        expected = count_null_directions(rng, is_free, is_correlated, is_informed) > 0

        structure = build_structure(
            compute_graph(Y), is_free, is_correlated=is_correlated, has_known_noise=False
        )
        actual = find_indeterminacy(structure)

        assert (actual.has_free_loadings | actual.has_free_correlation).any() == expected
        outcomes.append(expected)
    assert 0.1 < np.mean(outcomes) < 0.9


def compute_connectivity(is_informed):
    columns = range(len(is_informed))
    for size in columns:
        for cut in combinations(columns, size):
            others = np.setdiff1d(columns, cut)
            if connected_components(is_informed[np.ix_(others, others)])[0] > 1:
                return size
    raise AssertionError


def test_rank_limit_of_random_designs_agrees_with_exhaustive_search():
    rng = np.random.default_rng(1)
    for _ in range(30):
        Y, is_informed = draw_design(rng, 9)
        expected = compute_connectivity(is_informed)
        while expected:
            nullity = count_null_directions(rng, np.ones((9, expected), bool), False, is_informed)
            if nullity == expected * (expected - 1) // 2:
                break
            expected -= 1

        assert sf.FactorAnalysis().rank_limit(Y).rank == expected


def test_ring_of_forms_is_limited_by_information_matrix():
    """Every cut has four columns, but at rank 4 the eight links have eight angles and six constraints."""
    is_in_form = (np.arange(64) - 8 * np.arange(8)[:, None]) % 64 < 10

    limit = sf.FactorAnalysis().rank_limit(simulate_forms(np.random.default_rng(0), is_in_form))

    assert limit.rank == 3
    assert "too few pairs" in limit.reason


def test_pair_graph_matches_pairwise_definition():
    rng = np.random.default_rng(2)
    values = (rng.random((400, 12)) < np.geomspace(0.003, 0.1, 12)) + 1e6
    is_observed = np.repeat(rng.random((5, 12)) < 0.6, 80, axis=0)
    Y = np.where(is_observed, values, np.nan)
    Y = Y[:, np.nansum(Y - 1e6, axis=0) > 0]
    expected = np.ones((Y.shape[1], Y.shape[1]), bool)
    for pair in combinations(range(Y.shape[1]), 2):
        rows = Y[np.isfinite(Y[:, pair]).all(1)][:, pair]
        expected[pair] = expected[pair[::-1]] = len(rows) > 0 and np.ptp(rows, axis=0).all()

    graph = compute_graph(Y)

    assert graph.flag_columns.size
    assert np.array_equal(graph.select_pairs(np.arange(Y.shape[1])), expected)


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_link_is_found_among_thousands_of_columns(missing_fraction):
    is_in_form = np.array([np.arange(3000) < 1504, np.arange(3000) >= 1500])
    Y = mask_random_cells(simulate_forms(np.random.default_rng(0), is_in_form), missing_fraction)

    tracemalloc.start()
    limit = sf.FactorAnalysis().rank_limit(Y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert limit.rank == 4
    assert "only through [1500, 1501, 1502, 1503]" in limit.reason
    assert peak_bytes < 150e6


@pytest.mark.parametrize(("shape", "missing_fraction"), [((60, 3000), 0.5), ((3000, 600), 0.99)])
def test_random_missing_cells_do_not_lower_rank_limit(shape, missing_fraction):
    Y = mask_random_cells(np.random.default_rng(1).normal(size=shape), missing_fraction)
    assert sf.FactorAnalysis().rank_limit(Y).rank == np.isfinite(Y).sum(0).min() - 2
