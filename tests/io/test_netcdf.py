"""`save` followed by `load` restores a result, and invalid files raise clear errors."""

import json
import os
import stat
import subprocess
import sys
import warnings
import zlib

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import steadfact as sf
from steadfact.data.simulate import shifting_profiles
from steadfact.io.netcdf import FORMAT_VERSION
from tests import saved_fixtures
from tests.io.assertions import assert_deep_equal
from tests.io.value_result import ValueResult

ignore_fit_warnings = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")


def assert_equal_results(actual, expected):
    assert_deep_equal(actual, expected)
    assert repr(actual) == repr(expected)
    assert actual.to_dict() == expected.to_dict()


@ignore_fit_warnings
@pytest.mark.parametrize(
    "name", ["factor-study", "parafac2-study", "factor-fit", "posterior", "grouped-posterior", "labeled-fit"]
)
def test_every_array_label_and_setting_round_trips(name, saved_results, round_trip):
    functions = [saved_fixtures.doubled] if name == "factor-study" else []

    assert_equal_results(round_trip(saved_results[name], functions=functions), saved_results[name])


def test_parafac2_study_and_its_fit_round_trip(tensor_study, round_trip):
    assert_equal_results(round_trip(tensor_study), tensor_study)
    assert_equal_results(round_trip(tensor_study.fit), tensor_study.fit)


def test_posterior_round_trips(table_posterior, round_trip):
    loaded = round_trip(table_posterior)

    assert_equal_results(loaded, table_posterior)
    assert loaded.idata.identical(table_posterior.idata)
    assert not loaded.map.mean.flags.writeable


def test_priors_constraints_and_steps_round_trip(round_trip_value):
    settings = saved_fixtures.make_settings()

    assert_deep_equal(round_trip_value(settings), settings)


def test_loaded_result_keeps_the_saved_versions(round_trip, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr("steadfact.results.base.version", lambda _: "0.0.1")
        sf.save(ValueResult(None), tmp_path / "old.nc")

    assert round_trip(sf.load(tmp_path / "old.nc")).versions["numpy"] == "0.0.1"


def test_loaded_study_computes_subset_fits_and_scores(table, table_study, round_trip):
    loaded = round_trip(table_study)

    assert_deep_equal(loaded.subset_fit(2, 5), table_study.subset_fit(2, 5))
    assert_deep_equal(loaded.fit.transform(table), table_study.fit.transform(table))


@ignore_fit_warnings
def test_evicted_subset_fits_are_recomputed_after_loading(round_trip, tmp_path):
    # Each subset's B takes 4 × 800 × 2 × 8 bytes, and finished fits get a third of `memory`.
    slices, *_ = shifting_profiles((6, 800, 5))
    model = sf.Parafac2(non_negative=True, starts=1)
    design = {"folds": 3, "repeats": 3}
    unlimited_study = sf.select_rank(model, slices, [2], **design)

    loaded = round_trip(sf.select_rank(model, slices, [2], memory="1MB", **design))

    assert xr.load_dataset(tmp_path / "result.nc", group="state/run_store")["is_evicted"].any()
    for subset_index in range(len(loaded.subsets)):
        assert_allclose(loaded.subset_fit(2, subset_index).C, unlimited_study.subset_fit(2, subset_index).C)


def test_xarray_reads_the_main_arrays(table_study, tmp_path):
    sf.save(table_study, tmp_path / "result.nc")

    dataset = xr.load_dataset(tmp_path / "result.nc")

    assert dataset["loadings"].sel(feature="c", factor="F2") == table_study.fit.loadings[2, 1]
    assert dataset.attrs == {
        "steadfact_format": 2,
        "steadfact_version": sf.__version__,
        "result": "Study",
        "description": "\n".join(table_study.format_headline()),
    }
    with pytest.raises(ValueError, match="saved result"):
        sf.read(tmp_path / "result.nc")


def test_every_result_opens_as_a_datatree_without_warnings(saved_results, tmp_path):
    for name, result in saved_results.items():
        path = tmp_path / f"{name}.nc"
        sf.save(result, path)
        with warnings.catch_warnings(action="error"), xr.open_datatree(path) as tree:
            variable_paths = json.loads(tree.load()["state"].attrs["json"])["crc32"]
            assert variable_paths
            assert all(tree[variable_path].size for variable_path in variable_paths)


def flip_byte(contents, position):
    return contents[:position] + bytes([contents[position] ^ 1]) + contents[position + 1 :]


@pytest.mark.parametrize("file_name", [None, "factor-study-1.nc"])
def test_truncated_file_raises(file_name, table_study, tmp_path):
    path = tmp_path / "result.nc"
    sf.save(table_study, path)
    contents = (saved_fixtures.FIXTURE_DIRECTORY / file_name if file_name else path).read_bytes()

    for length in (0, 300, len(contents) // 2, len(contents) - 1):
        path.write_bytes(contents[:length])
        with pytest.raises(ValueError, match="cut short, damaged"):
            sf.load(path)


def test_flipped_byte_in_an_array_or_the_json_raises(table, table_study, tmp_path):
    path = tmp_path / "result.nc"
    sf.save(table_study, path)
    contents = path.read_bytes()
    seed_prefix = b'"seed":'
    data_position = contents.index(table.iloc[7, 0].tobytes())
    seed_position = contents.index(seed_prefix) + len(seed_prefix)

    for position in (data_position, seed_position):
        path.write_bytes(flip_byte(contents, position))
        with pytest.raises(ValueError, match="cut short, damaged"):
            sf.load(path)


def test_flipped_byte_in_format_1_raises(tmp_path):
    contents = (saved_fixtures.FIXTURE_DIRECTORY / "factor-study-1.nc").read_bytes()
    position = contents.index(saved_fixtures.make_table().iloc[7, 0].tobytes())
    (tmp_path / "result.nc").write_bytes(flip_byte(contents, position))

    with pytest.raises(ValueError, match="cut short, damaged"):
        sf.load(tmp_path / "result.nc")


def test_newer_format_raises(tmp_path):
    path = tmp_path / "result.nc"
    sf.save(ValueResult(None), path)
    with h5py.File(path, "r+") as file:
        file.attrs["steadfact_format"] = FORMAT_VERSION + 1

    with pytest.raises(ValueError, match=r"newer than this release.*Upgrade"):
        sf.load(path)


def test_other_netcdf_file_raises(tmp_path):
    xr.Dataset({"x": ("row", [1.0])}).to_netcdf(tmp_path / "data.nc", engine="h5netcdf")

    with pytest.raises(ValueError, match="not a result that steadfact saved"):
        sf.load(tmp_path / "data.nc")


@pytest.mark.parametrize(
    ("root", "message"),
    [
        ({"$object": "collections.Counter"}, "not registered"),
        ({"$type": "Counter"}, "damaged"),
        ({"$type": "ufunc", "name": "load"}, "not a ufunc"),
        ({"$type": "numpyro_distribution", "name": "kl_divergence", "arguments": {}}, "damaged"),
        ([1], "not a result"),
    ],
)
def test_file_cannot_name_an_arbitrary_class_or_function(root, message, tmp_path):
    path = tmp_path / "result.nc"
    sf.save(ValueResult(None), path)
    json_bytes = json.dumps({"root": root, "user_objects": [], "crc32": {}}).encode()
    with h5py.File(path, "r+") as file:
        file["state"].attrs.update(json=np.bytes_(json_bytes), json_crc32=zlib.crc32(json_bytes))

    with pytest.raises(ValueError, match=message):
        sf.load(path)


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
def test_failed_write_leaves_the_existing_file_unchanged(table_study, tmp_path):
    path = tmp_path / "result.nc"
    sf.save(table_study, path)
    path.chmod(0o600)
    original_contents = path.read_bytes()
    program = (
        "import resource, sys, steadfact as sf\n"
        "study = sf.load(sys.argv[1])\n"
        "sys.dont_write_bytecode = True\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))\n"
        "sf.save(study, sys.argv[1])"
    )

    process = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)

    assert process.returncode == 1
    assert "File too large" in process.stderr
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [original_contents]
    sf.save(table_study.fit, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
