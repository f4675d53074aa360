"""The options --groups and --rows, and the subject identifiers of files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dependent_rows import Scenario, simulate_rows

import steadfact as sf


@pytest.fixture
def visits(run_command):
    """Write visits.csv in the directory of `run_command`, and return its rows and subjects."""
    Y, subjects = simulate_rows(np.random.default_rng(0), Scenario("", 0.7, 0.7, (10,), 400))
    table = pd.DataFrame(Y).add_prefix("x")
    table.assign(subject=subjects, site=subjects % 3).to_csv("visits.csv", index=False)
    table.assign(ward=subjects).to_csv("wards.csv", index=False)
    Path("groups.toml").write_text('[study]\ngroups = "ward"')
    Path("independent.toml").write_text('[study]\nrows = "independent"')
    return Y, subjects


@pytest.mark.parametrize(
    ("arguments", "is_grouped"),
    [
        ("visits.csv", True),
        ("wards.csv --groups ward", True),
        ("wards.csv --config groups.toml", True),
        ("wards.csv --config independent.toml --groups ward", True),
        ("visits.csv --rows independent", False),
        ("visits.csv --config independent.toml", False),
        ("wards.csv --config groups.toml --rows independent", False),
    ],
)
def test_fit_allows_for_groups(run_command, visits, arguments, is_grouped):
    Y, subjects = visits
    expected = sf.FactorAnalysis().fit(Y, 3, groups=subjects if is_grouped else None).statistics

    result = run_command(f"fit {arguments} --rank 3 --json")

    assert (expected.design_effect > 3) == is_grouped
    assert json.loads(result.stdout)["statistics"]["chi_square"] == pytest.approx(expected.chi_square)


@pytest.mark.usefixtures("visits")
@pytest.mark.filterwarnings("ignore::steadfact.FitWarning")
def test_select_and_sample_state_their_groups(run_command):
    select_command = "select visits.csv --ranks 3 --repeats 1"

    assert "40 groups by 'subject' kept whole" in run_command(select_command).stdout
    assert "groups" not in run_command(f"{select_command} --rows independent").stdout
    assert "within 40 groups" in run_command("sample wards.csv --rank 3 --groups ward --draws 20").stdout


@pytest.mark.usefixtures("visits")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit wards.csv --rank 3 --groups ward --rows independent", "--groups or --rows independent"),
        ("select wards.csv --blocks 5 --rows independent", "--rows independent conflicts"),
        ("fit wards.csv --rank 3 --groups ward --n 400", "--groups needs the raw rows"),
    ],
)
def test_conflicting_options_are_rejected(run_command, command, message):
    result = run_command(command)

    assert result.exit_code == 1
    assert message in result.stderr
