"""The commands give the same results as the Python API."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import steadfact as sf
from tests.cluster import create_local_cluster
from tests.oracles import mask_random_cells
from tests.surveys import insert_codes, simulate_ratings

# The command line prints warnings, which the test configuration would otherwise raise.
pytestmark = pytest.mark.filterwarnings("default::steadfact.FitWarning")


@pytest.fixture
def run_json(run_command):
    """Return a function that runs a command with --json and parses its output."""
    return lambda command: json.loads(run_command(f"{command} --json").stdout)


def get_match_scores(study_json):
    return [pair["fms"] for pair in study_json["scores"]]


def test_select_equals_python_and_writes_report(run_command, table_study, tmp_path):
    result = run_command("select table.csv --ranks 1,2-4 --folds 4 --repeats 3 --json --report x.html")

    assert result.exit_code == 0
    assert json.loads(result.stdout) == table_study.to_dict()
    assert "Chosen rank: 3" in (tmp_path / "x.html").read_text(encoding="utf-8")


def test_show_reproduces_text_and_tables(run_command, tmp_path):
    fit_result = run_command("fit text.csv --rank 3 --out x.nc --tables fit --include-data")
    show_result = run_command("show x.nc --tables show")

    assert show_result.stdout == fit_result.stdout
    assert (tmp_path / "show/loadings.csv").read_bytes() == (tmp_path / "fit/loadings.csv").read_bytes()
    assert '"sex"' in (tmp_path / "fit/factor_scores.csv").read_text(encoding="utf-8")


def test_read_prints_shape_and_covariates(run_command):
    stdout = run_command("read text.csv --covariate a --drop h:i --missing=-99").stdout

    assert "400 × 6" in stdout
    assert "Covariates, not fitted: 'a', 'sex'" in stdout


def test_select_takes_groups_and_strata_from_columns(run_json, table):
    groups = np.arange(400) // 8
    table.assign(subject_id=groups, site=["x", "y "] * 100 + ["y"] * 200).to_csv("groups.csv", index=False)
    expected = sf.select_rank(
        sf.FactorAnalysis(),
        table,
        [3, 4],
        repeats=1,
        groups=groups,
        stratify=["x", "y"] * 100 + ["y"] * 200,
        preprocess="scale",
        rule="published",
    )

    actual = run_json(
        "select groups.csv --ranks 3-4 --repeats 1 --groups subject_id --stratify site --preprocess scale "
        "--rule published"
    )

    assert actual["design"] == str(expected.design)
    assert get_match_scores(actual) == pytest.approx(expected.scores["fms"].tolist())


def test_groups_that_differ_only_in_case_are_rejected(run_command, table):
    table.assign(subject=["ann", "bo", "cy", "di"] * 99 + ["Ann"] * 4).to_csv("groups.csv", index=False)
    assert "both 'ann' and 'Ann'" in run_command("select groups.csv --groups subject").stderr


def test_select_runs_on_scheduler(run_json, table_study):
    with create_local_cluster(processes=False) as cluster:
        address = cluster.scheduler_address
        actual = run_json(f"select table.csv --ranks 1-4 --folds 4 --repeats 3 --scheduler {address}")

    assert get_match_scores(actual) == pytest.approx(table_study.scores["fms"].tolist())


def test_flags_override_config_file(run_json, tensor, tmp_path):
    config = '[model]\nnon_negative = true\nstarts = 1\n[study]\npreprocess = "unit_norm"'
    (tmp_path / "study.toml").write_text(config)

    actual = run_json("fit tensor.npy --rank 2 --config study.toml --starts 5")

    assert actual == sf.Parafac2(non_negative=True).fit(tensor, 2, preprocess="unit_norm").to_dict()


def test_warnings_are_printed_to_stderr(run_command):
    result = run_command("select tensor.npy --ranks 1-2 --non-negative --repeats 1 --json")

    assert json.loads(result.stdout)["rank"] == 2
    assert "Warning: The highest rank tried" in result.stderr


@pytest.mark.parametrize("source", ["table.csv", "text.csv", "ragged.npz --key other"])
def test_fit_of_table_equals_python(run_json, table, source):
    actual = run_json(f"fit {source} --rank 3")
    assert actual["log_likelihood"] == pytest.approx(sf.FactorAnalysis().fit(table, 3).log_likelihood)


def test_fit_with_missing_cells_prior_and_rotation_equals_python(run_json, table):
    incomplete = mask_random_cells(table, 0.1)
    incomplete.to_csv("incomplete.csv", index=False)
    expected = sf.FactorAnalysis(prior=sf.Prior(), rotation="oblimin").fit(incomplete, 3)

    actual = run_json("fit incomplete.csv --rank 3 --prior --rotation oblimin")

    assert np.allclose(actual["factor_correlation"], expected.factor_correlation)
    assert actual["statistics"]["chi_square"] == pytest.approx(expected.statistics.chi_square)


def test_sample_equals_python_and_writes_draws(run_command, table):
    expected = sf.sample(sf.FactorAnalysis(), table, 3, draws=800, seed=2)

    result = run_command("sample table.csv --rank 3 --draws 800 --seed 2 --json --arviz x.nc")

    assert result.exit_code == 0
    assert json.loads(result.stdout)["parameters"][0] == pytest.approx(expected.to_dict()["parameters"][0])
    assert np.allclose(xr.load_datatree("x.nc").posterior["W"], expected.idata.posterior["W"])


def test_sample_warns_if_not_converged(run_command):
    result = run_command("sample cor.csv --n 400 --rank 3 --draws 20 --json")

    assert not json.loads(result.stdout)["converged"]
    assert "Warning: NOT CONVERGED" in result.stderr


def test_exit_status_is_3_if_not_converged_and_outputs_are_written(run_command, tmp_path):
    result = run_command("sample table.csv --rank 3 --draws 20 --out x.nc --arviz y.nc --tables x")

    assert result.exit_code == 3
    assert "NOT CONVERGED" in result.stdout
    assert (tmp_path / "y.nc").exists()
    assert (tmp_path / "x/posterior.csv").exists()
    assert run_command("show x.nc").exit_code == 3


def test_exit_status_is_0_for_variational_approximation(run_command):
    assert run_command("sample table.csv --rank 3 --sampler svi --draws 20").exit_code == 0


def test_ard_loading_prior_removes_surplus_factor(run_json):
    actual = run_json("fit table.csv --rank 4 --loading-prior ard")
    assert list(np.any(actual["loadings"], 0)) == [True, True, True, False]


def test_fit_of_correlation_table_equals_python(run_command, table):
    expected = sf.FactorAnalysis().fit_covariance(table.corr(), 400, 3)
    assert run_command("fit cor.csv --rank 3 --n 400").stdout.strip() == expected.to_text()


@pytest.mark.parametrize("source", ["tensor.npy", "ragged.npz"])
def test_fit_of_slices_equals_python(run_json, tensor, source):
    actual = run_json(f"fit {source} --rank 2 --non-negative")
    assert actual == sf.Parafac2(non_negative=True).fit(tensor, 2).to_dict()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nonexistent.csv --rank 1", "does not exist"),
        ("fit text.csv --rank 1 --columns a:sex", "'sex' hold worded answers"),
        ("fit table.csv --rank 1 --tables .", "overwrite the input"),
        ("sample table.csv --rank 1 --out x.nc --arviz x.nc", "another output"),
        ("show table.csv", "not a saved result"),
        ("fit text.csv --rank 1 --drop age", "No column is named 'age' (--drop)"),
        ("fit tensor.npy --rank 1 --rotation promax", "--rotation is for factor analysis"),
        ("fit table.csv --rank 1 --rotation best", "one of"),
        ("fit vector.npy --rank 1", "Wrong shape"),
        ("fit table.csv --rank 6", "degrees of freedom"),
        ("fit cor.csv --rank 1", "--n"),
        ("fit table.csv --rank 1 --n 400", "without --n"),
        ("fit table.csv --rank 1 --non-negative", "for PARAFAC2"),
        ("fit table.csv --rank 1 --model parafac2", "Wrong shape"),
        ("fit tensor.npy --rank 1 --model fa", "Wrong shape"),
        ("sample tensor.npy --rank 1", "Wrong shape"),
        ("sample table.csv --rank 1 --arviz table.csv", ".nc"),
        ("sample table.csv --rank 3 --loading-prior orthogonal --sampler gibbs", "needs Prior or ARD"),
        ("select table.csv --ranks 5-2", "--ranks"),
        ("select table.csv --groups subject", "No column is named 'subject'"),
        ("select ragged.npz --stratify diet", "array is named 'diet'"),
        ("select table.csv --preprocess clr:x", "clr:0.5"),
        ("fit cor.csv --rank 1 --n 9 --preprocess scale", "raw rows"),
        ("select table.csv --folds 401", "more folds"),
        ("select table.csv --report table.csv", ".html"),
        ("select table.csv --report nonexistent/x.html", "does not exist"),
        ("select negative.npy --non-negative --ranks 1 --repeats 1", "Every fit"),
    ],
)
def test_bad_input_prints_error_and_no_result(run_command, command, message):
    result = run_command(f"{command} --json")

    assert result.exit_code
    assert not result.stdout
    assert message in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_terminal_shows_progress_and_sigint_stops_study(tmp_path, tensor):
    import termios

    np.save(tmp_path / "x.npy", tensor)
    arguments = "select x.npy --ranks 2 --folds 5 --repeats 100 --tol 0 --max-iter 100000000"
    parent_fd, child_fd = os.openpty()
    termios.tcsetwinsize(child_fd, (24, 80))
    # A shell's background jobs inherit an ignored SIGINT, so the default handler is restored.
    program = "import signal; signal.signal(2, signal.default_int_handler); import steadfact.__main__"
    command = [sys.executable, "-c", program, *arguments.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=child_fd) as process:
        os.close(child_fd)
        try:
            output = b""
            while output.count(b"/501") < 2:
                output += os.read(parent_fd, 1000)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
            os.close(parent_fd)


def test_read_names_the_flags_for_codes_and_lists_every_variable(run_command):
    coded, _ = insert_codes(simulate_ratings(item_count=12), [8, 9])
    coded.to_csv("survey.csv", index=False)

    assert "--missing 8 --missing 9" in run_command("read survey.csv").stderr
    output = run_command("read survey.csv --missing 8 --missing q*=9 --drop-row 0").stdout
    assert "199 × 12" in output
    assert all(repr(name) in output for name in coded)
