"""Terminal escape codes in labels and file names are printed as text."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import steadfact as sf
from steadfact.cli.messages import print_error
from tests.plots.browser import require_chromium

pytestmark = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")
# Clear the screen, set the title, the one-byte form of ESC [, backspace, and right-to-left override.
LABELS = ["a\x1b[2J", "b\x1b]0;title\x07", "c\x9b31m", "d\x08", "e\u202e", *"fghi"]


def find_unprintable_characters(text):
    return {character for character in text if not character.isprintable()} - {"\n"}


@pytest.fixture
def labeled_table(table):
    row_labels = pd.Index([f"row\x1b[1m{index}" for index in range(400)], name="id\x1b[5m")
    return table.set_axis(LABELS, axis=1).set_axis(row_labels)


@pytest.mark.parametrize(
    "command",
    [
        "read x.csv",
        "fit x.csv --rank 3",
        "sample x.csv --rank 3 --draws 20",
        "fit slices --rank 1",
    ],
)
def test_command_prints_no_control_character(run_command, labeled_table, command):
    labeled_table.to_csv("x.csv")
    Path("slices").mkdir()
    for index in range(3):
        labeled_table[index::3].to_csv(f"slices/{index}.csv")

    result = run_command(command)

    assert r"a\x1b[2J" in result.stdout
    assert find_unprintable_characters(result.stdout + result.stderr) == set()


def test_translated_error_has_no_control_character(capsys):
    print_error(ValueError(f"Pass drop={LABELS[0]!r}."))
    assert capsys.readouterr().err == "Error: Pass --drop 'a\\x1b[2J'.\n"


def test_printed_fit_is_escaped_and_aligned_and_keeps_its_labels(labeled_table):
    fit = sf.FactorAnalysis().fit(labeled_table, 3)
    dataset = sf.Dataset(labeled_table, labeled_table.iloc[:, :0], name="x\x1b[2J.csv")

    assert find_unprintable_characters(f"{fit}{dataset}") == set()
    table_lines = re.search(r"Standardized loadings\n(.*?)\n\n", str(fit), re.DOTALL)[1].splitlines()
    assert len(set(map(len, table_lines))) == 1
    assert fit.variables.tolist() == LABELS


@pytest.mark.slow
def test_exported_svg_is_well_formed(labeled_table, tmp_path):
    require_chromium()
    sf.plots.export(sf.plots.loadings(sf.FactorAnalysis().fit(labeled_table, 3)), tmp_path / "x.svg")
    assert r"a\x1b[2J" in {element.text for element in ElementTree.parse(tmp_path / "x.svg").iter()}
