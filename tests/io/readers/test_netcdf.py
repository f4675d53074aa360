"""Groups, calendars and default fill values of netCDF files."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from steadfact import read

MATRIX = np.random.default_rng(0).normal(size=(3, 2))
DIMENSIONS = ("time", "site")


def test_vectors_belong_to_the_dimensions_of_their_group(tmp_path):
    groups = {
        "/": xr.Dataset(coords={"site": ["north", "south"]}),
        "a": xr.Dataset({"x": (DIMENSIONS, MATRIX), "rain": ("time", [0, 0, 1])}, {"time": [1, 2, 3]}),
        "b": xr.Dataset({"x": (DIMENSIONS, -MATRIX), "wind": ("time", [5, 5, 6])}, {"time": [7, 8, 9]}),
    }
    xr.DataTree.from_dict(groups).to_netcdf(tmp_path / "x.nc")

    dataset = read(tmp_path / "x.nc", key="b/x")

    assert_array_equal(dataset.data, -MATRIX)
    assert dataset.data.columns.tolist() == ["north", "south"]
    assert dataset.covariates.to_dict() == {"b/wind": {7: 5, 8: 5, 9: 6}}
    with pytest.raises(ValueError, match=r"'a/x'.*'b/x'.*key="):
        read(tmp_path / "x.nc")


def test_root_group_is_the_default(tmp_path):
    cube = np.random.default_rng(0).normal(size=(3, 2, 4))
    xr.Dataset({"x": (DIMENSIONS, MATRIX)}).to_netcdf(tmp_path / "x.nc")
    xr.Dataset({"y": ((*DIMENSIONS, "run"), cube)}).to_netcdf(tmp_path / "x.nc", "a", group="raw")

    dataset = read(tmp_path / "x.nc")

    assert_array_equal(dataset.data, MATRIX)
    assert "Did not read the groups '/raw'" in repr(dataset)
    assert_array_equal(read(tmp_path / "x.nc", key="raw/y", slices="run"), np.moveaxis(cube, 2, 0))


@pytest.mark.parametrize(
    ("units", "calendar", "expected"),
    [
        ("days since 2000-02-28", "standard", pd.Timestamp("2000-03-01")),
        ("days since 2000-02-28", "360_day", "2000-02-30 00:00:00"),
        ("days since 2000-02-28", "noleap", "2000-03-02 00:00:00"),
        ("months since 2000-01-01", "standard", 2),
        ("days since planting", "standard", 2),
        ("days since 2000-01-01", "martian", 2),
    ],
)
def test_times_label_rows(tmp_path, units, calendar, expected):
    time = ("time", [0, 1, 2], {"units": units, "calendar": calendar, "bounds": "time_bounds"})
    variables = {"x": (DIMENSIONS, MATRIX), "time_bounds": (("time", "side"), [[0, 1], [1, 2], [2, 3]])}
    xr.Dataset(variables, {"time": time}).to_netcdf(tmp_path / "x.nc")

    dataset = read(tmp_path / "x.nc")

    assert_array_equal(dataset.data, MATRIX)
    assert dataset.data.index[2] == expected


def test_missing_time_in_360_day_calendar_stays_missing(tmp_path):
    sown = ("time", [1, np.nan, 3], {"units": "days since 2000-01-01", "calendar": "360_day"})
    xr.Dataset({"x": (DIMENSIONS, MATRIX), "sown": sown}).to_netcdf(tmp_path / "x.nc")

    assert read(tmp_path / "x.nc").covariates["sown"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize(("name", "engine"), [("x.nc", "scipy"), ("x.nc", "h5netcdf"), ("x.h5", "h5netcdf")])
@pytest.mark.parametrize(
    ("dtype", "stored", "attributes", "expected"),
    [
        ("f4", 9.969209968386869e36, {}, np.nan),
        ("f8", 9.969209968386869e36, {"missing_value": -1.0}, np.nan),
        ("i2", -32767, {"scale_factor": 0.5}, np.nan),
        ("i4", -2147483647, {}, np.nan),
        ("i2", -32767, {"_FillValue": np.int16(-1)}, -32767),
        ("i1", -127, {}, -127),
    ],
)
def test_default_fill_value_is_missing(tmp_path, name, engine, dtype, stored, attributes, expected):
    array = xr.DataArray(np.array([[1, 2], [3, stored]], dtype), attrs=attributes, name="x")
    array.encoding = {} if "_FillValue" in attributes else {"_FillValue": None}
    array.to_netcdf(tmp_path / name, engine=engine)

    expected_values = np.array([[1, 2], [3, expected]]) * attributes.get("scale_factor", 1)
    assert_array_equal(read(tmp_path / name).data, expected_values)
