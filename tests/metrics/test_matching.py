"""The factor match score."""

import numpy as np
import pandas as pd
import pytest
from tensorly.metrics import congruence_coefficient
from tlviz.factor_tools import factor_match_score as compute_tlviz_score

import steadfact as sf


@pytest.mark.parametrize("seed", range(30))
def test_score_matches_tensorly_and_tlviz(seed):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 7)
    row_counts = rng.integers(2, 30, size=rng.integers(1, 4))
    a = [rng.normal(size=(row_count, rank)) for row_count in row_counts]
    order = rng.permutation(rank)
    b = [(matrix + rng.uniform(0, 3) * rng.normal(size=matrix.shape))[:, order] for matrix in a]

    score = sf.factor_match_score(a, b)
    first_mode_score = sf.factor_match_score(a[0], b[0])

    assert score == pytest.approx(congruence_coefficient(a, b)[0], abs=1e-10)
    assert score == pytest.approx(
        compute_tlviz_score((None, a), (None, b), consider_weights=False), abs=1e-10
    )
    assert first_mode_score == pytest.approx(congruence_coefficient(a[0], b[0])[0], abs=1e-10)


def test_zero_component_scores_zero():
    loadings = np.array([[1.0, 0], [2, 0]])

    assert sf.factor_match_score(loadings, loadings) == pytest.approx(0.5)


def test_score_is_invariant_to_extreme_column_scales():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 2))

    score = sf.factor_match_score(a * [1e-200, 1e130], b)

    assert score == pytest.approx(congruence_coefficient(a, b)[0])


def test_labeled_rows_are_matched_by_label():
    loadings = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 2)), index=list("abcde"))

    assert sf.factor_match_score(loadings, loadings[::-1]) == pytest.approx(1)
    with pytest.raises(ValueError, match=r"only the first has \['e'\]"):
        sf.factor_match_score(loadings, loadings.rename(index={"e": "z"}))


@pytest.mark.parametrize(("other_shape", "message"), [((4, 3), "same rank"), ((5, 2), "4 and 5 rows")])
def test_unequal_shapes_raise(other_shape, message):
    with pytest.raises(ValueError, match=message):
        sf.factor_match_score(np.ones((4, 2)), np.ones(other_shape))
