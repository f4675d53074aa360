"""Whatever labels `save` accepts, `load` returns equal, with the same dtype, names and frequency."""

import datetime as dt
import enum
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from pandas.testing import assert_frame_equal, assert_index_equal

import steadfact as sf
from tests.io.value_result import ValueResult

# Labels are stored in the JSON up to a length of 32, and as variables beyond it.
LONG_LENGTH = 40
TIME_UNITS = st.sampled_from(["s", "ms", "us", "ns"])
TIME_ZONES = [
    None,
    dt.UTC,
    dt.timezone(dt.timedelta(hours=5, minutes=30)),
    dt.timezone(dt.timedelta(hours=-3), "BRT"),
    ZoneInfo("UTC"),
    ZoneInfo("Europe/Oslo"),
    dateutil.tz.tzutc(),
    dateutil.tz.tzlocal(),
    dateutil.tz.tzoffset("X", -3600),
    dateutil.tz.gettz("America/New_York"),
]
FREQUENCIES = [
    "15min",
    "D",
    "B",
    "W-WED",
    "QE-NOV",
    pd.DateOffset(months=2, days=1),
    pd.offsets.CustomBusinessDay(weekmask="Mon Wed", holidays=["2024-04-01"]),
    pd.offsets.BusinessHour(start="08:00", end="12:00"),
]
DATETIMES = st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2100, 1, 1))
TEXT = st.text(max_size=4)
ARROW_ELEMENTS_BY_TYPE = {
    pa.int16(): st.integers(-9, 9),
    pa.float32(): st.floats(width=32),
    pa.bool_(): st.booleans(),
    pa.string(): TEXT,
    pa.large_string(): TEXT,
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us", "+02:00"): DATETIMES,
    pa.decimal128(7, 2): st.decimals(-999, 999, places=2),
    pa.dictionary(pa.int8(), pa.string(), ordered=True): TEXT,
}
SCALAR_LABELS = st.one_of(
    st.sampled_from([None, pd.NA, pd.NaT, np.float32(0.1), np.str_("a"), np.datetime64("2024-01", "M")]),
    st.sampled_from([pd.Period("2024Q1"), pd.Interval(0, 1.5), pd.Timedelta(1), Path("a/b"), range(3)]),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.complex_numbers(allow_nan=False),
    st.text(st.characters(), max_size=4),
    st.binary(max_size=4),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times(timezones=st.sampled_from(TIME_ZONES[:4])),
    st.timedeltas(),
    st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2100, 1, 1), timezones=st.sampled_from(TIME_ZONES[:4])),
    st.builds(pd.Timestamp, st.integers(0, 2 * 10**18), tz=st.sampled_from(TIME_ZONES)),
    st.tuples(st.integers(), TEXT),
    st.frozensets(st.integers(), max_size=2),
)


def make_nullable_lists(elements):
    return st.lists(st.none() | elements, max_size=4)


def make_object_index(labels):
    return pd.Index(labels, dtype=object, tupleize_cols=False)


def make_arrow_index(values, arrow_type):
    return pd.Index(pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type)))


def make_datetime_index(values, unit, zone):
    index = pd.DatetimeIndex(values).as_unit(unit)
    return index if zone is None else index.tz_localize("UTC").tz_convert(zone)


def make_date_range(length, frequency, zone, unit):
    return pd.date_range("2024-03-29 09:00", periods=length, freq=frequency, tz=zone, unit=unit)


def make_categorical_index(categories, ordered):
    """The first category is unused, and the last label is missing."""
    codes = [*range(len(categories) - 1, 0, -1), -1]
    return pd.CategoricalIndex(pd.Categorical.from_codes(codes, categories, ordered))


def make_multi_index(first_level, second_level):
    return pd.MultiIndex.from_product([first_level, second_level], names=["first", None])[1:]


def repeat_labels(index):
    return index.take(np.arange(LONG_LENGTH) % len(index)) if len(index) else index


NUMPY_INDEXES = numpy_strategies.arrays(
    st.sampled_from(["bool", "int8", "int64", "uint64", "float32", "float64", "complex128", "m8[ms]"]),
    st.integers(0, 4),
).map(pd.Index)
MASKED_INDEXES = st.one_of(
    st.builds(pd.Index, make_nullable_lists(elements), dtype=st.just(dtype))
    for dtype, elements in {
        "boolean": st.booleans(),
        "Int8": st.integers(-128, 127),
        "UInt64": st.integers(0, 2**64 - 1),
        "Float32": st.floats(width=32),
    }.items()
)
STRING_DTYPES = st.builds(
    pd.StringDtype, st.sampled_from(["python", "pyarrow"]), st.sampled_from([pd.NA, np.nan])
)
STRING_INDEXES = st.builds(pd.Index, make_nullable_lists(TEXT), dtype=STRING_DTYPES)
ARROW_INDEXES = st.one_of(
    st.builds(make_arrow_index, make_nullable_lists(elements), st.just(arrow_type))
    for arrow_type, elements in ARROW_ELEMENTS_BY_TYPE.items()
)
DATETIME_INDEXES = st.builds(
    make_datetime_index, make_nullable_lists(DATETIMES), TIME_UNITS, st.sampled_from(TIME_ZONES)
)
#: Strictly increasing, so that they can be categories, levels and the breaks of intervals.
MONOTONIC_INDEXES = st.one_of(
    st.lists(st.integers(-9, 9), min_size=2, max_size=4, unique=True).map(sorted).map(pd.Index),
    st.builds(
        make_date_range,
        st.integers(2, 4),
        st.sampled_from(FREQUENCIES),
        st.sampled_from(TIME_ZONES),
        TIME_UNITS,
    ),
    st.builds(pd.timedelta_range, st.just("1s"), periods=st.just(3), freq=st.just("2h"), unit=TIME_UNITS),
)
UNIQUE_INDEXES = st.one_of(
    st.builds(pd.RangeIndex, st.integers(-3, 0), st.integers(4, 9), st.integers(1, 3)),
    MONOTONIC_INDEXES,
    st.lists(TEXT, min_size=1, max_size=3, unique=True).map(pd.Index),
    st.builds(
        pd.period_range, DATETIMES, periods=st.just(3), freq=st.sampled_from(["2D", "M", "Q-FEB", "h"])
    ),
    st.builds(
        pd.IntervalIndex.from_breaks, MONOTONIC_INDEXES, st.sampled_from(["left", "right", "both", "neither"])
    ),
)
INDEXES_BY_FAMILY = {
    "numpy": NUMPY_INDEXES,
    "masked": MASKED_INDEXES,
    "string": STRING_INDEXES,
    "arrow": ARROW_INDEXES,
    "datetime": DATETIME_INDEXES,
    "object": st.lists(SCALAR_LABELS, max_size=6).map(make_object_index),
    "range_period_interval": UNIQUE_INDEXES,
    "categorical": st.builds(make_categorical_index, UNIQUE_INDEXES, st.booleans()),
    "multi_index": st.builds(make_multi_index, UNIQUE_INDEXES, UNIQUE_INDEXES),
}


def assert_identical_labels(actual, expected):
    assert type(actual) is type(expected)
    assert actual.dtype == expected.dtype
    assert actual.names == expected.names
    assert getattr(actual, "freq", None) == getattr(expected, "freq", None)
    # The reprs also distinguish True from 1, None from NaN, and one time zone from another.
    assert list(map(repr, actual)) == list(map(repr, expected))
    if isinstance(expected, pd.CategoricalIndex):
        assert_identical_labels(actual.categories, expected.categories)
    if isinstance(expected, pd.MultiIndex):
        for actual_level, expected_level in zip(actual.levels, expected.levels, strict=True):
            assert_identical_labels(actual_level, expected_level)


@pytest.mark.parametrize("family", INDEXES_BY_FAMILY)
@settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(data=st.data(), name=st.none() | TEXT | st.tuples(TEXT, st.integers()))
def test_generated_labels_round_trip(family, round_trip_value, data, name):
    index = data.draw(INDEXES_BY_FAMILY[family])
    if index.nlevels == 1:
        index = index.rename(name)
    indexes = [index, repeat_labels(index)]

    for actual, expected in zip(round_trip_value(indexes), indexes, strict=True):
        assert_identical_labels(actual, expected)


EXAMPLE_INDEXES = [
    make_object_index(
        [1, "a", 2.5, None, ("x", 1), b"\xff", dt.date(2024, 1, 31), dt.time(3), Decimal("0.1")]
    ),
    make_object_index([Path("runs/1.csv"), UUID(int=7), Fraction(1, 3)]),
    make_object_index([dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo"))]),
    pd.Index(["", "a\0b", "a\0", "\ud800", "\ud800\udc00", "é"], dtype=object, name=("two", "parts")),
    pd.Index(["a", None]),
    pd.Index(["é", " b ", ""]),
    pd.Index([2**63 + 1], dtype="uint64"),
    pd.Index([0.1, np.inf], dtype="float32"),
    pd.Index([1, None], dtype="Int32"),
    pd.Index(pd.arrays.SparseArray([0.5, np.nan])),
    pd.Index(pd.arrays.SparseArray([1, 2], fill_value=1)),
    pd.RangeIndex(9, 0, -2, name="n"),
    *(pd.date_range("2024-03-30", periods=3, tz=zone) for zone in TIME_ZONES),
    *(pd.date_range("2024-03-29 09:00", periods=3, freq=frequency) for frequency in FREQUENCIES),
    pd.DatetimeIndex(["2024-01-01 00:00:00.000000001", None]),
    pd.timedelta_range("1s", periods=2),
    pd.period_range("2024-01", periods=2, freq="M"),
    pd.interval_range(0, 3),
    pd.CategoricalIndex(["b", "a"], ["b", "a", "c"], ordered=True),
    pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["letter", None]),
    make_arrow_index(["a", "b", "a"], pa.dictionary(pa.int8(), pa.string())),
    make_arrow_index([Decimal("1.50"), None], pa.decimal128(5, 2)),
]


@pytest.mark.parametrize("index", EXAMPLE_INDEXES, ids=lambda index: str(index.dtype)[:32])
def test_example_labels_round_trip(index, round_trip_value):
    indexes = [index, repeat_labels(index)]

    for actual, expected in zip(round_trip_value(indexes), indexes, strict=True):
        assert_identical_labels(actual, expected)


@pytest.mark.parametrize("row_count", [0, 3, LONG_LENGTH])
@pytest.mark.parametrize("columns", [["a/b", "a_b", "$ref", "values"], ["x", "x", 1, None], list("abcd")])
def test_table_keeps_its_labels_and_dtypes(row_count, columns, round_trip_value):
    times = pd.date_range("2024", periods=row_count, tz="UTC")
    values = {0: np.arange(row_count) / 3, 1: times, 2: times.day > 2, 3: pd.Categorical(times.day_name())}
    table = pd.DataFrame(values, index=times).set_axis(columns, axis=1)

    assert_frame_equal(round_trip_value(table), table, check_exact=True)


def test_fit_with_utc_labels_round_trips(table, round_trip):
    labels = pd.date_range("2024-01-01", periods=9, tz="UTC", name="time")

    loaded = round_trip(sf.FactorAnalysis().fit(table.set_axis(labels, axis=1), 3))

    assert_index_equal(loaded.variables, labels)


class Site(enum.Enum):
    NORTH = 1


class CustomTimeZone(dt.tzinfo):
    def utcoffset(self, _):
        return dt.timedelta(hours=1)


@pytest.mark.parametrize(
    "label", [Site.NORTH, ("nested", object()), dt.datetime(2024, 1, 1, tzinfo=CustomTimeZone())]
)
def test_unsupported_label_raises_before_writing(label, tmp_path):
    with pytest.raises(ValueError, match=r"Cannot save state/value: .* Convert such labels"):
        sf.save(ValueResult(make_object_index([label])), tmp_path / "result.nc")
    assert not list(tmp_path.iterdir())
