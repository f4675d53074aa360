"""The encoding of values in format 2, and its layout as other programs see it."""

import json
import tracemalloc
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import steadfact as sf
from steadfact.results import Variable
from tests.io.value_result import ValueResult

MATRIX = np.arange(6.0).reshape(2, 3)
ARRAYS = {
    "c_order": MATRIX,
    "fortran_order": np.asfortranarray(MATRIX),
    "strided": MATRIX[:, ::2],
    "big_endian": MATRIX.astype(">f8"),
    "non_finite": np.array([np.nan, np.inf, -0.0]),
    "float16": MATRIX.astype(np.float16),
    "complex": MATRIX * 1j,
    "uint64": np.array([2**64 - 1], np.uint64),
    "bool": MATRIX > 2,
    "datetime": np.array(["2024-01-01", "NaT"], "datetime64[D]"),
    "timedelta": np.array([1, -2], "timedelta64[ns]"),
    "text": np.array([["a", "größe"], ["", "d"]]).T,
    "bytes": np.array([b"\xff", b"ab"]),
    "object": np.array([1, "a", None], object),
    "empty": np.empty((0, 3)),
    "zero_dimensional": np.array(1.5, np.float32),
}


def save_and_open_datatree(result, directory):
    sf.save(result, directory / "result.nc")
    with warnings.catch_warnings(action="error"), xr.open_datatree(directory / "result.nc") as tree:
        return tree.load()


@pytest.mark.parametrize("name", ARRAYS)
def test_array_keeps_dtype_and_memory_order_and_is_read_only(name, round_trip_value):
    expected = ARRAYS[name]

    # The two arrays share one variable.
    for actual in round_trip_value([expected, expected.view()]):
        assert_array_equal(actual, expected, strict=True)
        assert actual.flags.fnc == expected.flags.fnc
        assert not actual.flags.writeable


def test_plain_values_keep_their_types(round_trip_value):
    expected = {
        "numbers": [1, 1.0, True, 2**70, float("nan"), float("-inf"), np.float32(0.1), np.int8(3), np.True_],
        "collections": ([], (), {}, {1}, frozenset({2})),
        "keys": {1: "a", (2, "b"): None, pd.Timestamp("2024-01-01"): 0},
        "reserved_keys": {"$ref": 0, "$object": "study"},
        "ufunc": np.log1p,
    }

    assert repr(round_trip_value(expected)) == repr(expected)


def test_jax_array_loads_as_numpy_array(round_trip_value):
    assert_array_equal(round_trip_value(jnp.ones(2, jnp.float32)), np.ones(2, np.float32), strict=True)


def test_numpyro_distribution_keeps_its_parameters(round_trip_value):
    scale = np.array([[0.1], [0.2]])

    prior = round_trip_value(sf.Prior(W=dist.Laplace(0, scale), sigma=dist.Gamma(2, 3.0)))

    assert isinstance(prior.W, dist.Laplace)
    assert_array_equal(prior.W.scale, scale, strict=True)
    assert isinstance(prior.sigma, dist.Gamma)
    assert (prior.sigma.concentration, prior.sigma.rate) == (2, 3.0)


def test_shared_values_are_stored_once(round_trip_value):
    shared_values = [MATRIX, pd.Index(["a"]), ValueResult(1), len]

    first, second = round_trip_value([shared_values, list(shared_values)])

    assert list(map(id, first)) == list(map(id, second))


def test_variables_are_named_after_state_keys_and_dimensions(tmp_path):
    value = {"loadings": Variable(("feature", "factor"), MATRIX), "rank": 3}

    tree = save_and_open_datatree(ValueResult(value), tmp_path)

    assert tree["state/value/loadings"].dims == ("feature", "factor")
    assert_array_equal(tree["state/value/loadings"], MATRIX)
    root = json.loads(tree["state"].attrs["json"])["root"]
    assert root["$object"] == "test_value_result"
    assert root["value"]["rank"] == 3
    assert root["value"]["loadings"]["$variable"] == "/state/value/loadings"


def test_arrays_in_a_list_are_concatenated(tmp_path):
    matrices = [MATRIX + offset for offset in range(100)]
    value = [{"B": Variable(("row", "component"), matrix)} for matrix in matrices]

    tree = save_and_open_datatree(ValueResult(value), tmp_path)

    assert list(tree["state/value"].data_vars) == ["B"]
    assert tree["state/value/B"].dims == ("row", "component")
    assert_array_equal(tree["state/value/B"], np.vstack(matrices))


def test_long_labels_and_table_columns_are_variables(tmp_path):
    labels = [f"é{position}" for position in range(50)]
    table = pd.DataFrame({"score": np.arange(50.0), "is_even": [True, False] * 25}, index=labels)

    group = save_and_open_datatree(ValueResult(table), tmp_path)["state/value"]

    assert group["index"].values.tolist() == labels
    assert_array_equal(group["score"], table["score"], strict=True)
    assert_array_equal(group["is_even"], table["is_even"], strict=True)


def test_conflicting_names_give_a_valid_datatree(tmp_path):
    main_arrays = {
        "feature": Variable(("feature",), np.array(["a", "b\0"], object)),
        "state": Variable(("feature", "factor"), np.empty((2, 0))),
    }
    value = {
        "feature": {"feature": Variable(("feature",), np.arange(5.0))},
        "square": Variable(("factor", "factor"), np.eye(3)),
        "a/b": np.ones(1),
        "a_b": np.zeros(1),
        "": np.full(1, 2.0),
    }

    tree = save_and_open_datatree(ValueResult(value | {"arrays": ARRAYS}, main_arrays), tmp_path)

    assert tree["feature"].values.tolist() == ["a", "b"]
    loaded = sf.load(tmp_path / "result.nc").value
    assert [loaded[key].item() for key in ("a/b", "a_b", "")] == [1, 0, 2]
    assert_array_equal(loaded["feature"]["feature"], np.arange(5.0))
    assert_array_equal(loaded["square"], np.eye(3))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Variable(("feature",), MATRIX), r"dims=\('feature',\) does not match shape=\(2, 3\)"),
        (np.zeros(2, "i4,f4"), "arrays of dtype .* are not supported"),
    ],
)
def test_invalid_array_raises(value, message, round_trip_value):
    with pytest.raises(ValueError, match=message):
        round_trip_value(value)


def test_save_allocates_about_twice_the_file_size_at_most(tmp_path):
    result = ValueResult([np.ones((500, 500)) for _ in range(4)])
    sf.save(ValueResult(None), tmp_path / "result.nc")

    tracemalloc.start()
    try:
        sf.save(result, tmp_path / "result.nc")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    # BytesIO overallocates by up to an eighth.
    assert peak_bytes < 2.2 * (tmp_path / "result.nc").stat().st_size
