"""Validation of scalar arguments."""

import pytest

from steadfact.data.validation.scalars import validate_integer


def test_integer_maximum_is_inclusive():
    assert validate_integer("starts", 1000, 1, maximum=1000) == 1000
    with pytest.raises(ValueError, match="starts must be at most 1,000; got 1,001"):
        validate_integer("starts", 1001, 1, maximum=1000)
