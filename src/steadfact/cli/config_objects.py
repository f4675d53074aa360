"""Construction of priors, constraints and other objects from their TOML tables."""

from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from importlib import import_module
from inspect import Parameter, isabstract, signature

import steadfact as sf
from steadfact.cli.options import PRIOR_CLASSES

# The arguments of a prior that take a NumPyro distribution.
_PRIOR_SITES = ("W", "mu", "sigma")
_CLR_PREFIX = "clr:"


def validate_keys(keys: Iterable[str], valid_keys: Collection[str], location: str) -> None:
    """Raise ValueError for an unknown key, which would otherwise leave its setting at the default."""
    for key in keys:
        if key not in valid_keys:
            close_matches = get_close_matches(key, valid_keys, n=1)
            suggestion = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
            raise ValueError(
                f"{location} has no setting {key!r}.{suggestion} Its settings are: {', '.join(valid_keys)}."
            )


def construct_object[T](cls: Callable[..., T], arguments: Mapping[str, object], location: str) -> T:
    """Call `cls` with `arguments`. Errors name `location`, the table's position in the config file."""
    # An annotation may name a type that is imported only for type checking.
    all_parameters = signature(cls, annotation_format=Format.FORWARDREF).parameters
    parameters = {
        name: parameter
        for name, parameter in all_parameters.items()
        if not name.startswith("_") and parameter.kind is not Parameter.VAR_KEYWORD
    }
    validate_keys(arguments, parameters, location)
    for name, parameter in parameters.items():
        if parameter.default is Parameter.empty and name not in arguments:
            raise ValueError(f"{location} needs the setting {name!r}.")
    try:
        return cls(**arguments)
    except TypeError as error:
        raise ValueError(f"{location} has a setting of the wrong type: {error}.") from None


def _construct_by_kind(value: object, classes: Mapping[str, type], location: str) -> object:
    """Construct one of `classes` from {kind = "Name", argument = ...}, or from its name alone."""
    arguments = dict(value) if isinstance(value, dict) else {"kind": value}
    kind = arguments.pop("kind", None)
    # "l2_ball" and "l2-ball" both select L2Ball.
    normalized_kind = str(kind).lower().replace("_", "").replace("-", "")
    class_name = {name.lower(): name for name in classes}.get(normalized_kind)
    if class_name is None:
        raise ValueError(f"{location} needs a kind, one of: {', '.join(classes)}. Got {kind!r}.")
    return construct_object(classes[class_name], arguments, f"{class_name} in {location}")


def _find_public_classes(module_name: str, predicate: Callable[[type], bool]) -> dict[str, type]:
    module = import_module(module_name)
    # Access to scikit-learn's experimental Halving classes raises ImportError.
    members = {name: getattr(module, name) for name in module.__all__ if "Halving" not in name}
    return {
        name: member for name, member in members.items() if isinstance(member, type) and predicate(member)
    }


def _to_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _build_distribution(value: object, site: str) -> object:
    import numpy as np

    classes = _find_public_classes("numpyro.distributions", lambda cls: hasattr(cls, "log_prob"))
    if isinstance(value, dict):
        value = {
            key: np.array(item, float) if isinstance(item, list) else item for key, item in value.items()
        }
    return _construct_by_kind(value, classes, f"model.prior.{site}")


def build_prior(value: object) -> object:
    """Build a prior from a boolean, a class name or a table, whose default kind is Prior."""
    if isinstance(value, bool):
        return sf.Prior() if value else None
    if isinstance(value, dict):
        distributions = {
            site: _build_distribution(value[site], site) for site in _PRIOR_SITES if site in value
        }
        value = {"kind": "Prior"} | value | distributions
    return _construct_by_kind(value, {name: getattr(sf, name) for name in PRIOR_CLASSES}, "model.prior")


def replace_prior_class(prior: object, class_name: str, location: str) -> object:
    """Build the prior `class_name` with the arguments that are set in `prior`, which may be None."""
    arguments = {}
    if isinstance(prior, sf.Prior):
        values = {field.name: getattr(prior, field.name) for field in fields(prior) if field.repr}
        arguments = {name: value for name, value in values.items() if value is not None}
    return construct_object(getattr(sf, class_name), arguments, location)


def build_rotation(value: object) -> object:
    """Build a Target from a table. The name of a rotation is returned unchanged."""
    if not isinstance(value, dict):
        return value
    return _construct_by_kind({"kind": "Target"} | value, {"Target": sf.Target}, "model.rotation")


def build_constraints(value: object) -> dict[str, list[object]]:
    """Build the constraints of each mode."""
    if not isinstance(value, dict):
        raise ValueError(
            'model.constraints must be a table by mode, such as B = [{kind = "L1", strength = 0.1}].'
        )
    classes = _find_public_classes("steadfact.constraints", lambda cls: cls.__name__ != "Constraint")
    return {
        mode: [_construct_by_kind(item, classes, f"model.constraints.{mode}") for item in _to_list(items)]
        for mode, items in value.items()
    }


def _build_step(value: object) -> object:
    if isinstance(value, dict):
        classes = _find_public_classes("steadfact.preprocess", lambda cls: cls.__name__ != "Step")
        return _construct_by_kind(value, classes, "study.preprocess")
    if isinstance(value, str) and value.startswith(_CLR_PREFIX):
        try:
            return sf.preprocess.CLR(float(value.removeprefix(_CLR_PREFIX)))
        except ValueError:
            raise ValueError(
                f"clr takes a pseudocount that is not negative, as in clr:0.5; got {value!r}."
            ) from None
    return value


def build_steps(value: object) -> list[object]:
    """Build preprocessing steps from tables or "clr:PSEUDOCOUNT". Other names are left to the library."""
    return [_build_step(item) for item in _to_list(value)]


def build_splitter(value: object) -> object:
    """Build one of scikit-learn's splitters."""
    classes = _find_public_classes(
        "sklearn.model_selection", lambda cls: hasattr(cls, "split") and not isabstract(cls)
    )
    return _construct_by_kind(value, classes, "study.splitter")
