"""The ranks that the default study chooses on data with an accepted answer, over several seeds.

    python benchmarks/rank_real_data.py [--seeds N] [NAME ...]

It reads ../shared/data, and takes about 20 minutes on two cores.
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import steadfact as sf
from steadfact.data.simulate import shifting_profiles

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
LOADERS = {
    "holzinger": lambda: pd.read_csv(DATA_DIRECTORY / "factor/holzinger_swineford.csv"),
    "bfi": lambda: pd.read_csv(DATA_DIRECTORY / "factor/bfi.csv").dropna(),
    "reference": lambda: shifting_profiles()[0],
    "amino": lambda: np.load(DATA_DIRECTORY / "parafac2/amino_fluorescence.npz")["X"],
    "goldenrod": lambda: np.load(DATA_DIRECTORY / "parafac2/goldenrod_hplc_dad.npz")["X"][:, 280:450],
}
# The other studies leave `ranks` out. For these data a search also fits rank 5, which doubles the time.
RANKS = {"amino": range(1, 5)}


def count_choices(data, ranks, seeds):
    """Return, for each criterion and for the highest fitted rank, how many seeds gave each value."""
    model = sf.FactorAnalysis() if data.ndim == 2 else sf.Parafac2(non_negative=True)
    studies = (sf.select_rank(model, data, ranks, seed=seed, progress=False) for seed in seeds)
    choices = pd.DataFrame([study.choices | {"highest fitted": study.ranks[-1]} for study in studies])
    return {name: dict(Counter(values.tolist())) for name, values in choices.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=list(LOADERS))
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sf.FitWarning)
    for name in arguments.names or LOADERS:
        print(name, count_choices(LOADERS[name](), RANKS.get(name), range(arguments.seeds)), flush=True)


if __name__ == "__main__":
    main()
