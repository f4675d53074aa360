"""How often each criterion finds a planted rank, by kind of data.

    python benchmarks/rank_accuracy.py [--half unseen|design] [--noise-sets N] [--cache DIRECTORY]

All criteria are evaluated on the same default study, with `ranks` left out. It takes about 45 minutes on two
cores. With --cache, each study's scores are kept: an interrupted run resumes, and a changed rule is evaluated
in seconds. Tune the rule only on the design half.
"""

import argparse
import os
import pickle
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import planted
from measure import describe_machine

import steadfact as sf
from steadfact.data.atomic_write import write_atomically
from steadfact.replicability.selection_rule import RULES, RankSelector

CRITERIA = ["default", "published", "parallel", "bic", "held_out", "core_consistency"]
# Restarting the workers frees their compiled code. Heuristic.
MAX_TASKS_PER_PROCESS = 100


def get_cache_path(cache_directory, key):
    family, arguments = key
    return cache_directory / f"{family} {' '.join(map(str, arguments))}.pickle"


def run_study(key, cache_path):
    """Run the default study of one data set, and save what the rules and the other criteria need."""
    warnings.simplefilter("ignore", sf.FitWarning)
    dataset = planted.make_dataset(key)
    study = sf.select_rank(dataset.model, dataset.data, progress=False, **dataset.options)
    record = {
        "model": type(dataset.model).__name__,
        "kind": dataset.kind,
        "rank": dataset.rank,
        "choices": study.choices,
        "tables": (study.scores, study.runs, study.design),
    }
    with write_atomically(cache_path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(record))


def run_missing_studies(keys, cache_directory):
    paths = {key: get_cache_path(cache_directory, key) for key in keys}
    missing_paths = {key: path for key, path in paths.items() if not path.exists()}
    context = get_context("spawn")
    with ProcessPoolExecutor(
        os.process_cpu_count(), context, max_tasks_per_child=MAX_TASKS_PER_PROCESS
    ) as pool:
        list(pool.map(run_study, missing_paths, missing_paths.values()))


def evaluate_rules(cache_path):
    """Return a row with the true rank and each criterion's choice, where 0 means no rank."""
    record = pickle.loads(cache_path.read_bytes())
    selector = RankSelector(*record.pop("tables"))
    choices = record.pop("choices") | {rule: selector.choose_rank(rule) for rule in RULES}
    row = {"set": cache_path.stem, **record, "close": bool(selector.find_alternative_ranks("default"))}
    return row | {name: rank or 0 for name, rank in choices.items()}


def print_results(results):
    choices = results.reindex(columns=CRITERIA)
    is_correct = choices.eq(results["rank"], axis=0).where(choices.notna()).assign(sets=1).astype(float)
    is_planted = (results["kind"] != "noise").rename("planted")
    for group_keys in [results["model"], results["kind"]], [is_planted, results["model"]]:
        correct_counts = is_correct.groupby(group_keys).sum(min_count=1)
        print(correct_counts.to_string(float_format="{:.0f}".format), "\n")
    is_error = results["default"] != results["rank"]
    print(results[is_error].drop(columns=["model", "kind"]).to_string(index=False))
    close_count = results["close"][~is_error & is_planted].sum()
    print(f"\nCalled close: {close_count} of the planted sets that were right.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--half", choices=["unseen", "design"], default="unseen")
    parser.add_argument("--noise-sets", type=int, default=500)
    parser.add_argument("--cache", type=Path, help="a directory that only this script writes to")
    arguments = parser.parse_args()
    print(describe_machine("jax", "numpy"))
    keys = planted.list_dataset_keys(arguments.half, arguments.noise_sets)
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = arguments.cache or Path(temporary_directory)
        cache_directory.mkdir(exist_ok=True)
        run_missing_studies(keys, cache_directory)
        print_results(pd.DataFrame([evaluate_rules(get_cache_path(cache_directory, key)) for key in keys]))


if __name__ == "__main__":
    main()
