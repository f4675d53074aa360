"""The translation of Python arguments to flags."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadfact as sf
from steadfact.cli.messages import translate_message

pytestmark = pytest.mark.filterwarnings("default::steadfact.FitWarning")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Increase max_iter=.", "Increase --max-iter."),
        ("No such column (covariates=): none.", "No such column (--covariate): none."),
        ("Pass header=True, or header=False.", "Pass --header, or --no-header."),
        ("Use non_negative=True.", "Use --non-negative."),
        ("Pass missing=-99 or missing=99.", "Pass --missing=-99 or --missing 99."),
        ("Pass missing='<0.1' or missing='-'.", "Pass --missing '<0.1' or --missing=-."),
        ("Pass decimal='.' or decimal=',' here.", "Pass --decimal . or --decimal , here."),
        ("Use sheet='*'.", "Use --sheet '*'."),
        ("Pass drop='a n= b'.", "Pass --drop 'a n= b'."),
        ("The files' order: use rows='independent'.", "The files' order: use --rows independent."),
        ("Use tol=1e-08.", "Use --tol 1e-08."),
        ("Add one, such as CLR(pseudocount=0.5).", "Add one, such as clr:0.5."),
        ("Use a step such as sf.preprocess.CLR(0.5).", "Use a step such as clr:0.5."),
        ("Use fit_covariance with n=.", "Use steadfact fit with --n."),
    ],
)
def test_argument_becomes_flag(message, expected):
    assert translate_message(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        pytest.param("Column 'wave n=5 ' repeats.", id="quoted label"),
        pytest.param("""Column "it's index= " repeats.""", id="label with apostrophe"),
        pytest.param("Column 'CLR(0.5)' repeats.", id="label like a call"),
        pytest.param("n=40.csv is empty.", id="file name"),
        pytest.param("Use Parafac2(starts=2, tol=0).", id="Python call"),
        pytest.param("Pass init= or splitter=.", id="no flag"),
        pytest.param("Use non_negative='A' or non_negative=False.", id="value without flag"),
        pytest.param("Every start failed at rank=3.", id="rank of a study"),
    ],
)
def test_other_text_is_unchanged(message):
    assert translate_message(message) == message


def test_note_of_dataset_names_flag(run_command):
    np.save("wide.npy", np.ones((2, 3)))
    assert "pass --transpose." in run_command("read wide.npy").stdout


def test_note_of_posterior_names_flag(run_command, table):
    table.rolling(5, min_periods=1).mean().to_csv("smoothed.csv", index=False)
    assert "--rows independent" in run_command("sample smoothed.csv --rank 3 --draws 20").stdout


def test_error_for_zero_counts_names_clr_syntax(run_command):
    pd.DataFrame(np.random.default_rng(0).poisson(2, (30, 6))).add_prefix("taxon").to_csv("counts.csv")
    assert "clr:0.5" in run_command("fit counts.csv --rank 1 --preprocess clr").stderr


def test_library_strings_name_no_flag():
    package = Path(sf.__file__).parent
    # These modules hold CSS, or the help texts of the options.
    excluded = [package / "cli", package / "report", package / "plots", package / "data/read_options.py"]
    for path in package.rglob("*.py"):
        if any(path.is_relative_to(prefix) for prefix in excluded):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                assert not re.search(r"[ (]--[a-z]", node.value), f"{path}:{node.lineno}"
