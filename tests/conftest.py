import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest

import steadfact as sf
from steadfact.data.simulate import shifting_profiles

# Commands that tests start must not write to the user's compilation cache.
_CACHE_DIRECTORY = TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _CACHE_DIRECTORY.name
SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """Real data and R's answers, which may not be redistributed."""
    if not SHARED.is_dir():
        stop_test = pytest.fail if os.environ.get("CI") else pytest.skip
        stop_test("../shared/data does not exist")
    return SHARED


@pytest.fixture(scope="session")
def holzinger(shared):
    return pd.read_csv(shared / "factor/holzinger_swineford.csv")


@pytest.fixture(scope="session")
def public_datasets(shared, holzinger):
    return {
        "holzinger": holzinger.filter(regex=r"^x\d$"),
        "bfi": pd.read_csv(shared / "factor/bfi.csv").filter(regex=r"^[ACENO]\d$"),
        "zebrafish": np.load(shared / "factor/zebrafish_calcium.npz")["X"],
    }


@pytest.fixture(scope="session")
def planted_loadings():
    return np.kron(np.eye(3), [[0.85], [0.8], [0.7]])


@pytest.fixture(scope="session")
def table(planted_loadings):
    """400 × 9 with three planted factors, in unequal units."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(400, 9)) * np.sqrt(1 - (planted_loadings**2).sum(1))
    rows = (rng.normal(size=(400, 3)) @ planted_loadings.T + noise) * np.arange(1, 10) + 5
    return pd.DataFrame(rows, columns=list("abcdefghi"))


@pytest.fixture(scope="session")
def tensor():
    return shifting_profiles()[0]


@pytest.fixture(scope="session")
def table_study(table):
    return sf.select_rank(sf.FactorAnalysis(), table, range(1, 5), folds=4, repeats=3)


@pytest.fixture(scope="session")
def tensor_study(tensor):
    return sf.select_rank(sf.Parafac2(non_negative=True), tensor, range(1, 4), folds=5, repeats=2)


@pytest.fixture(scope="session")
def table_posterior(table):
    return sf.sample(sf.FactorAnalysis(), table, 3)
