import pytest

import steadfact as sf
from tests import saved_fixtures
from tests.io.value_result import ValueResult


@pytest.fixture(scope="session")
def saved_results():
    return saved_fixtures.make_results()


@pytest.fixture
def round_trip(tmp_path):
    """A function that saves a result and loads it."""

    def save_and_load(result, **load_options):
        sf.save(result, tmp_path / "result.nc")
        return sf.load(tmp_path / "result.nc", **load_options)

    return save_and_load


@pytest.fixture
def round_trip_value(round_trip):
    """A function that saves and loads any value, as the state of a result."""
    return lambda value, **load_options: round_trip(ValueResult(value), **load_options).value
