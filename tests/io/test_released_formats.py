"""Files of every released format still open, and the saved names do not change."""

import json
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from pandas.testing import assert_index_equal

import steadfact as sf
from steadfact.io.format1.decoding import read_nodes_and_pools
from steadfact.io.format1.migration import Format1Contents
from steadfact.io.format1.registry import CONVERTERS
from steadfact.io.netcdf import FORMAT_VERSION
from steadfact.io.restore import restore_objects
from tests import saved_fixtures
from tests.io.assertions import assert_deep_equal
from tests.saved_fixtures import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")

FIXTURE_PATHS = sorted(FIXTURE_DIRECTORY.glob("*.nc"))
LAYOUT_PATH = FIXTURE_DIRECTORY / f"layout-{FORMAT_VERSION}.json"


def assert_json_close(actual, expected):
    """Compare JSON values. `actual` may have further keys, which later releases can add."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_json_close(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_json_close(actual_item, expected_item)
    elif type(expected) is float:
        assert actual == pytest.approx(expected, abs=1e-9, rel=1e-6)
    else:
        assert actual == expected


def make_fixture_data(name):
    if name.startswith("labeled"):
        return saved_fixtures.make_labeled_slices()
    if name.startswith("parafac2"):
        return saved_fixtures.make_slices()
    table = saved_fixtures.make_table()
    return table if name.startswith("factor-study") else np.log(table)


@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=lambda path: path.stem)
def test_released_file_loads_exports_and_saves_again(path, tmp_path, round_trip):
    functions = [saved_fixtures.doubled] if path.stem.startswith("factor-study") else []
    expected = json.loads(path.with_suffix(".json").read_text())
    data = make_fixture_data(path.stem)

    loaded = sf.load(path, functions=functions)
    reloaded = round_trip(loaded, functions=functions)

    assert reloaded.versions == loaded.versions
    for result in (loaded, reloaded):
        assert_json_close(result.to_dict(), expected)
        assert len(sf.write_tables(result, tmp_path, data=data)) >= 5
        if isinstance(result, sf.Study):
            assert sf.factor_match_score(result.subset_fit(1, 0), result.refit(1)) > 0.9
    sf.write_report(loaded, tmp_path / "report.html")
    assert "<h2>Methods" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("format_version", range(1, FORMAT_VERSION + 1))
def test_released_file_keeps_time_zones_and_arrow_dtypes(format_version):
    fit = sf.load(FIXTURE_DIRECTORY / f"labeled-fit-{format_version}.nc")

    for actual, expected in zip(fit.labels.rows, saved_fixtures.make_row_labels().values(), strict=True):
        # Format 1 did not store the frequency.
        assert_index_equal(actual, expected, check_freq=format_version > 1)


def test_format_1_priors_constraints_and_steps_are_converted():
    # This file holds only a state group: `make_settings()`, as encoded by steadfact 0.5.0.
    with h5py.File(FIXTURE_DIRECTORY / "settings-1.h5") as file:
        contents = Format1Contents(*read_nodes_and_pools(file))

    assert_deep_equal(restore_objects(contents.decode_tree([])), saved_fixtures.make_settings())


def test_every_converter_names_a_format_1_class():
    assert CONVERTERS.keys() <= json.loads((FIXTURE_DIRECTORY / "layout-1.json").read_text()).keys()


def test_saved_type_names_and_keys_are_unchanged(saved_results):
    """Renaming or removing a key needs a new format. A new key needs a default in `from_state`."""
    actual = saved_fixtures.describe_layout([*saved_results.values(), *saved_fixtures.make_settings()])

    assert actual == json.loads(LAYOUT_PATH.read_text())


def run_in_new_process(program):
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return set(process.stdout.split())


def test_load_registers_every_built_in_type_without_heavy_imports():
    type_names = sorted(json.loads(LAYOUT_PATH.read_text()))
    module_names = run_in_new_process(
        "import sys, steadfact as sf\n"
        "from steadfact.io.restore import find_saved_type\n"
        f"for path in {list(map(str, FIXTURE_PATHS))}: sf.load(path)\n"
        f"assert all(map(find_saved_type, {type_names}))\n"
        "print(*sys.modules)"
    )

    assert not module_names & {"numpyro", "xarray", "bokeh", "sklearn", "tensorly"}


def test_layout_covers_every_built_in_type():
    source_directory = Path(sf.__file__).parent
    pattern = re.compile(r'^@?register_saved_type\(\s*"(\w+)"', re.MULTILINE)
    sources = [path.read_text(encoding="utf-8") for path in source_directory.rglob("*.py")]

    type_names = {name for source in sources for name in pattern.findall(source)}

    # An enum is saved as its value, so it has no keys.
    assert type_names - {"status"} == set(json.loads(LAYOUT_PATH.read_text()))


def test_format_1_complex_labels_are_recovered_from_their_names():
    nodes = [
        ["absent", "1j"],
        ["absent", "(0.5-2j)"],
        ["objects", "<c16", [2], [[0], [1]]],
        ["index", [2], None],
    ]
    contents = Format1Contents(nodes, pools={})

    labels = contents.decode_tree(contents.create_placeholders())

    assert labels.tolist() == [1j, 0.5 - 2j]
