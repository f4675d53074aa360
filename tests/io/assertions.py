"""Comparison of loaded objects with the originals."""

import datetime as dt
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from steadfact import FactorFit


def get_attributes(instance):
    """Return the instance's attributes, except caches."""
    attributes = {
        name: value
        for name, value in vars(instance).items()
        if name != "_cache" and not isinstance(getattr(type(instance), name, None), cached_property)
    }
    if isinstance(instance, FactorFit):
        # A fit is saved with the correction that follows from this attribute.
        del attributes["row_dependence"]
        attributes["dependence_correction"] = instance.dependence_correction
    return attributes


def assert_deep_equal(actual, expected):
    """Compare every attribute and its type, independently of what `to_state` declares."""
    if actual is expected:
        return
    assert type(actual) is type(expected) or isinstance(expected, Mapping | dt.datetime | dt.timedelta)
    if isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pd.DataFrame):
        # Format 1 did not store frequencies. test_labels.py checks those of format 2.
        pd.testing.assert_frame_equal(actual, expected, check_exact=True, check_freq=False)
    elif isinstance(expected, np.ndarray | np.generic | float):
        assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, Mapping):
        assert_deep_equal(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_deep_equal(actual_item, expected_item)
    elif type(expected).__module__.startswith("steadfact"):
        for name, value in get_attributes(expected).items():
            try:
                assert_deep_equal(getattr(actual, name), value)
            except AssertionError as error:
                error.add_note(f"in {type(expected).__name__}.{name}")
                raise
    else:
        assert actual == expected
