"""Users' functions and classes in saved results."""

from dataclasses import dataclass

import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import steadfact as sf
from steadfact.io import restore
from steadfact.results import Result, register_saved_type
from tests import saved_fixtures
from tests.io.value_result import ValueResult
from tests.third_model import PCA

ignore_fit_warnings = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")


@dataclass(frozen=True)
class LowerBound(sf.constraints.Constraint):
    floor: float

    def prox(self, values, weight):
        return values.clip(self.floor)


@register_saved_type("test_registered_constraint", fields=("floor",))
class RegisteredLowerBound(LowerBound):
    pass


@pytest.fixture
def unregister_type(monkeypatch):
    """A function that hides a saved type from `load`, as if its module had not been imported."""

    def hide_type(hidden_name):
        get_saved_type = restore.get_saved_type
        monkeypatch.setattr(
            restore, "get_saved_type", lambda name: None if name == hidden_name else get_saved_type(name)
        )

    return hide_type


@ignore_fit_warnings
def test_function_is_saved_by_name_and_required_only_when_called(saved_results, round_trip):
    study = saved_results["factor-study"]
    message = "doubled, which was saved by name only"

    loaded = round_trip(study)

    assert repr(loaded) == repr(study)
    with pytest.raises(ValueError, match=message):
        loaded.fit.transform(saved_fixtures.make_table())
    with pytest.raises(ValueError, match=message):
        loaded.subset_fit(1, 0)
    assert repr(round_trip(loaded).fit) == repr(study.fit)
    restored = round_trip(loaded, functions=[saved_fixtures.doubled])
    assert_allclose(restored.subset_fit(1, 0).loadings, study.subset_fit(1, 0).loadings)


def test_unused_function_raises(round_trip_value):
    with pytest.raises(ValueError, match=r"does not need len\. It names \['abs'\]"):
        round_trip_value(abs, functions=[len])


def test_ambiguous_function_name_raises(round_trip_value):
    functions = [lambda: 1, lambda: 2]

    with pytest.raises(ValueError, match="has 2 objects named <lambda>"):
        round_trip_value(functions, functions=functions[:1])


def test_placeholder_has_no_optional_methods(round_trip_value):
    assert not hasattr(round_trip_value(abs), "held_out")


def test_scikit_learn_step_is_restored_from_its_transform_method(table, round_trip):
    fit = sf.FactorAnalysis().fit(table, 3, preprocess=StandardScaler())

    loaded = round_trip(fit, functions=[StandardScaler().fit(table.to_numpy()).transform])

    assert_allclose(loaded.transform(table), fit.transform(table), atol=1e-12)


def test_constraint_placeholder_is_not_ignored(round_trip_value):
    model = round_trip_value(sf.Parafac2(constraints={"C": LowerBound(0.1)}))

    with pytest.raises(ValueError, match=r"LowerBound\(floor=0.1\), which was saved by name"):
        model.fit(saved_fixtures.make_slices(), 1)


@ignore_fit_warnings
def test_study_of_unregistered_model_keeps_its_scores(table, round_trip, tmp_path):
    study = sf.select_rank(PCA(), table.to_numpy(), range(1, 8))

    loaded = round_trip(study)

    assert repr(loaded) == repr(study)
    sf.write_report(loaded, tmp_path / "report.html")
    with pytest.raises(ValueError, match="by name only"):
        loaded.subset_fit(1, 0)


def test_saving_an_unregistered_result_raises(tmp_path):
    class UnregisteredResult(Result):
        pass

    with pytest.raises(ValueError, match=r"UnregisteredResult.*not registered.*register_saved_type"):
        sf.save(UnregisteredResult(), tmp_path / "result.nc")
    assert not list(tmp_path.iterdir())


def test_loading_an_unregistered_result_raises(round_trip, unregister_type):
    unregister_type("test_value_result")

    with pytest.raises(ValueError, match=r"'test_value_result', which is not registered\. Import the module"):
        round_trip(ValueResult(1))


def test_unregistered_nested_type_is_preserved(round_trip_value, unregister_type, monkeypatch):
    unregister_type("test_registered_constraint")
    model = round_trip_value(sf.Parafac2(constraints={"C": RegisteredLowerBound(0.1)}))
    with pytest.raises(ValueError, match=r"'test_registered_constraint'.*Import the module"):
        model.fit(saved_fixtures.make_slices(), 1)
    monkeypatch.undo()

    assert round_trip_value(model) == sf.Parafac2(constraints={"C": RegisteredLowerBound(0.1)})
