"""A third model gets printing, reports, tables, `save` and `load` from its own file alone."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from tests.custom_model import PCA, PCAFit

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def data():
    """Two components with distinct variances, and isotropic noise."""
    rng = np.random.default_rng(0)
    loadings = np.linalg.qr(rng.normal(size=(20, 2))).Q * [8, 4]
    rows = rng.normal(size=(200, 2)) @ loadings.T + rng.normal(size=(200, 20))
    return pd.DataFrame(rows).add_prefix("x")


@pytest.fixture(scope="module")
def fit(data):
    return PCA().fit(data, 2)


@pytest.fixture(scope="module")
def study(data):
    return sf.select_rank(PCA(), data, range(1, 5))


def test_fit_matches_the_eigenvalues_of_the_covariance(fit, data):
    assert_allclose(fit.variances, np.linalg.eigvalsh(data.cov(ddof=0))[::-1][:2])


def test_study_selects_the_planted_rank(study, fit):
    assert study.rank == 2
    assert_allclose(study.fit.loadings, fit.loadings)


def test_results_print(fit, study):
    assert repr(fit).startswith("PCA of 20 features at rank 2\n")
    assert "x19" in repr(fit)
    assert "fms" in repr(study)
    assert "<table" in fit._repr_html_()


@pytest.mark.parametrize("result_name", ["fit", "study"])
def test_report_has_the_summary_and_methods(result_name, request, tmp_path):
    sf.write_report(request.getfixturevalue(result_name), tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<th>x19</th>" in page
    assert "singular value decomposition" in page


@pytest.mark.parametrize("result_name", ["fit", "study"])
def test_tables_include_those_of_the_fit(result_name, request, fit, data, tmp_path):
    paths = sf.write_tables(request.getfixturevalue(result_name), tmp_path, data=data)

    names = {path.stem for path in paths}
    assert names >= {"loadings", "variances", "factor_scores"}
    assert ("ranks" in names) == (result_name == "study")
    assert_allclose(pd.read_csv(tmp_path / "loadings.csv", index_col=0), fit.loadings)


def test_fit_round_trips(fit, data, tmp_path):
    sf.save(fit, tmp_path / "fit.nc")

    loaded = sf.load(tmp_path / "fit.nc")

    assert isinstance(loaded, PCAFit)
    assert loaded.model == PCA()
    assert repr(loaded) == repr(fit)
    assert_array_equal(loaded.transform(data), fit.transform(data))
    assert_array_equal(xr.load_dataset(tmp_path / "fit.nc")["loadings"].sel(feature="x3"), fit.loadings[3])


def test_loaded_study_gives_its_fits(study, tmp_path):
    sf.save(study, tmp_path / "study.nc")

    loaded = sf.load(tmp_path / "study.nc")

    assert repr(loaded) == repr(study)
    assert_array_equal(loaded.fit.loadings, study.fit.loadings)
    assert_array_equal(loaded.refit(3).loadings, study.refit(3).loadings)
    assert_array_equal(loaded.subset_fit(2, 5).loadings, study.subset_fit(2, 5).loadings)


NEW_PROCESS_PROGRAM = """
import sys
from pathlib import Path

import numpy as np

import steadfact as sf

directory = Path(sys.argv[1])
# Before the import, the model's objects load as placeholders, which keep their state.
sf.save(sf.load(directory / "study.nc"), directory / "copy.nc")
try:
    sf.load(directory / "fit.nc")
except ValueError as error:
    print(error)

import tests.custom_model

study = sf.load(directory / "copy.nc")
fits = [sf.load(directory / "fit.nc"), study.fit, study.refit(3), study.subset_fit(2, 5)]
np.save(directory / "loadings.npy", np.hstack([fit.loadings for fit in fits]))
"""


def test_results_load_in_a_new_process(fit, study, tmp_path):
    sf.save(fit, tmp_path / "fit.nc")
    sf.save(study, tmp_path / "study.nc")

    command = [sys.executable, "-c", NEW_PROCESS_PROGRAM, tmp_path]
    process = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    assert "'example_pca_fit', which is not registered" in process.stdout
    expected_fits = [fit, study.fit, study.refit(3), study.subset_fit(2, 5)]
    assert_allclose(np.load(tmp_path / "loadings.npy"), np.hstack([fit.loadings for fit in expected_fits]))
