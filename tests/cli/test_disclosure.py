"""Labels and covariates reach a report, tables or figures only on request, and each such write says so."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from bokeh.embed import json_item

import steadfact as sf

pytestmark = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")
# Base64 has no underscore, so an encoded array cannot contain one of these by chance.
ROW_MARKER = "zq_row"
SLICE_MARKER = "zq_slice"
COVARIATE_MARKER = "zq_ward"
EMAIL_MARKER = "zq_mail"
MARKERS = {ROW_MARKER, SLICE_MARKER, COVARIATE_MARKER, EMAIL_MARKER}
LONG_TABLE = "visits.csv --slices subject --index visit --non-negative"


def find_markers(path):
    paths = list(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]
    assert paths
    content = b"".join(item.read_bytes() for item in paths)
    return {marker for marker in MARKERS if marker.encode() in content}


@pytest.fixture
def labeled_slices(tensor):
    visits = pd.Index([f"{ROW_MARKER}{index}" for index in range(20)], name="visit")
    return {
        f"{SLICE_MARKER}{index}": pd.DataFrame(X, visits).add_prefix("x") for index, X in enumerate(tensor)
    }


@pytest.fixture(autouse=True)
def _write_labeled_files(run_command, table, labeled_slices):
    people = table.rename(index=f"{ROW_MARKER}{{}}".format).rename_axis("id")
    # The headline lists the labels of empty rows.
    people.iloc[17] = np.nan
    people["ward"] = [f"{COVARIATE_MARKER}{index % 3}" for index in range(400)]
    people["email"] = [f"{EMAIL_MARKER}{index}@example.org" for index in range(400)]
    people.to_csv("people.csv")
    visits = pd.concat(labeled_slices, names=["subject"])
    visits["ward"] = np.repeat([f"{COVARIATE_MARKER}{index % 3}" for index in range(25)], 20)
    visits.to_csv("visits.csv")


@pytest.mark.parametrize(
    ("command", "expected_in_report", "expected_in_tables"),
    [
        ("fit people.csv --rank 3", {ROW_MARKER, COVARIATE_MARKER}, MARKERS - {SLICE_MARKER}),
        (
            "select people.csv --ranks 3 --repeats 1",
            {ROW_MARKER, COVARIATE_MARKER},
            MARKERS - {SLICE_MARKER},
        ),
        ("sample people.csv --rank 3 --draws 20", {ROW_MARKER, COVARIATE_MARKER}, MARKERS - {SLICE_MARKER}),
        (f"fit {LONG_TABLE} --rank 2", MARKERS - {EMAIL_MARKER}, {ROW_MARKER, SLICE_MARKER}),
        (f"select {LONG_TABLE} --ranks 2 --repeats 1", MARKERS - {EMAIL_MARKER}, {ROW_MARKER, SLICE_MARKER}),
    ],
)
def test_labels_and_covariates_need_include_data(
    run_command, command, expected_in_report, expected_in_tables
):
    stderr = run_command(f"{command} --report x.html --tables x --out x.nc").stderr
    run_command("show x.nc --report shown.html --tables shown")

    assert [find_markers(path) for path in ("x.html", "x", "shown.html", "shown")] == [set()] * 4
    assert "Wrote x.\nWrote x.html.\n" in stderr
    assert "Wrote x.nc, which contains" in stderr

    stderr = run_command(f"{command} --report y.html --tables y --include-data").stderr

    assert find_markers("y.html") == expected_in_report
    assert find_markers("y") == expected_in_tables
    assert "Wrote y, which contains" in stderr
    assert "Wrote y.html, which contains the rows" in stderr


def test_figures_name_slices_only_with_include_data(run_command, monkeypatch):
    def write_figure_documents(figure_by_path):
        for path, figure in figure_by_path.items():
            path.write_text(json.dumps(json_item(figure)))

    # A figure's document has all the text that a browser could draw, and needs no browser.
    monkeypatch.setattr("steadfact.report.html.export_figures", write_figure_documents)
    monkeypatch.setattr("steadfact.plots.exporting.validate_exporter", lambda: None)

    stderr = run_command(f"fit {LONG_TABLE} --rank 2 --figures x").stderr
    assert find_markers("x") == set()
    assert not list(Path("x").glob("reconstruction.*"))
    assert "Wrote x.\n" in stderr

    stderr = run_command(f"fit {LONG_TABLE} --rank 2 --figures y --include-data").stderr
    assert find_markers("y") == MARKERS - {EMAIL_MARKER}
    assert "Wrote y, which contains the rows" in stderr


def test_parafac2_tables_without_data_number_the_slices_and_rows(labeled_slices):
    fit = sf.Parafac2(non_negative=True).fit(labeled_slices, 2)

    sf.write_tables(fit, "x")

    A = pd.read_csv("x/A.csv", index_col="slice")
    B = pd.read_csv("x/B.csv", index_col=["slice", "row"])
    assert A.index.tolist() == list(range(25))
    assert B.index.tolist() == [(i, j) for i in range(25) for j in range(20)]
    np.testing.assert_allclose(A, fit.A)
    assert fit.labels.slices.tolist() == list(labeled_slices)


def has_row_matrix(path, row_count):
    """Rows with the same missing cells are saved in compressed form, so half the count is enough."""
    shapes = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: shapes.append(getattr(item, "shape", ())))
    return any(len(shape) > 1 and max(shape) > row_count / 2 for shape in shapes)


@pytest.mark.parametrize(
    ("command", "row_count"),
    [
        ("fit table.csv --rank 3 --out x.nc", 400),
        ("fit table.csv --rank 3 --preprocess scale --out x.nc", 400),
        ("fit incomplete.csv --rank 3 --out x.nc", 400),
        ("fit wide.npy --rank 1 --out x.nc", 23),
        ("fit cor.csv --n 400 --rank 3 --out x.nc", 400),
        ("sample table.csv --rank 3 --draws 20 --arviz x.nc", 400),
        ("sample cor.csv --n 400 --rank 3 --draws 20 --arviz x.nc", 400),
        ("sample cor.csv --n 400 --rank 3 --draws 20 --out x.nc", 400),
    ],
)
def test_netcdf_write_says_whether_it_holds_rows(run_command, table, command, row_count):
    rng = np.random.default_rng(0)
    table.mask(rng.random(table.shape) < 0.1).to_csv("incomplete.csv", index=False)
    np.save("wide.npy", rng.normal(size=(23, 1)) + rng.normal(size=(23, 31)))

    stderr = run_command(command).stderr

    assert ("Wrote x.nc, which contains the rows" in stderr) == has_row_matrix("x.nc", row_count)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit table.csv --rank 3 --include-data", "--include-data needs --report"),
        ("fit cor.csv --n 400 --rank 3 --report x.html --include-data", "with --n"),
    ],
)
def test_include_data_is_not_ignored(run_command, command, message):
    result = run_command(command)

    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize("write_output", [sf.write_report, sf.write_figures])
@pytest.mark.parametrize(("study_name", "unit_count"), [("table_study", 400), ("tensor_study", 25)])
def test_covariates_without_data_raise(request, write_output, study_name, unit_count):
    study = request.getfixturevalue(study_name)
    covariates = {"age": np.arange(unit_count)}

    with pytest.raises(ValueError, match="covariates= needs data="):
        write_output(study, "x.html", covariates=covariates)
    with pytest.raises(ValueError, match="covariates= needs data="):
        sf.report.list_figures(study, covariates=covariates)
    assert not Path("x.html").exists()
