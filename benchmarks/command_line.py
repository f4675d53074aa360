"""The part "commands" of everything.py: time and memory of whole processes."""

import os
import statistics
import subprocess
import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from factor_analysis import SURVEY_SIZE
from features import TABLE_SIZES, make_table, make_tensor
from markdown_tables import print_header, print_row
from measure import (
    ResourceUsage,
)

# A command that takes this long is run once, and a faster one `COMMAND_RUN_COUNT` times.
SLOW_COMMAND_SECONDS = 6
COMMAND_RUN_COUNT = 5

SKLEARN_SCRIPT = """
import pandas as pd
from sklearn.decomposition import FactorAnalysis
Y = pd.read_csv("data.csv")
print(pd.DataFrame(FactorAnalysis({rank}, rotation="varimax").fit(Y).components_.T, Y.columns))
"""
MATCOUPLY_SCRIPT = """
import numpy as np
from matcouply.decomposition import parafac2_aoadmm
X = list(np.load("data.npy"))
print([parafac2_aoadmm(X, {rank}, non_negative=True, tol=1e-6, random_state=start) for start in range(5)])
"""
# A subprocess's peak memory starts at its parent's, so this small process is the parent of each command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
process = subprocess.run(sys.argv[1:], capture_output=True)
# Status 3 is a posterior that has not converged.
assert process.returncode in (0, 3), process.stderr
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def measure_process(python_arguments, cache_directory=None):
    """Run Python with these arguments. By default, its compilation cache is empty."""
    with TemporaryDirectory() as empty_directory:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        environment["XDG_CACHE_HOME"] = cache_directory or empty_directory
        command = [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, *python_arguments]
        seconds, peak_megabytes = subprocess.check_output(command, env=environment).split()
    return ResourceUsage(seconds=float(seconds), peak_megabytes=float(peak_megabytes))


def write_input_file(data):
    if data.ndim == 3:
        np.save("data.npy", data)
    else:
        pd.DataFrame(data).add_prefix("x").round(5).to_csv("data.csv", index=False)


def measure_command(command, peer_script, cache_directory):
    """Return the medians of the cold seconds, the warm seconds, the peak MB and the peer's seconds."""
    arguments = ["-m", "steadfact", *command.split()]
    # This run also fills the cache.
    is_slow = measure_process(arguments, cache_directory).seconds >= SLOW_COMMAND_SECONDS
    cold_runs = []
    warm_runs = []
    peer_runs = []
    # The runs are interleaved, so that a change in the machine's load affects all three equally.
    for _ in range(1 if is_slow else COMMAND_RUN_COUNT):
        cold_runs.append(measure_process(arguments))
        warm_runs.append(measure_process(arguments, cache_directory))
        if peer_script:
            peer_runs.append(measure_process(["-c", peer_script]))
    return [
        statistics.median(run.seconds for run in cold_runs),
        statistics.median(run.seconds for run in warm_runs),
        statistics.median(run.peak_megabytes for run in cold_runs),
        statistics.median(run.seconds for run in peer_runs) if peer_runs else "",
    ]


def benchmark_commands(seed, name_filter):
    print_header("command", "input", "empty cache, s", "warm cache, s", "peak MB", "peer's script, s")
    survey = make_table(SURVEY_SIZE, seed)
    # The command, its input and the peer's script. "{rank}" stands for the input's rank.
    commands = [
        ("--help", None, ""),
        ("fit data.csv --rank {rank}", survey, SKLEARN_SCRIPT),
        ("fit data.csv --rank {rank}", make_table(TABLE_SIZES["large"], seed), SKLEARN_SCRIPT),
        ("fit data.npy --rank {rank} --non-negative", make_tensor("small", seed), MATCOUPLY_SCRIPT),
        ("select data.csv", survey, ""),
        ("select data.csv --report x.html --out x.nc", survey, ""),
        ("sample data.csv --rank {rank}", survey, ""),
    ]
    for command, command_input, peer_script in commands:
        if name_filter not in command:
            continue
        with TemporaryDirectory() as directory, chdir(directory):
            label = ""
            if command_input is not None:
                write_input_file(command_input.data)
                label = command_input.label
                command = command.format(rank=command_input.rank)
                peer_script = peer_script.format(rank=command_input.rank)
            print_row(f"`{command}`", label, *measure_command(command, peer_script, directory))
