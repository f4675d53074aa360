"""Random tables in random dialects read back, and random damage gives a result or a ValueError."""

import csv
import gzip
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfact import read
from tests.surveys import AGREEMENT, convert_to_words, simulate_metadata, simulate_ratings

COMMENTS = ["", "fine, thanks", "no; not at all", 'said "yes"', "two\nlines", "Orléans", "a|b"]
FRAGMENTS = [*'",;\t\n\r |.-#=*()0159e', "NA", "inf", "1e999", "None", "\0", "é", '""', "\n\n", "id", "Agree"]


def write_random_table(rng, directory):
    """Write a table in a random dialect. Return its path and its numbers."""

    def choose(*choices):
        return choices[rng.integers(len(choices))]

    shape = (choose(12, 40, 400), choose(2, 3, 9, 40))
    values = choose(
        rng.normal(0, 30, shape).round(choose(2, 4)), rng.integers(1, 6, shape), rng.lognormal(0, 9, shape)
    )
    numbers = pd.DataFrame(values, dtype=float).mask(rng.random(shape) < choose(0, 0.05))
    numbers = numbers.dropna(how="all").astype("Int64" if values.dtype.kind == "i" else float)
    delimiter = choose(*",,;\t| ")
    name_format = "v{}" if delimiter == " " else choose("v{}", "Größe {}", "x{} (mg, dry)")
    table = numbers.rename(columns=name_format.format)
    if delimiter != " " and choose(True, False):
        table.insert(choose(0, shape[1]), "comment", rng.choice(COMMENTS, len(table)))
    if delimiter != " " and choose(True, False, False):
        table["when"] = "2026-03-01 10:00:00"
    newline = choose("\n", "\r\n")
    text = table.to_csv(
        sep=delimiter,
        decimal=choose(".", ",") if delimiter in ";\t" else ".",
        index=delimiter != " " and choose(True, False),
        na_rep="NA" if delimiter == " " else choose("", "NA", "#N/A"),
        quoting=choose(csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        lineterminator=newline,
    )
    if choose(True, False, False):
        text = f"Results{newline * 2}{text}"
    content = text.encode(choose("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    path = directory / choose("x.csv", "x.dat", "x.txt.gz")
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path, numbers.to_numpy(float, na_value=np.nan)


def damage_text(rng, text):
    for _ in range(rng.integers(1, 3)):
        start = rng.integers(min(len(text), rng.choice([80, 10**6])) + 1)
        text = text[:start] + rng.choice(FRAGMENTS) + text[start + rng.choice([0, 0, 1, 1, 1, 9, 10**6]) :]
    return text


def create_sample_texts():
    ratings = simulate_ratings(row_count=15, item_count=4)
    return [
        simulate_metadata(row_count=15).join(ratings).to_csv(),
        convert_to_words(ratings, AGREEMENT).to_csv(sep="\t", index=False),
        (ratings / 4).assign(subject=list("abc") * 5, day=np.arange(15) // 3).to_csv(sep=";", decimal=","),
        ratings.corr().round(2).to_csv(),
        "Title\n\n" + (ratings / 8).to_string(),
    ]


ARGUMENTS = [
    {},
    {},
    {"header": False},
    {"header": True, "missing": 3},
    {"transpose": True},
    {"slices": "subject"},
    {"columns": "q*", "drop_rows": [0]},
]


@pytest.mark.parametrize("seed", range(4))
def test_random_dialect_gives_the_same_numbers(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        path, expected = write_random_table(rng, tmp_path)
        assert_allclose(read(path).data, expected, rtol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_text_gives_a_result_or_a_value_error(tmp_path, seed):
    rng = np.random.default_rng(seed)
    texts = create_sample_texts()
    descriptions = []
    for _ in range(75):
        (tmp_path / "x.csv").write_bytes(damage_text(rng, texts[rng.integers(len(texts))]).encode())
        with suppress(ValueError):
            descriptions.append(repr(read(tmp_path / "x.csv", **ARGUMENTS[rng.integers(len(ARGUMENTS))])))

    assert descriptions
    assert all(description.startswith("Read x.csv") for description in descriptions)
