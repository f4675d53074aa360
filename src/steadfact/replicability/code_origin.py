"""Distinguishing a user's code from library code.

Library code is that of steadfact, the standard library and installed distributions. Everything else is user
code, including scripts, notebooks and packages that are installed in editable mode.
"""

import builtins
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, reduce
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, ModuleType

_PACKAGE_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})
_LIBRARY_PATH_NAMES = ("stdlib", "platstdlib", "purelib", "platlib")
# Py_TPFLAGS_HEAPTYPE, which every class that is defined in Python has.
_HEAP_TYPE_FLAG = 1 << 9


def is_steadfact_module(module_name: str | None) -> bool:
    return str(module_name).partition(".")[0] == "steadfact"


def is_standard_module(module_name: str | None) -> bool:
    return str(module_name).partition(".")[0] in sys.stdlib_module_names


@cache
def _is_library_file(file_name: str) -> bool:
    path = Path(file_name).absolute()
    if not _PACKAGE_DIRECTORY_NAMES.isdisjoint(path.parts):
        return True
    library_directories = [Path(sysconfig.get_path(name)).resolve() for name in _LIBRARY_PATH_NAMES]
    return any(path.resolve().is_relative_to(directory) for directory in library_directories)


def _is_library_namespace(namespace: Mapping[str, object]) -> bool:
    """Return whether the globals `namespace` belong to a library's module."""
    module_name = str(namespace.get("__name__"))
    if module_name == "__main__":
        return False
    if is_steadfact_module(module_name):
        return True
    file_name = namespace.get("__file__")
    if isinstance(file_name, str):
        return _is_library_file(file_name)
    # A submodule of a compiled extension has no file, so its package decides.
    package_name, _, submodule_name = module_name.partition(".")
    if submodule_name and package_name in sys.modules:
        return _is_library_namespace(vars(sys.modules[package_name]))
    return is_standard_module(module_name)


def is_user_module(module: ModuleType) -> bool:
    return not _is_library_namespace(vars(module))


def is_user_function(function: FunctionType) -> bool:
    # `functools.wraps` overwrites `__module__`, but not the globals.
    return not _is_library_namespace(function.__globals__)


def is_user_class(cls: type) -> bool:
    if not cls.__flags__ & _HEAP_TYPE_FLAG:
        return False
    if cls.__module__ == "builtins":  # Also the module of a class that `exec` defines in an empty namespace.
        return not hasattr(builtins, cls.__name__)
    module = sys.modules.get(cls.__module__)
    return module is None or is_user_module(module)


def is_user_package(name: str) -> bool:
    """Return whether `import name` would load user code, without importing it."""
    package_name = name.partition(".")[0]
    if package_name in sys.modules:
        return is_user_module(sys.modules[package_name])
    spec = find_spec(package_name)
    if spec is None:
        return False
    locations = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return not _is_library_namespace({"__name__": package_name, "__file__": next(iter(locations), None)})


def format_library_name(module_name: str, qualified_name: str) -> str:
    """Name a library's object. steadfact's modules are omitted, because a later release may move them."""
    return f"{'steadfact' if is_steadfact_module(module_name) else module_name}.{qualified_name}"


def find_library_name(value: object) -> str | None:
    """Return the name of a callable that can be imported from a library, and otherwise None."""
    module_name = getattr(value, "__module__", None)
    qualified_name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(module_name, str) or not isinstance(qualified_name, str):
        return None
    module = sys.modules.get(module_name)
    if module is not None and not is_user_module(module):
        with suppress(AttributeError):
            if reduce(getattr, qualified_name.split("."), module) is value:
                return format_library_name(module_name, qualified_name)
    return None
