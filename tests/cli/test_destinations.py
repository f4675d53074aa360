"""No command replaces an input or an unrelated file, and each one fails before it starts to fit."""

import csv
import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import steadfact as sf
from steadfact.cli.destinations import list_file_names
from steadfact.cli.provenance import is_steadfact_output
from steadfact.report import list_figures

pytestmark = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")
TARGET_CONFIG = '[model]\nrotation = {loadings = {file = "%s"}}'


@pytest.fixture
def assert_refused(run_command, monkeypatch, tmp_path):
    """Return a function that asserts that a command fails without fitting, and changes no file."""

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def fail_test(*_, **__):
        pytest.fail("The computation started")

    def assert_command_refused(command, message):
        expected_files = read_files()
        with monkeypatch.context() as patches:
            for owner, name in [(sf, "select_rank"), (sf, "sample")]:
                patches.setattr(owner, name, fail_test)
            for owner in (sf.FactorAnalysis, sf.Parafac2):
                patches.setattr(owner, "fit", fail_test)
            result = run_command(command)
        assert result.exit_code == 1
        assert message in result.stderr
        assert read_files() == expected_files

    Path("results").mkdir()
    return assert_command_refused


@pytest.fixture
def _skip_browser_check(monkeypatch):
    monkeypatch.setattr("steadfact.plots.exporting.validate_exporter", lambda: None)


@pytest.mark.usefixtures("_skip_browser_check")
@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("fit table.csv --rank 3 --out x.nc", "x.nc"),
        ("sample table.csv --rank 3 --arviz x.nc", "x.nc"),
        ("select table.csv --report x.html", "x.html"),
        ("fit table.csv --rank 3 --tables results", "results/loadings.csv"),
        ("fit table.csv --rank 3 --tables results --include-data", "results/factor_scores.csv"),
        ("select tensor.npy --tables results", "results/weights.csv"),
        ("sample table.csv --rank 3 --tables results", "results/convergence.csv"),
        ("fit table.csv --rank 3 --figures results", "results/loadings.svg"),
        ("select tensor.npy --figures results", "results/profiles.png"),
    ],
)
def test_unrelated_file_is_not_replaced(assert_refused, command, path):
    Path(path).write_text("a year of measurements")
    assert_refused(command, "--overwrite")


def test_overwrite_replaces_unrelated_files_and_own_files_need_no_flag(run_command, assert_refused, table):
    command = "sample table.csv --rank 3 --draws 800 --out x.nc --arviz y.nc --report x.html --tables results"
    xr.DataArray(table, name="X").to_netcdf("x.nc", engine="h5netcdf")
    table.to_csv("results/posterior.csv")
    table.to_csv("results/weights.csv")
    Path("y.nc").touch()
    assert_refused(command, "--overwrite")

    assert run_command(f"{command} --include-data --overwrite").exit_code == 0
    assert run_command(f"{command} --include-data --seed 1").exit_code == 0

    assert sf.load("x.nc").seed == 1
    assert Path("results/weights.csv").read_bytes() == table.to_csv().encode()


def test_show_does_not_replace_an_unrelated_table(assert_refused, table, table_study):
    sf.save(table_study, "x.nc")
    table.to_csv("results/loadings.csv")
    assert_refused("show x.nc --tables results", "--overwrite")


@pytest.mark.parametrize("flags", ["", "--overwrite"])
def test_matrix_of_config_is_never_replaced(assert_refused, planted_loadings, flags):
    pd.DataFrame(planted_loadings, list("abcdefghi"), ["F1", "F2", "F3"]).to_csv("results/loadings.csv")
    Path("x.toml").write_text(TARGET_CONFIG % "results/loadings.csv")
    assert_refused(f"fit table.csv --rank 3 --config x.toml --tables results {flags}", "overwrite the input")


def test_netcdf_matrix_of_config_is_never_replaced(assert_refused, planted_loadings):
    xr.DataArray(planted_loadings, name="X").to_netcdf("x.nc", engine="h5netcdf")
    Path("x.toml").write_text(TARGET_CONFIG % "x.nc")
    assert_refused("fit table.csv --rank 3 --config x.toml --out x.nc --overwrite", "overwrite the input")


def test_tables_may_share_a_directory_with_the_config(run_command, planted_loadings):
    Path("results").mkdir()
    np.save("results/target.npy", planted_loadings)
    Path("results/x.toml").write_text(TARGET_CONFIG % "target.npy")
    assert run_command("fit table.csv --rank 3 --config results/x.toml --tables results").exit_code == 0


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_symbolic_links_are_followed(assert_refused):
    Path("results/loadings.csv").symlink_to(Path("table.csv").resolve())
    Path("x.nc").symlink_to("nonexistent/x.nc")
    Path("dangling").symlink_to("nonexistent")

    assert_refused("fit table.csv --rank 3 --tables results --overwrite", "overwrite the input")
    assert_refused("fit table.csv --rank 3 --out x.nc", "does not exist")
    assert_refused("fit table.csv --rank 3 --tables dangling", "not a directory")


@pytest.mark.usefixtures("_skip_browser_check")
def test_invalid_destinations_are_refused(assert_refused):
    Path("results/loadings.csv").mkdir()

    assert_refused("fit table.csv --rank 3 --tables results --overwrite", "it is a directory")
    assert_refused(f"fit table.csv --rank 3 --report {'x' * 300}.html", "Cannot write")
    assert_refused("fit table.csv --rank 3 --report x.html --figures x.html", "another output")
    assert_refused("select table.csv --checkpoint x --figures x", "another output")


@pytest.mark.parametrize("flags", ["--out x.nc", "--report x.html", "--tables results", "--figures new"])
def test_unwritable_directory_is_refused(assert_refused, monkeypatch, flags):
    def deny_permission(**_):
        raise PermissionError(errno.EACCES, "Permission denied")

    # Permission bits do not restrict root, which runs the tests in a container.
    monkeypatch.setattr("steadfact.data.atomic_write.TemporaryFile", deny_permission)
    assert_refused(f"select table.csv {flags}", "Permission denied")


@pytest.mark.usefixtures("_skip_browser_check")
@pytest.mark.parametrize(("option", "name"), [("tables", "factor_scores.csv"), ("figures", "scores.svg")])
def test_rows_of_an_earlier_run_are_not_left_among_new_files(assert_refused, option, name):
    Path("results", name).write_text("rows")
    assert_refused(f"fit table.csv --rank 3 --{option} results --overwrite", f"holds {name}")


@pytest.mark.skipif(os.name == "nt", reason="needs a shell script")
def test_browser_that_does_not_start_is_refused(assert_refused, monkeypatch, tmp_path):
    browser_path = tmp_path / "chromium"
    browser_path.write_text("#!/bin/sh\nexit 1\n")
    browser_path.chmod(0o700)
    monkeypatch.setattr("steadfact.plots.exporting._BROWSER_EXECUTABLES", [str(browser_path)])
    monkeypatch.setattr("steadfact.plots.exporting._BROWSER_CHANNELS", [])

    assert_refused("select table.csv --figures results", "chromium did not start")


@pytest.mark.parametrize("include_data", [False, True])
@pytest.mark.parametrize(
    ("result_name", "data_name"),
    [("table_study", "table"), ("tensor_study", "tensor"), ("table_posterior", "table")],
)
def test_validated_names_are_those_written(request, tmp_path, result_name, data_name, include_data):
    result = request.getfixturevalue(result_name)
    data = request.getfixturevalue(data_name) if include_data else None
    result_types = [type(result).__name__, type(result.point_estimate).__name__]

    table_paths = sf.write_tables(result, tmp_path, data=data)
    figure_names = {
        f"{item.name}.{suffix}" for item in list_figures(result, data) for suffix in ("svg", "png")
    }

    table_names = {path.name for path in table_paths}
    assert set(list_file_names("tables", result_types, include_data=include_data)) == table_names
    assert set(list_file_names("figures", result_types, include_data=include_data)) == figure_names
    assert all(map(is_steadfact_output, table_paths))


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="pandas"),
        pytest.param({"encoding": "utf-8-sig"}, id="Excel"),
        pytest.param({"quoting": csv.QUOTE_NONNUMERIC}, id="R"),
        pytest.param({"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL}, id="PowerShell"),
    ],
)
def test_tables_of_other_programs_are_not_recognized(table, tmp_path, options):
    table.to_csv(tmp_path / "x.csv", lineterminator="\r\n", **options)
    assert not is_steadfact_output(tmp_path / "x.csv")


def test_pages_and_images_of_other_programs_are_not_recognized(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "x.png")
    (tmp_path / "x.svg").write_text("<svg><text>steadfact</text></svg>")
    (tmp_path / "x.html").write_text('<!DOCTYPE html>\n<html lang="en"><p>Made with steadfact</p></html>')

    assert not any(map(is_steadfact_output, tmp_path.iterdir()))


def test_results_of_released_versions_are_recognized():
    paths = list(Path(__file__).parents[1].glob("saved/*.nc"))
    assert paths
    assert all(map(is_steadfact_output, paths))
