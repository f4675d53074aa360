"""The digests of checkpoint format 1, exactly as steadfact 0.5.0 computed them.

They cover a function's source and the functions of its own module that it calls. They cover no class's code.
"""

import sys
from dataclasses import is_dataclass
from inspect import getattr_static, getsource, isfunction, ismethod, ismodule
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, override

import numpy as np
import pandas as pd

from steadfact.data.dataset import Dataset
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.replicability.code_origin import is_steadfact_module
from steadfact.replicability.digest import (
    CONTAINER_TYPES,
    Digester,
    format_without_addresses,
    get_non_default_fields,
    simplify_container,
)
from steadfact.results.base import Result

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

# The attributes of a module or class that are included if a function names them.
_DATA_TYPES = (int, float, str, list, tuple, dict, np.ndarray, np.generic, pd.Series, pd.DataFrame)
# The names in 0.5.0 of a public module that has moved, and of a field (by class and current name).
_OLD_MODULE_NAMES = {"steadfact.factor.priors.blocks": "steadfact.density.blocks"}
_OLD_FIELD_NAMES = {("Pattern", "_row_count"): "_height"}
# The defaults in 0.5.0 that have changed, by class and field. A digest omits a field at either default.
_OLD_DEFAULTS = {("Parafac2", "starts"): 5}
# The Python version that 0.5.0 ran on, whose bytecode the digests of lambdas contain.
_PYTHON_VERSION = (3, 14)


def _collect_names(code: CodeType) -> set[str]:
    nested_names = (_collect_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested_names)


def _simplify_code(code: CodeType) -> list[object]:
    constants = [_simplify_code(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _simplify_reference(value: object, function: FunctionType, names: list[str]) -> object:
    """Reduce a global or closure variable of `function`. `names` are all the names that its code uses."""
    if isinstance(value, type | ModuleType):
        members = [(name, getattr_static(value, name, None)) for name in names]
        return [value, [(name, member) for name, member in members if isinstance(member, _DATA_TYPES)]]
    if callable(value) and getattr(value, "__module__", None) != function.__module__:
        return getattr(value, "__qualname__", value)
    return value


def _get_old_fields(instance: DataclassInstance) -> dict[str, object]:
    class_names = [cls.__name__ for cls in type(instance).__mro__ if is_steadfact_module(cls.__module__)]
    old_names = {
        name: old for (class_name, name), old in _OLD_FIELD_NAMES.items() if class_name in class_names
    }
    values = get_non_default_fields(instance)
    for (class_name, name), old_default in _OLD_DEFAULTS.items():
        if class_name in class_names and values.get(name) == old_default:
            del values[name]
    return {old_names.get(name, name): value for name, value in values.items()}


class Format1Digester(Digester):
    """Computes the digests of format 1, and records what they covered.

    Attributes
    ----------
    covered_functions : set of function
        The functions whose code entered a digest.
    is_reproducible : bool
        False once a digest has included something that has changed since 0.5.0, such as the source of one of
        steadfact's functions. That digest cannot match the saved one.
    """

    def __init__(self) -> None:
        self.covered_functions: set[FunctionType] = set()
        self.is_reproducible = True

    def _read_code(self, function: FunctionType) -> object:
        if function.__name__ != "<lambda>":
            try:
                return getsource(function)
            except OSError:
                pass
        if sys.version_info[:2] != _PYTHON_VERSION:
            self.is_reproducible = False
        return _simplify_code(function.__code__)

    def _simplify_function(self, function: FunctionType) -> list[object]:
        self.covered_functions.add(function)
        if is_steadfact_module(function.__module__):
            self.is_reproducible = False
        names = sorted(_collect_names(function.__code__))
        global_values = {
            name: _simplify_reference(function.__globals__[name], function, names)
            for name in names
            if name in function.__globals__
        }
        cell_values = [
            _simplify_reference(cell.cell_contents, function, names) for cell in function.__closure__ or ()
        ]
        code = self._read_code(function)
        return [code, function.__defaults__, function.__kwdefaults__, cell_values, global_values]

    @override
    def _simplify_value(self, value: object) -> object:
        if isinstance(value, Result | Dataset | FittedPipeline):
            self.is_reproducible = False  # Their attributes have been renamed.
        if isinstance(value, CONTAINER_TYPES):
            return simplify_container(value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, type):
            return value.__name__
        if ismodule(value):
            return _OLD_MODULE_NAMES.get(value.__name__, value.__name__)
        if isfunction(value):
            return self._simplify_function(value)
        if ismethod(value):
            return [value.__self__, value.__name__]
        if hasattr(value, "__array__"):
            return np.asarray(value)
        if is_dataclass(value) and not isinstance(value, type):
            return [type(value), _get_old_fields(value)]
        if hasattr(value, "get_params"):
            return [type(value), value.get_params(deep=False)]
        if getattr(value, "__dict__", None):
            return [type(value), dict(sorted(vars(value).items()))]
        return format_without_addresses(value)
