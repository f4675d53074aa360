"""Each way of saving a table as text gives the same values, or an error that names the ambiguity."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steadfact import read
from steadfact.io.readers import limits
from tests.io.readers.helpers import label_rows, to_csv


def insert_after_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


def add_trailing_delimiters_to_rows(text):
    header, body = text.split("\n", 1)
    return header + "\n" + body.replace("\n", ",\n")


FORMATTERS = {
    "clean": to_csv,
    "byte-order mark and CRLF": lambda table: "\ufeff" + to_csv(table).replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda table: to_csv(table, sep=";", decimal=","),
    "spaces": lambda table: table.to_string(index=False, float_format="{:.15f}".format),
    "saved twice by pandas": lambda table: table.assign(**{"Unnamed: 0": table.index[::-1]}).to_csv(),
    "tabs": lambda table: to_csv(table, sep="\t"),
    "spaces after commas": lambda table: to_csv(table).replace(",", ", "),
    "title": lambda table: "Wave 1,,,\n\n" + to_csv(table),
    "empty rows": lambda table: to_csv(table) + ",,,,,,,,\n\n",
    "trailing commas": lambda table: to_csv(table).replace("\n", ",\n"),
    "pandas index": lambda table: table.set_axis(table.index[::-1]).to_csv(),
    "R row names": lambda table: label_rows(table).to_csv(index_label=False),
    "row counter": lambda table: to_csv(table.assign(participant=table.index + 101)),
    "row counter with skipped numbers": lambda table: to_csv(
        table.assign(participant=table.index + table.index // 50)
    ),
    "identifier": lambda table: to_csv(table.assign(subject_id=table.index * 7 % 401)),
    "identifier with another name": lambda table: to_csv(
        table.set_axis(table.index * 37 % 401 + 5000).reset_index(names="Nr")
    ),
    "repeated subjects": lambda table: to_csv(table.assign(Subject=table.index // 100)),
    "time column": lambda table: to_csv(table.assign(seconds=(table.index / 30).round(4))),
    "text and dates": lambda table: to_csv(
        table.assign(sex="f", visit=pd.date_range("2024-01-01", periods=len(table)))
    ),
    "export metadata": lambda table: "Exported,2024-01-31\nBy,me\n\n" + to_csv(table),
    "units row": lambda table: insert_after_header(to_csv(table), ",".join(["mm"] * 9)),
    "footnote": lambda table: to_csv(table) + "\nSource: wave 1\n",
    "full-width digits": lambda table: to_csv(table).replace(".5", ".５"),
    "typographic minus": lambda table: to_csv(table).replace(",-", ",−"),
    "trailing delimiters except in the header": lambda table: add_trailing_delimiters_to_rows(
        to_csv(label_rows(table).reset_index())
    ),
    "line breaks in a subheader and in a comment": lambda table: insert_after_header(
        to_csv(table.assign(why="Too long.\nThanks for asking")), '"Rate.\nHow so?",' * 9 + "Why?"
    ),
    "repeated identifiers": lambda table: to_csv(
        table.assign(USUBJID=table.index // 3, id_household=table.index // 90)
    ),
    "empty column": lambda table: to_csv(table.assign(comments=np.nan)),
}


@pytest.mark.parametrize("format_name", FORMATTERS)
def test_text_format_gives_same_table(table, write_csv, format_name):
    actual = read(write_csv(FORMATTERS[format_name](table))).data

    assert actual.columns.tolist() == table.columns.tolist()
    assert_allclose(actual, table, rtol=1e-12)


def test_numeric_first_row_requires_header_argument(table, write_csv):
    path = write_csv(to_csv(table, header=False))

    with pytest.raises(ValueError, match="header=False"):
        read(path)
    assert_allclose(read(path, header=False).data, table, rtol=1e-12)
    assert_allclose(read(path, header=True).data, table[1:], rtol=1e-12)


def test_ambiguous_mark_requires_decimal_argument(write_csv):
    path = write_csv("a;b\n1.234;20\n7;12.500\n")

    with pytest.raises(ValueError, match="decimal="):
        read(path)
    assert_array_equal(read(path, decimal=".").data, [[1.234, 20], [7, 12.5]])


@pytest.mark.parametrize(
    "text", ['a,b\n"1,234.5",2\n7,3\n', "a;b\n1.234,5;2,0\n7;3\n", "a;b\n1\u00a0234,5;2,0\n7;3\n"]
)
def test_thousands_separators_are_removed(write_csv, text):
    assert_array_equal(read(write_csv(text)).data, [[1234.5, 2], [7, 3]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n1,2\n3,4,5\n", "line 3"),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,\n", "Line 4 has 2 cell"),
        ("a b c\n1 2 3\n4   5 \n6 7 8\n", "Line 3 has 2 cell"),
        ("a,b\n1.5,2,3\n2.5,4,1\n", "names 2 columns, but the rows have 3"),
        ("a,b,c\n1,2,3,4,5\n2,4,1,5,6\n", "the rows have 5"),
        ("NA,NA,1.2,0.3\n1,2,3,4\n", "header=False"),
        (",0.5,1.2,0.3\n1,2,3,4\n", "header=False"),
        ("S0,ctl,m,-1.8,1.5,-0.6\nS1,ctl,f,1,2,3\n", "header=False"),
    ],
)
def test_malformed_text_raises(write_csv, text, message):
    with pytest.raises(ValueError, match=message):
        read(write_csv(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_common_encoding_is_reported(write_csv, encoding):
    dataset = read(write_csv("a,b,city\n" + "1,2,x\n" * 50_000 + "3,4,Nîmes €\n", encoding))

    assert dataset.covariates["city"].iloc[-1] == "Nîmes €"
    assert f"Decoded the text as {encoding}" in dataset.notes[0]


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16-le"])
def test_other_encoding_requires_encoding_argument(write_csv, encoding):
    path = write_csv("高さ,b\n1,2\n", encoding)

    with pytest.raises(ValueError, match=r"UTF-8.*encoding="):
        read(path)
    assert read(path, encoding=encoding).data.columns[0] == "高さ"


@pytest.mark.parametrize("name", ["x.csv.gz", "x.tsv.bz2", "x.csv.xz", "x.csv.zip"])
def test_compressed_text_is_read_within_the_size_limit(table, tmp_path, monkeypatch, name):
    table.round().to_csv(tmp_path / name, index=False)

    assert_array_equal(read(tmp_path / name).data, table.round())
    assert list(read(tmp_path).data) == ["x"]
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(ValueError, match="unpacked; the limit"):
        read(tmp_path / name)


def test_first_data_row_is_not_skipped_as_subheader_or_title(write_csv):
    assert len(read(write_csv("n,a,b\nx,Refused,Refused\ny,1,2\n"), missing="Refused").data) == 2
    assert len(read(write_csv("1,,,\n" + "1,2,3,4\n" * 3), header=False).data) == 4


def test_line_longer_than_csv_field_limit_is_read(write_csv):
    counts = np.random.default_rng(0).negative_binomial(0.3, 0.05, (12, 9000))

    dataset = read(write_csv(to_csv(pd.DataFrame(counts).add_prefix("ENSG0000000000"))))

    assert_array_equal(dataset.data, counts)
