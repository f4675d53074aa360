"""Time every feature, through Python and the command line, and print the tables of docs/benchmarks.md.

    python benchmarks/everything.py [--seed S] [--only TEXT] [python] [commands] [limits] [growth]

Each row has a new process with no compilation cache. All parts take about 20 minutes. Needs Linux.
"""

import argparse
import os
import time
import warnings
from contextlib import chdir
from tempfile import TemporaryDirectory

from command_line import benchmark_commands
from features import FEATURES
from markdown_tables import format_cell, print_header, print_row
from measure import (
    describe_machine,
    read_peak_megabytes,
    record_compilations,
    run_in_subprocess,
    time_adaptively,
    time_call,
)
from scaling import benchmark_growth, benchmark_lower_bounds
from threadpoolctl import threadpool_limits

# A peer that takes longer than this on one BLAS thread is not timed again with the default threads.
SLOW_PEER_SECONDS = 10


def time_peer(function):
    """Return the result, and the seconds on one BLAS thread or on the default number, whichever is less."""
    with threadpool_limits(1):
        result, single_thread_seconds = time_adaptively(function)
    if single_thread_seconds > SLOW_PEER_SECONDS:
        return result, single_thread_seconds
    _, default_seconds = time_adaptively(function)
    return result, min(single_thread_seconds, default_seconds)


def measure_feature(name, size_name, seed):
    """Return the cells of one row. The compiled calls have another seed than the first call."""
    warnings.simplefilter("ignore")
    prepare_workload = FEATURES[name, size_name]
    with TemporaryDirectory() as directory, chdir(directory):
        _, first_seconds = time_call(prepare_workload(seed).run)
        peak_megabytes = read_peak_megabytes()
        workload = prepare_workload(seed + 1)
        with record_compilations() as compilations:
            workload.run()
        cpu_start = time.process_time()
        (result, seconds), wall_seconds = time_call(time_adaptively, workload.run)
        utilization = (time.process_time() - cpu_start) / wall_seconds / os.cpu_count()
        cells = [
            name,
            workload.label,
            first_seconds,
            seconds,
            len(compilations),
            f"{utilization:.0%}",
            peak_megabytes,
        ]
        if workload.run_peer is None:
            return [*cells, "", "", ""]
        peer_result, peer_seconds = time_peer(workload.run_peer)
        peer_seconds *= workload.peer_call_count
        remark = workload.compare_results(result, peer_result) if workload.compare_results else ""
        return [*cells, f"{workload.peer_name} {format_cell(peer_seconds)}", peer_seconds / seconds, remark]


def benchmark_features(seed, name_filter):
    print_header(
        "feature",
        "input",
        "first, s",
        "compiled, s",
        "compiles",
        "cores busy",
        "peak MB",
        "peer, s",
        "speed-up",
        "quality",
    )
    for name, size_name in FEATURES:
        if name_filter in f"{name} {size_name}":
            print_row(*run_in_subprocess(measure_feature, name, size_name, seed))


PARTS = {
    "python": benchmark_features,
    "commands": benchmark_commands,
    "limits": benchmark_lower_bounds,
    "growth": benchmark_growth,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {list(PARTS)}")
    parser.add_argument("--seed", type=int, default=80)
    parser.add_argument("--only", default="", help="Run only the rows whose names contain this text.")
    arguments = parser.parse_args()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    print(describe_machine("jax", "numpy", "pandas", "scikit-learn", "tensorly", "matcouply"))
    for name in arguments.parts:
        PARTS[name](arguments.seed, arguments.only)


if __name__ == "__main__":
    main()
