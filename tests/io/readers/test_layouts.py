"""Headings, preambles, unit lines, footers and quotes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from steadfact import read
from tests.io.readers.helpers import to_csv
from tests.surveys import AGREEMENT, convert_to_words, simulate_ratings


@pytest.mark.parametrize("is_worded", [False, True])
@pytest.mark.parametrize("item_count", [4, 30])
def test_grid_is_named_by_second_heading_row(write_csv, is_worded, item_count):
    ratings = simulate_ratings(item_count=item_count)
    answers = convert_to_words(ratings, AGREEMENT) if is_worded else ratings
    rows = pd.DataFrame({"id": ratings.index * 37 + 10**8, "work": ["home", "office"] * 100}).join(answers)
    upper = "Respondent ID,Where do you work?,Rate each" + "," * (item_count - 1)
    lower = ",Response," + ",".join(ratings)

    dataset = read(write_csv(f"{upper}\n{lower}\n{to_csv(rows, header=False)}"))

    assert list(dataset.data) == list(ratings)
    assert_array_equal(dataset.data, ratings)
    assert list(dataset.covariates) == ["Where do you work?"]


def test_items_of_two_grids_are_told_apart_by_their_titles(write_csv):
    rows = to_csv(simulate_ratings(item_count=4), header=False)
    dataset = read(write_csv(f"Home,,Work,\ncalm,busy,calm,busy\n{rows}"))

    assert list(dataset.data) == ["Home: calm", "Home: busy", "Work: calm", "Work: busy"]


def test_wording_rows_above_worded_answers_are_skipped(write_csv):
    ratings = simulate_ratings()
    header, body = to_csv(convert_to_words(ratings, AGREEMENT)).split("\n", 1)
    wording = ",".join(f"I like {name}" for name in ratings)

    assert_array_equal(read(write_csv(f"{header}\n{wording}\n{body}")).data, ratings)


def test_unusual_first_and_last_respondents_are_kept(write_csv):
    ratings = simulate_ratings().clip(lower=2).astype(float)
    ratings.iloc[0] = 1
    ratings.iloc[-1] = [5] + [np.nan] * 8

    assert_array_equal(read(write_csv(to_csv(ratings.replace(dict(enumerate(AGREEMENT, 1)))))).data, ratings)


@pytest.fixture
def spectra():
    values = np.random.default_rng(0).gamma(2, 20, (25, 12)).round(4)
    return pd.DataFrame(values, index=300 + 8.0 * np.arange(25), columns=240 + 10 * np.arange(12))


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize(
    ("preamble", "units", "footer"),
    [
        ("Slit (nm):|5\n" * 120 + "\nData points\n", "", ""),
        ("", "nm" + "|" * 12 + "\nScaled by 2.5" + "|" * 12 + "\n", ""),
        ("# Run 3, lamp A\n# Operator: none\n", "nm" + "|counts" * 12 + "\n", "END\n"),
        ("", "", "\nScan rate|600\nDate:|2026-01-01\n[EndOfFile]\n"),
    ],
    ids=["preamble", "units", "comments", "footer"],
)
def test_instrument_export_gives_its_matrix(write_csv, spectra, delimiter, preamble, units, footer):
    header, body = spectra.to_csv(sep="|").split("\n", 1)

    dataset = read(write_csv(f"{preamble}{header}\n{units}{body}{footer}".replace("|", delimiter)))

    assert_array_equal(dataset.data, spectra)
    assert_array_equal(dataset.data.index, spectra.index)


def test_lines_are_skipped_on_request(write_csv, spectra, tmp_path):
    path = write_csv(spectra[:2].to_csv() + spectra.to_csv() + "1,2\n")
    spectra.to_excel(tmp_path / "x.xlsx", startrow=3)

    assert_array_equal(read(path, skip=3, skip_footer=1).data, spectra)
    assert_array_equal(read(tmp_path / "x.xlsx", skip=3).data, spectra)
    with pytest.raises(ValueError, match="empty without the skipped lines"):
        read(path, skip=100)


def test_rejected_cells_are_left_out(write_csv, table):
    traces = table.set_axis(table.index / 20)
    header, body = traces.to_csv().split("\n", 1)
    path = write_csv(f"{header}\nTime(s)/Cell Status{', accepted' * 7}{', rejected' * 2}\n{body}")
    cells = table.T.add_prefix("frame").assign(iscell=[1] * 7 + [0] * 2)

    assert list(read(path).data) == list("abcdefg")
    assert list(read(path, columns="a:i").data) == list(table)
    assert_array_equal(read(cells, transpose=True).data, table.iloc[:, :7])


@pytest.mark.parametrize("first_row", ["p0,1,2,3,4,5", "Alice,1,2,3,4,5", "p0,control,x,y,1,2"])
def test_first_row_of_data_is_not_taken_for_names(write_csv, first_row):
    rows = [
        f"p{index},{','.join(map(str, row))}"
        for index, row in enumerate(simulate_ratings(item_count=5).values, 1)
    ]
    if "control" in first_row:
        rows = [f"p{index},control,x,y,{index % 5},{index % 3}" for index in range(1, 50)]
    path = write_csv("\n".join([first_row, *rows]))

    with pytest.raises(ValueError, match="header=False"):
        read(path)
    assert len(read(path, header=False).data) == len(rows) + 1


@pytest.mark.parametrize("position", [0, 4, 9])
@pytest.mark.parametrize("cells", [('"', '"'), ('"', "x"), ('"5 inch', '6"'), ('5"', '"')])
def test_lone_quotes_do_not_swallow_rows(write_csv, position, cells):
    ratings = simulate_ratings()
    comments = np.full(200, "fine", object)
    comments[[10, 40]] = cells
    survey = ratings.copy()
    survey.insert(position, "comment", comments)

    dataset = read(write_csv(to_csv(survey, quotechar="~")))

    assert_array_equal(dataset.data, ratings)
    assert dataset.covariates["comment"].tolist() == comments.tolist()


@pytest.mark.parametrize("column_count", [2, 9])
def test_semicolons_in_a_taxonomy_are_not_delimiters(write_csv, table, column_count):
    lineages = [f"k__Bacteria;p__P{row};c__C;o__O;f__F;g__G;s__S" for row in range(400)]
    counts = table.iloc[:, :column_count].round(2)

    assert_array_equal(read(write_csv(to_csv(counts.assign(taxonomy=lineages)))).data, counts)


@pytest.mark.parametrize("delimiter", ["\t", ";"])
def test_multiple_choices_are_not_decimals(write_csv, delimiter):
    ratings = simulate_ratings()
    path = write_csv(to_csv(ratings.assign(pets=["1,2", "3", "2,3", "1"] * 50), sep=delimiter))

    with pytest.raises(ValueError, match=r"'1,2' at column 'pets'.*decimal=.*covariates='pets'"):
        read(path)
    dataset = read(path, covariates="pets")
    assert_array_equal(dataset.data, ratings)
    assert dataset.covariates["pets"].tolist()[:2] == ["1,2", "3"]


def test_delimiter_can_be_named(write_csv):
    assert_array_equal(read(write_csv("a:b\n1.5:2\n3:4\n"), delimiter=":").data, [[1.5, 2], [3, 4]])
