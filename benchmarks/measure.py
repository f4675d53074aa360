"""Timing, memory and compilation measurements that the benchmarks share."""

import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

# Linux reports memory in units of 1024 bytes, and the tables use decimal megabytes.
BYTES_PER_KIBIBYTE = 1024
BYTES_PER_MEGABYTE = 1e6
# A call that takes longer than this is timed once. A shorter one is repeated for about `TIMING_SECONDS`.
SINGLE_CALL_SECONDS = 1
TIMING_SECONDS = 2
MIN_CALL_COUNT = 3
MAX_CALL_COUNT = 15


class ResourceUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def time_call(function, *arguments, **keywords):
    """Return the result of one call, and its duration in seconds."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start


def time_repeated_calls(function, call_count=3):
    """Return the result of the last call, and the median duration in seconds."""
    results, seconds = zip(*(time_call(function) for _ in range(call_count)), strict=True)
    return results[-1], statistics.median(seconds)


def time_adaptively(function):
    """Return the last result and the median seconds, over more calls if they are short."""
    result, seconds = time_call(function)
    if seconds > SINGLE_CALL_SECONDS:
        return result, seconds
    call_count = min(max(int(TIMING_SECONDS / seconds), MIN_CALL_COUNT), MAX_CALL_COUNT)
    return time_repeated_calls(function, call_count)


def run_in_subprocess(function, *arguments):
    """Call `function` in a new process, which has compiled nothing and has its own peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _read_status_megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    line = next(line for line in lines if line.startswith(field))
    return int(line.split()[1]) * BYTES_PER_KIBIBYTE / BYTES_PER_MEGABYTE


def read_resident_megabytes():
    """Return this process's current resident memory. Needs Linux."""
    return _read_status_megabytes("VmRSS")


def read_peak_megabytes():
    """Return this process's peak resident memory. Needs Linux."""
    return _read_status_megabytes("VmHWM")


@contextmanager
def record_compilations():
    """Yield a list that collects the name of each function that JAX compiles or loads from its disk cache."""
    from jax import monitoring

    function_names = []

    def record_event(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            function_names.append(details.get("fun_name"))

    monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield function_names
    finally:
        monitoring.unregister_event_duration_listener(record_event)


def describe_machine(*libraries):
    """Describe the versions of Python and of `libraries`, and the number of cores."""
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    return f"Python {platform.python_version()}, {versions}; {os.cpu_count()} cores"
