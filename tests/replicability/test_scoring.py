"""The scores of pairs of subsets, against TensorLy and SciPy."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.linalg import subspace_angles
from tensorly.metrics import congruence_coefficient

import steadfact as sf
from tests.third_model import PCA


def extract_parafac2_factors(study, rank, subset_index, slice_indices):
    """Return C, and the stacked Bᵢ diag(aᵢ) of the slices `slice_indices`."""
    fit = study.subset_fit(rank, subset_index)
    local_indices = np.searchsorted(study.subsets[subset_index], slice_indices)
    return [fit.C, np.vstack([fit.B[index] * fit.A[index] for index in local_indices])]


def select_component(factors, component):
    return [factor[:, [component]] for factor in factors]


def test_pairs_are_formed_within_repeats(table_study):
    pairs = [(a + 4 * repeat, b + 4 * repeat) for repeat in range(3) for a, b in combinations(range(4), 2)]

    assert_array_equal(table_study.scores[["subset_a", "subset_b"]], pairs * len(table_study.ranks))


def test_parafac2_scores_match_tensorly_on_common_slices(tensor_study):
    for pair in tensor_study.scores.itertuples():
        common_slices = np.intersect1d(
            tensor_study.subsets[pair.subset_a], tensor_study.subsets[pair.subset_b]
        )
        first = extract_parafac2_factors(tensor_study, pair.rank, pair.subset_a, common_slices)
        second = extract_parafac2_factors(tensor_study, pair.rank, pair.subset_b, common_slices)

        expected_fms, permutation = congruence_coefficient(first, second)
        component_scores = [
            congruence_coefficient(select_component(first, a), select_component(second, b))[0]
            for a, b in enumerate(permutation)
        ]
        expected_fms_c, _ = congruence_coefficient(first[0], second[0])

        assert pair.fms == pytest.approx(expected_fms, abs=1e-10)
        assert pair.weakest == pytest.approx(min(component_scores), abs=1e-10)
        assert pair.fms_c == pytest.approx(expected_fms_c, abs=1e-10)
        if pair.rank <= 2:
            assert pair.span_c == pytest.approx(np.cos(subspace_angles(first[0], second[0]).max()), abs=1e-9)


@pytest.mark.filterwarnings("ignore:The highest rank tried")
@pytest.mark.parametrize(("mode", "score_name"), [("A", "fms_b"), ("B", "fms_a")])
def test_split_halves_compare_every_shared_mode(tensor, mode, score_name):
    study = sf.select_rank(sf.Parafac2(non_negative=True), tensor, [2], folds=2, repeats=1, mode=mode)

    fits = [study.subset_fit(2, subset_index) for subset_index in range(2)]
    first, second = (
        [fit.C, np.einsum("ijr,ir->jr", np.stack(fit.B), fit.A) if mode == "A" else fit.A] for fit in fits
    )
    _, permutation = congruence_coefficient(first, second)
    congruences = [
        congruence_coefficient(first_factor[:, [a]], second_factor[:, [b]])[0]
        for first_factor, second_factor in zip(first, second, strict=True)
        for a, b in enumerate(permutation)
    ]

    assert study.scores[score_name][0] == pytest.approx(congruence_coefficient(first[1], second[1])[0])
    assert study.summary()["split_half"][2] == pytest.approx(min(congruences))
    assert study.choices["split_half"] == (2 if min(congruences) >= 0.95 else None)
    assert "at least 0.95 in every shared mode" in str(study)


def test_span_is_cosine_of_largest_principal_angle(table_study):
    for pair in table_study.scores.iloc[::7].itertuples():
        first = table_study.subset_fit(pair.rank, pair.subset_a)
        second = table_study.subset_fit(pair.rank, pair.subset_b)

        max_angle = subspace_angles(first.standardized_loadings, second.standardized_loadings).max()

        assert pair.span == pytest.approx(np.cos(max_angle), abs=1e-9)


def test_scores_are_invariant_to_column_scales(table, table_study):
    study = sf.select_rank(
        sf.FactorAnalysis(), table * np.logspace(-6, 6, 9), range(1, 5), folds=4, repeats=3
    )

    pd.testing.assert_frame_equal(study.scores, table_study.scores, rtol=0, atol=1e-6)


def test_near_copies_of_component_do_not_increase_rank(tensor):
    rng = np.random.default_rng(0)
    X = np.einsum("i,j,k->ijk", *(rng.uniform(0.2, 1, size) for size in tensor.shape))
    X += 1e-5 * rng.normal(size=X.shape)

    study = sf.select_rank(sf.Parafac2(non_negative=True), X, range(1, 4), repeats=2)

    assert study.summary()["weakest"].min() > 0.9
    assert study.rank == 1


def test_component_table_identifies_replicating_components(tensor_study):
    # The second and third singular values are equal, so those two components are not identified.
    rows = np.linalg.qr(np.random.default_rng(1).normal(size=(400, 4))).Q * [9, 3, 3, 1]

    study = sf.select_rank(PCA(), rows, [4], repeats=5)

    assert tensor_study.components()["replicates"].tolist() == [True, True]
    assert study.components(4)["replicates"].tolist() == [True, False, False, True]
    assert np.allclose(study.component_scores(4).min(axis=1), study.scores["weakest"])
    with pytest.raises(ValueError, match="No rank was chosen"):
        study.components()
