"""Time `sf.read` against pandas on clean files, in alternation.

    python benchmarks/reading.py [--seed S]

It takes about two minutes.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from markdown_tables import print_header, print_row
from measure import time_call

import steadfact as sf

# The writer and pandas' reader of each suffix.
FORMATS = {
    "csv": (pd.DataFrame.to_csv, pd.read_csv),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "xlsx": (pd.DataFrame.to_excel, partial(pd.read_excel, engine="calamine")),
}
# The suffix, the shape, whether the values are ratings, and the number of timed calls.
CASES = [
    ("csv", (1500, 30), False, 41),
    ("csv", (30_000, 150), False, 41),
    ("csv", (30_000, 150), True, 41),
    ("csv", (150, 12_000), False, 7),
    ("parquet", (30_000, 150), False, 41),
    ("parquet", (30_000, 150), True, 41),
    ("xlsx", (3000, 150), False, 7),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(parser.parse_args().seed)
    print_header("file", "values", "steadfact, ms", "pandas, ms", "ratio")
    for suffix, shape, are_ratings, call_count in CASES:
        values = rng.integers(1, 6, shape) if are_ratings else rng.normal(size=shape).round(5)
        write_table, read_table = FORMATS[suffix]
        with TemporaryDirectory() as directory:
            path = Path(directory, f"x.{suffix}")
            write_table(pd.DataFrame(values).add_prefix("x"), path, index=False)
            pairs = [[time_call(read, path)[1] for read in (sf.read, read_table)] for _ in range(call_count)]
        own_seconds, peer_seconds = map(median, zip(*pairs, strict=True))
        label = f"{suffix}, {shape[0]} × {shape[1]}"
        kind = "ratings" if are_ratings else "five decimals"
        print_row(label, kind, 1000 * own_seconds, 1000 * peer_seconds, own_seconds / peer_seconds)


if __name__ == "__main__":
    main()
