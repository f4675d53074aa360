"""The defaults of `Result`, and the registration of saved types."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import steadfact as sf
from steadfact.results import Result, register_saved_type
from steadfact.results.state import get_saved_type


@dataclass(frozen=True)
class MeanModel:
    trim: float = 0.1
    weights: np.ndarray | None = None


@dataclass(frozen=True, repr=False)
class MeanFit(Result):
    model: MeanModel
    seed: int = 7

    def summary(self):
        return pd.DataFrame({"mean": [1.23456, np.nan]}, ["<b>", "y"])


def test_a_subclass_needs_only_a_summary():
    fit = MeanFit(MeanModel(weights=np.ones(2)))

    assert repr(fit).split() == ["MeanFit", "mean", "<b>", "1.235", "y", "NaN"]
    assert "&lt;b&gt;" in fit._repr_html_()
    assert json.dumps(fit.to_dict(), allow_nan=False) == (
        '{"summary": [{"index": "<b>", "mean": 1.23456}, {"index": "y", "mean": null}]}'
    )
    assert fit.describe_settings() == {"model": "MeanModel", "trim": "0.1", "seed": "7"}
    assert fit.describe_methods() == f"All computations used steadfact {sf.__version__}, with seed 7."


def test_editing_the_versions_leaves_the_result_unchanged():
    fit = MeanFit(MeanModel())

    fit.versions.clear()

    assert fit.versions["steadfact"] == sf.__version__


def test_registration_does_not_extend_to_subclasses():
    class ScaledRidge(sf.constraints.Ridge):
        pass

    assert get_saved_type(sf.constraints.Ridge).name == "ridge"
    assert get_saved_type(ScaledRidge) is None


def test_a_built_in_saved_name_cannot_be_taken():
    built_in = get_saved_type(sf.constraints.Ridge)

    with pytest.raises(ValueError, match="name='ridge' is the saved name of a built-in type"):
        register_saved_type("ridge", fields=("trim",))(MeanModel)

    assert get_saved_type("ridge") is built_in


def test_a_saved_type_needs_fields_or_state_methods():
    with pytest.raises(ValueError, match="MeanModel must define to_state and from_state"):
        register_saved_type("mean_model")(MeanModel)
