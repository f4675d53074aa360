"""The ranks that the default settings choose on data whose rank is known."""

import numpy as np
import pandas as pd
import pytest

import steadfact as sf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::steadfact.FitWarning")]


def test_reference_tensor_has_rank_two(tensor):
    assert sf.select_rank(sf.Parafac2(non_negative=True), tensor, range(1, 5)).rank == 2


def test_holzinger_has_rank_three(holzinger):
    assert sf.select_rank(sf.FactorAnalysis(), holzinger).rank == 3


def test_bfi_has_rank_five_or_six(shared):
    complete_rows = pd.read_csv(shared / "factor/bfi.csv").dropna()

    assert sf.select_rank(sf.FactorAnalysis(), complete_rows).rank in (5, 6)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, 10))])
def test_amino_acids_have_rank_three(shared, seed):
    X = np.load(shared / "parafac2/amino_fluorescence.npz")["X"]

    assert sf.select_rank(sf.Parafac2(non_negative=True), X, range(1, 5), seed=seed).rank == 3


def test_goldenrod_peak_is_not_split_in_two(shared):
    X = np.load(shared / "parafac2/goldenrod_hplc_dad.npz")["X"][:, 280:450]

    study = sf.select_rank(sf.Parafac2(non_negative=True), X, range(1, 4))

    assert study.summary()["weakest"][3] > 0.95
    assert study.rank == 2


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        pytest.param(sf.FactorAnalysis(), (200, 9), id="fa"),
        pytest.param(sf.Parafac2(non_negative=True), (15, 10, 12), id="parafac2"),
    ],
)
@pytest.mark.parametrize("dataset_count", [3, pytest.param(20, marks=pytest.mark.exhaustive)])
def test_noise_has_no_rank(model, shape, dataset_count):
    chosen_ranks = []
    for seed in range(dataset_count):
        noise = np.random.default_rng(seed).normal(size=shape)
        chosen_ranks.append(sf.select_rank(model, noise, range(1, 4), seed=seed).rank)

    assert chosen_ranks.count(None) >= 0.95 * dataset_count
