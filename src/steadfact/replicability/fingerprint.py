"""The digests of checkpoint format 2: of values, and of the user code that is reachable from them.

A value's digest refers to a user's function or class by name only. Each such definition, and each variable
that it reads, has a digest of its own, so that an error message can name what changed. Library code is
identified by name. `code_origin` tells the two kinds of code apart.
"""

import logging
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Buffer, Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, partial, partialmethod, singledispatchmethod
from inspect import getattr_static, isfunction, ismethod, ismodule
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import override
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from steadfact.replicability.bytecode import ImportStatement, find_referenced_names, summarize_code
from steadfact.replicability.code_origin import (
    find_library_name,
    format_library_name,
    is_standard_module,
    is_steadfact_module,
    is_user_class,
    is_user_function,
    is_user_module,
    is_user_package,
)
from steadfact.replicability.digest import (
    CONTAINER_TYPES,
    Digester,
    format_without_addresses,
    get_non_default_fields,
    simplify_container,
)

# `Digester` encodes instances of these, and of their subclasses, without their class.
_DIRECTLY_ENCODED_TYPES = (str, bytes, int, float, list, tuple, np.ndarray)
# Their contents change while a program runs, and do not affect a fit.
_VOLATILE_TYPES = (logging.Logger, WeakKeyDictionary, WeakValueDictionary)
_METHOD_DECORATOR_TYPES = (staticmethod, classmethod, property, cached_property, partialmethod)
_METHOD_DECORATOR_ATTRIBUTES = ("__func__", "fget", "fset", "func", "args", "keywords")
# Library objects that are nested deeper than this are identified by their class, which bounds the traversal
# of an object such as a Dask client. Heuristic: a transformed NumPyro distribution has about four levels.
_MAX_LIBRARY_OBJECT_DEPTH = 12


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_cached_attribute(instance: object, name: str) -> bool:
    """Return whether an attribute is set on first use, by `cached_property` or NumPyro's equivalent."""
    descriptor = getattr_static(type(instance), name, None)
    return isinstance(descriptor, cached_property) or type(descriptor).__name__ == "lazy_property"


def _get_attributes(instance: object) -> dict[str, object]:
    """Return the attributes in an instance's `__dict__` and slots, sorted by name."""
    attributes = dict(getattr(instance, "__dict__", {}))
    for cls in type(instance).__mro__:
        if "__slots__" in vars(cls):
            slot_names = [name for name, item in vars(cls).items() if isinstance(item, MemberDescriptorType)]
            attributes |= {name: getattr(instance, name, None) for name in slot_names}
    names = [name for name in attributes if not (_is_dunder(name) or _is_cached_attribute(instance, name))]
    return {name: attributes[name] for name in sorted(names)}


def _get_closure_values(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not assigned yet.
            values[name] = cell.cell_contents
    return values


def _is_wrapper(value: object) -> bool:
    """Return whether `value` is a decorated function, such as the result of `jax.jit`."""
    return "__wrapped__" in getattr(value, "__dict__", ())


def _is_definition(value: object) -> bool:
    code_types = (type, ModuleType, FunctionType, singledispatchmethod, *_METHOD_DECORATOR_TYPES)
    return isinstance(value, code_types) or _is_wrapper(value)


def _import_user_module(statement: ImportStatement, function: FunctionType) -> ModuleType | None:
    """Execute an import of user code inside `function`, so that it does not matter whether that has run."""
    # If the import fails, the function either never executes it or reports the error itself.
    with suppress(Exception):
        if statement.level or is_user_package(statement.module_name):
            return __import__(
                statement.module_name,
                function.__globals__,
                fromlist=statement.from_names,
                level=statement.level,
            )
    return None


class Fingerprinter(Digester):
    """Computes the digests of values, and collects the user code that they refer to.

    Attributes
    ----------
    user_definitions : list of function, class or module
        The user code that has been reached. It is complete after `compute_code_digests`.
    """

    def __init__(self) -> None:
        self.user_definitions: list[object] = []
        # An entry is a user's function or class, or a variable that one of them reads.
        self._entry_names: dict[Hashable, str] = {}
        self._name_counts: Counter[str] = Counter()
        self._pending_entries: deque[tuple[str, Callable[[], object]]] = deque()
        self._variable_name_by_entry: dict[str, str] = {}
        self._user_modules: list[ModuleType] = []
        self._attribute_names: set[str] = set()
        self._modified_names: set[str] = set()
        self._has_dynamic_lookup = False
        # By id. Holding the instance prevents the reuse of its id.
        self._instance_digests: dict[int, tuple[object, str]] = {}
        self._library_object_depth = 0

    def _add_entry(self, key: Hashable, name: str, get_contents: Callable[[], object]) -> str:
        """Queue an entry unless `key` is known, and return the entry's unique name."""
        if key not in self._entry_names:
            name = name.replace(".<locals>", "")
            self._name_counts[name] += 1
            if self._name_counts[name] > 1:
                name = f"{name} #{self._name_counts[name]}"
            self._entry_names[key] = name
            self._pending_entries.append((name, get_contents))
        return self._entry_names[key]

    def _add_definition(self, definition: FunctionType | type, get_contents: Callable[[], object]) -> str:
        if id(definition) not in self._entry_names:
            self.user_definitions.append(definition)
        return self._add_entry(id(definition), definition.__qualname__, get_contents)

    def _add_variable(self, scope: object, prefix: str, name: str, value: object) -> str:
        entry_name = self._add_entry((id(scope), name), prefix + name, lambda: value)
        self._variable_name_by_entry[entry_name] = name
        return entry_name

    def _replace_variables(self, scope: object, prefix: str, values: dict[str, object]) -> dict[str, object]:
        """Replace each value that is not itself code by the name of an entry for it."""
        return {
            name: value if _is_definition(value) else self._add_variable(scope, prefix, name, value)
            for name, value in sorted(values.items())
        }

    def _describe_user_function(self, function: FunctionType) -> list[object]:
        names = find_referenced_names(function.__code__)
        self._attribute_names |= names.attribute_names
        self._modified_names |= names.modified_names
        self._has_dynamic_lookup |= not names.global_names.isdisjoint({"getattr", "vars"})
        namespace = function.__globals__
        global_values = {
            name: namespace[name] for name in names.global_names if name in namespace and not _is_dunder(name)
        }
        local_values = _get_closure_values(function) | _get_attributes(function)
        return [
            summarize_code(function.__code__),
            function.__defaults__,
            function.__kwdefaults__,
            self._replace_variables(namespace, "", global_values),
            self._replace_variables(function, f"{function.__qualname__}.", local_values),
            [_import_user_module(statement, function) for statement in names.imports],
        ]

    def _describe_user_class(self, cls: type) -> list[object]:
        # Special attributes other than methods are metadata, such as the docstring and the line number.
        members = {
            name: member
            for name, member in vars(cls).items()
            if not _is_dunder(name)
            or ((callable(member) or _is_definition(member)) and not name.startswith("__annotate"))
        }
        return [type(cls), cls.__bases__, self._replace_variables(cls, f"{cls.__qualname__}.", members)]

    def _add_module_members(self) -> None:
        """Queue the members of user modules whose names the user code mentions.

        A module can be passed to another function, so the names of all the functions count for every module.
        """
        for module in self._user_modules:
            for name, member in sorted(vars(module).items()):
                is_reachable = name in self._attribute_names or (
                    self._has_dynamic_lookup and callable(member)
                )
                if is_reachable and not _is_dunder(name):
                    self._add_variable(vars(module), f"{module.__name__}.", name, member)

    def _simplify_module(self, module: ModuleType) -> str:
        if is_steadfact_module(module.__name__):
            return format_library_name(module.__name__, module.__name__.rpartition(".")[2])
        if is_user_module(module) and module not in self._user_modules:
            self._user_modules.append(module)
            self.user_definitions.append(module)
        return module.__name__

    def _simplify_user_instance(self, instance: object) -> list[object]:
        if isinstance(instance, CONTAINER_TYPES):
            return [type(instance), simplify_container(instance)]
        attributes = _get_attributes(instance)
        if is_dataclass(instance) and not isinstance(instance, type):
            field_names = {field.name for field in fields(instance)}
            extras = {name: value for name, value in attributes.items() if name not in field_names}
            return [type(instance), get_non_default_fields(instance), extras]
        if hasattr(type(instance), "get_params"):
            return [type(instance), instance.get_params(deep=False)]  # type: ignore[attr-defined]
        if attributes or type(instance).__repr__ is object.__repr__:
            return [type(instance), attributes]
        # A base class that is implemented in C holds the state.
        return [type(instance), format_without_addresses(instance)]

    def _simplify_library_object(self, value: object) -> object:
        """Reduce a library's instance or closure, which may hold settings and user code."""
        if isfunction(value):
            return [value.__code__.co_qualname, _get_closure_values(value), value.__defaults__]
        if is_dataclass(value) and not isinstance(value, type):
            return [type(value), get_non_default_fields(value)]
        attributes = _get_attributes(value)
        if _is_wrapper(value):
            functions = [item for item in attributes.values() if isfunction(item)]
            return [type(value).__name__, vars(value)["__wrapped__"], functions]
        is_opaque = is_standard_module(type(value).__module__) and not isinstance(
            value, SimpleNamespace | Namespace
        )
        return format_without_addresses(value) if is_opaque or not attributes else [type(value), attributes]

    def _compute_instance_digest(self, instance: object) -> str:
        """Digest each instance once, so that shared and cyclic references take linear time."""
        if id(instance) not in self._instance_digests:
            self._instance_digests[id(instance)] = instance, "cycle"
            outer_depth = self._library_object_depth
            simplified: object
            if is_user_class(type(instance)):
                self._library_object_depth = 0
                simplified = self._simplify_user_instance(instance)
            else:
                self._library_object_depth += 1
                is_too_deep = self._library_object_depth > _MAX_LIBRARY_OBJECT_DEPTH
                simplified = type(instance) if is_too_deep else self._simplify_library_object(instance)
            self._instance_digests[id(instance)] = instance, self.compute_digest(simplified)
            self._library_object_depth = outer_depth
        _, digest = self._instance_digests[id(instance)]
        return digest

    @override
    def _simplify_value(self, value: object) -> object:
        if isinstance(value, type):
            if is_user_class(value):
                return self._add_definition(value, partial(self._describe_user_class, value))
            return format_library_name(value.__module__, value.__qualname__)
        if isfunction(value) and is_user_function(value):
            return self._add_definition(value, partial(self._describe_user_function, value))
        if ismodule(value):
            return self._simplify_module(value)
        if ismethod(value):
            return [value.__self__, value.__func__]
        if isinstance(value, _METHOD_DECORATOR_TYPES):
            return [type(value), [getattr(value, name, None) for name in _METHOD_DECORATOR_ATTRIBUTES]]
        if isinstance(value, singledispatchmethod):
            return value.dispatcher.registry
        if isinstance(value, _VOLATILE_TYPES):
            return type(value)
        if isinstance(value, set | frozenset):
            return sorted(map(self.compute_digest, sorted(value, key=format_without_addresses)))
        if not is_user_class(type(value)):
            if isinstance(value, CONTAINER_TYPES):
                return simplify_container(value)
            if hasattr(type(value), "__array__"):
                with suppress(TypeError):  # JAX's random keys cannot be converted.
                    return np.asarray(value)
                return repr(value)
            library_name = find_library_name(value) if callable(value) else None
            if library_name is not None:
                return library_name
        return self._compute_instance_digest(value)

    @override
    def _iterate_bytes(self, value: object, ancestor_ids: tuple[int, ...]) -> Iterator[Buffer]:
        is_subclass_instance = isinstance(value, _DIRECTLY_ENCODED_TYPES) and is_user_class(type(value))
        if is_subclass_instance and id(value) not in ancestor_ids:  # Such as a user's NamedTuple.
            yield from super()._iterate_bytes(
                [type(value), _get_attributes(value)], (*ancestor_ids, id(value))
            )
        yield from super()._iterate_bytes(value, ancestor_ids)

    def compute_code_digests(self) -> dict[str, str]:
        """Return the digest, by name, of each entry that is reachable from the values digested so far."""
        digests = {}
        self._add_module_members()
        while self._pending_entries:
            name, get_contents = self._pending_entries.popleft()
            digests[name] = self.compute_digest(get_contents())
            if not self._pending_entries:
                self._add_module_members()
        return digests

    def get_state_variables(self) -> set[str]:
        """Return the entries that the user code itself modifies, such as caches and call counters."""
        return {entry for entry, name in self._variable_name_by_entry.items() if name in self._modified_names}
