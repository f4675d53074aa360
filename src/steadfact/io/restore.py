"""The last step of `load`, for every format: from a tree of `SavedObject`s to instances."""

from dataclasses import replace
from importlib import import_module

from steadfact.io.placeholders import create_unregistered_placeholder
from steadfact.io.saved_object import SavedObject
from steadfact.results.base import Result, restore_versions
from steadfact.results.state import SavedType, get_saved_type

#: Importing these modules registers every built-in saved type. A file never names a module.
BUILT_IN_MODULES = (
    "steadfact.preprocess",
    "steadfact.factor.model",
    "steadfact.factor.priors.structured_priors",
    "steadfact.parafac2.model",
    "steadfact.replicability.select_rank",
    "steadfact.factor.posterior.result",
)


def find_saved_type(name: str) -> SavedType | None:
    """Look up a saved type, importing built-in modules only until it is registered."""
    for module_name in BUILT_IN_MODULES:
        if get_saved_type(name) is not None:
            break
        import_module(module_name)
    return get_saved_type(name)


def restore_objects(tree: object) -> object:
    """Replace each `SavedObject` in `tree` by an instance. One that occurs twice gives one instance."""
    instances: dict[SavedObject, object] = {}

    def restore_value(value: object) -> object:
        if isinstance(value, SavedObject):
            if value not in instances:
                state = {key: restore_value(item) for key, item in value.state.items()}
                instances[value] = _create_instance(replace(value, state=state))
            return instances[value]
        if isinstance(value, dict):
            return {restore_value(key): restore_value(item) for key, item in value.items()}
        if type(value) is list or type(value) is tuple:
            return type(value)(map(restore_value, value))
        return value

    return restore_value(tree)


def _create_instance(saved_object: SavedObject) -> object:
    if saved_object.factory is not None:
        return saved_object.factory(saved_object.state)
    saved_type = find_saved_type(saved_object.name)
    if saved_type is None:
        return create_unregistered_placeholder(saved_object)
    instance = saved_type.from_state(saved_object.state)
    if isinstance(instance, Result) and saved_object.versions is not None:
        restore_versions(instance, saved_object.versions)
    return instance
