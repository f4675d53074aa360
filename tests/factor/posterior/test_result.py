"""The tables, files and immutability of a posterior."""

import json
import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal, assert_series_equal

import steadfact as sf


def test_compare_map_matches_arviz(posterior):
    expected = az.summary(posterior.idata, ci_prob=0.8, ci_kind="eti", round_to="none")

    actual = posterior.compare_map(0.8)

    assert np.allclose(
        actual.loc[expected.index, ["mean", "sd", "lower", "upper"]],
        expected[["mean", "sd", "eti80_lb", "eti80_ub"]],
        rtol=1e-3,
    )
    row = actual.loc["sigma[c]"]
    assert row["map"] == pytest.approx(posterior.map.noise_variance[2] ** 0.5)
    assert row["distance"] == pytest.approx((row["map"] - row["mean"]) / row["sd"])
    assert actual.loc[["fms[F1]", "fms[F2]", "fms[F3]"], "lower"].between(0.98, 1).all()


def test_failed_convergence_appears_in_every_output(model, table, tmp_path):
    with pytest.warns(sf.FitWarning, match="NOT CONVERGED"):
        posterior = sf.sample(model, table, 3, draws=20)

    posterior.to_netcdf(tmp_path / "posterior.nc")
    sf.write_report(posterior, tmp_path / "report.html")

    saved = xr.load_datatree(tmp_path / "posterior.nc")
    assert saved.posterior["W"].equals(posterior.idata.posterior["W"])
    outputs = [
        str(posterior),
        posterior._repr_html_(),
        saved.posterior.attrs["verdict"],
        (tmp_path / "report.html").read_text("utf-8"),
        json.dumps(posterior.to_dict(), allow_nan=False),
    ]
    for output in outputs:
        assert "NOT CONVERGED" in output


def test_mixed_labels_and_a_multiindex_are_written_as_text(model, table, tmp_path):
    Y = table.set_axis([1, "b", *"cdefghi"], axis=1)
    Y.index = pd.MultiIndex.from_product([range(200), ["x", "y"]])

    sf.sample(model, Y, 3).to_netcdf(tmp_path / "posterior.nc")

    assert list(xr.load_datatree(tmp_path / "posterior.nc").posterior["feature"][:2]) == ["1", "b"]


def test_editing_returned_tables_does_not_change_the_posterior(posterior):
    expected_diagnostics = posterior.diagnostics.copy()
    expected_active_factors = posterior.active_factors.copy()

    diagnostics = posterior.diagnostics
    diagnostics["r_hat"] = 2.0
    active_factors = posterior.active_factors
    active_factors.iloc[:] = 0

    assert posterior.converged
    assert_frame_equal(posterior.diagnostics, expected_diagnostics)
    assert_series_equal(posterior.active_factors, expected_active_factors)
    with pytest.raises(AttributeError):
        posterior.sampler = "nuts"


def test_edits_stay_in_idata_and_do_not_change_the_posterior(model, table):
    # A constant column makes `idata` hold expanded copies of the draws.
    posterior = sf.sample(model, table.assign(constant=1.0), 3)
    expected = posterior.idata.copy(deep=True)
    for node in posterior.idata.subtree:
        assert not any(variable.to_numpy().flags.writeable for variable in node.data_vars.values())

    tree = posterior.idata
    tree.attrs["verdict"] = "edited"
    tree.posterior.attrs["verdict"] = "edited"
    tree["posterior"]["W"] = 2 * tree.posterior["W"]
    del tree["sample_stats"]

    assert "sample_stats" not in posterior.idata
    assert posterior.idata_with().identical(expected)


def test_pickled_posterior_is_equal(posterior):
    assert pickle.loads(pickle.dumps(posterior)).to_dict() == posterior.to_dict()


@pytest.mark.slow
def test_loaded_posterior_gives_the_same_derived_groups(model, table, tmp_path):
    # 30 rows are few enough for a learned loading scale, which the prior draws must use too.
    Y = table.iloc[:30].set_axis([f"row{index}" for index in range(30)]).copy()
    Y.iloc[4] = np.nan
    with pytest.warns(sf.FitWarning, match="NOT CONVERGED"):
        posterior = sf.sample(model, Y, 1, draws=10, seed=3)
    groups = ("prior", "scores", "log_likelihood")

    sf.save(posterior, tmp_path / "posterior.nc")
    loaded = sf.load(tmp_path / "posterior.nc")

    assert "prior scale is learnt" in loaded.notes[0]
    assert loaded.seed == 3
    assert loaded.idata_with(*groups).identical(posterior.idata_with(*groups))
