"""Workbooks and Parquet files."""

import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steadfact import read
from steadfact.io.readers import spreadsheets
from tests.io.readers.helpers import label_rows


def test_workbook_with_notes_sheet_and_title_is_read(table, tmp_path):
    path = tmp_path / "x.xlsx"
    with pd.ExcelWriter(path) as writer:
        notes = pd.DataFrame({"About": ["Wave 1", "See the codebook"]})
        notes.to_excel(writer, sheet_name="Notes", index=False)
        table.assign(sex="f").to_excel(writer, sheet_name="Data", startrow=3, startcol=1)
        writer.sheets["Data"]["A1"] = "Wave 1"

    dataset = read(path)

    assert_allclose(dataset.data, table, rtol=1e-12)
    assert dataset.notes[0] == "Used the sheet 'Data'."


def test_decimal_commas_in_text_cells_are_read(table, tmp_path):
    table[:30].map(lambda value: f"{value:.2f}".replace(".", ",")).to_excel(tmp_path / "x.xlsx")
    assert_allclose(read(tmp_path / "x.xlsx").data, table[:30], atol=0.005)


def test_several_data_sheets_require_sheet_argument(table, tmp_path):
    path = tmp_path / "x.xlsx"
    with pd.ExcelWriter(path) as writer:
        table[:30].to_excel(writer, sheet_name="one", index=False)
        table[30:50].to_excel(writer, sheet_name="two", index=False)

    with pytest.raises(ValueError, match=r"'one', 'two'.*sheet="):
        read(path)
    assert_allclose(read(path, sheet="two").data, table[30:50])
    assert_allclose(read(path, sheet=1).data, table[30:50])
    assert read(path, sheet="*").size == "2 × (20 to 30) × 9"


def test_workbook_above_cell_or_byte_limit_raises(tmp_path, monkeypatch):
    path = tmp_path / "x.xlsx"
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = 1
    workbook.active["XFD1048576"] = 2
    workbook.save(path)

    with pytest.raises(ValueError, match="XFD1048576"):
        read(path)
    monkeypatch.setattr(spreadsheets, "MAX_BYTES", 8000)
    with pytest.raises(ValueError, match="unpacked; the limit"):
        read(path)


def test_parquet_index_categories_and_nested_columns(table, tmp_path):
    saved = table.assign(
        tags=[[1, 2]] * 400, arm=pd.Categorical([1, 2] * 200), a=table["a"].astype("Float64")
    )
    label_rows(saved).to_parquet(tmp_path / "x.parquet")

    dataset = read(tmp_path / "x.parquet")

    assert_array_equal(dataset.data, table)
    assert dataset.data.index[3] == "s3"
    assert list(dataset.covariates) == ["arm"]
