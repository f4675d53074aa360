"""Values in the state of a user's class either load unchanged or make `save` raise."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd
import pytest

import steadfact as sf
from steadfact.protocol import RankLimit
from steadfact.results import Result, Variable, register_saved_type

MASKED_ARRAY = np.ma.masked_array([1.0, 2.0], [False, True])


@register_saved_type("test_value_holder", fields=("value",))
@dataclass(frozen=True)
class ValueHolder(Result):
    value: object

    def summary(self):
        return pd.DataFrame()


def test_status_round_trips(tmp_path):
    sf.save(ValueHolder([sf.Status.DEGENERATE]), tmp_path / "x.nc")

    assert sf.load(tmp_path / "x.nc").value[0] is sf.Status.DEGENERATE


@pytest.mark.parametrize(
    ("value", "type_name"),
    [
        (IntEnum("Level", "LOW HIGH").LOW, "Level"),
        ({"limit": RankLimit(2, "there are two columns")}, "RankLimit"),
        (MASKED_ARRAY, "MaskedArray"),
        (Variable(("row",), MASKED_ARRAY), "MaskedArray"),
    ],
)
def test_value_that_would_lose_its_type_is_rejected(tmp_path, value, type_name):
    with pytest.raises(ValueError, match=f"state/value.*would not restore its type, {type_name}"):
        sf.save(ValueHolder(value), tmp_path / "x.nc")

    assert not list(tmp_path.iterdir())
