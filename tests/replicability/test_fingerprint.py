"""Which edits change the digests of a model and its user code."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest

import steadfact as sf
from steadfact.replicability.fingerprint import Fingerprinter
from tests.fingerprints import compute_fingerprint

# A user's project. `model` reaches every definition except those named "unused".
SOURCE_BY_MODULE = {
    "user_model": '''
import functools
import logging
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import jax
import numpy as np
from jax.scipy.stats.norm import logpdf

import steadfact as sf
import user_package.helpers
from user_package import helpers
from user_package.helpers import BaseConstraint, compute_imported

LOGGER = logging.getLogger(__name__)
GLOBAL_SCALE = 101
UNUSED_SCALE = 901
FUNCTIONS = {"first": lambda x: x + 102}


class Mode(Enum):
    FAST = 103


class Settings(NamedTuple):
    size: int

    def compute_size(self):
        return self.size + 104


class Slotted:
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = size


@jax.jit
def compute_jitted(x):
    return x + 105


@functools.cache
def compute_cached(x):
    return x + 106


def compute_mapped(x):
    return x + 107


@functools.singledispatch
def compute_dispatched(x):
    return x


@compute_dispatched.register
def compute_for_integer(x: int):
    return x + 108


def make_closure(offset):
    return lambda x: x + offset


def compute_recursively(x, step=109, *, limit=110):
    return x if x > limit else compute_recursively(x + step)


def call_module(module):
    return module.compute_passed(1)


def compute_unused(x):
    return x + 902


MAPPED = jax.vmap(compute_mapped)
CLOSURE = make_closure(111)
PARTIAL = functools.partial(compute_mapped, 112)
OBJECTS = Settings(113), Slotted(114), {"a", "b", "c"}


class Shrink(BaseConstraint):
    """A docstring."""

    factor = 115

    def prox(self, values, weight):
        # A comment.
        LOGGER.debug("prox")
        from user_lazy import compute_lazy

        if values in {"x", "y", "z"}:
            return np.sum(values, weight) + 116
        functions = compute_imported, compute_jitted, compute_cached, compute_dispatched, compute_recursively
        objects = FUNCTIONS, GLOBAL_SCALE, Mode.FAST, MAPPED, CLOSURE, PARTIAL, OBJECTS, logpdf
        return compute_lazy(functions, objects), user_package.helpers.compute_dotted, call_module(helpers)

    @property
    def size(self):
        return 117

    @staticmethod
    def compute_static():
        return 118

    @functools.cached_property
    def total(self):
        return 119


@dataclass(frozen=True)
class CallablePrior:
    scale: float = 120

    def __call__(self, data, rank):
        """Another docstring."""

        class Local:
            size = 121

        return helpers.compute_attribute(self.scale) + helpers.MODULE_SCALE + Local.size


model = sf.Parafac2(constraints={"ABC": Shrink()}), sf.FactorAnalysis(prior=CallablePrior())
''',
    "user_package/__init__": "",
    "user_package/helpers": """
import steadfact as sf

MODULE_SCALE = 201


class BaseConstraint(sf.constraints.Constraint):
    def value(self, values):
        return 202


def compute_transitive(x):
    return x + 203


def compute_imported(x):
    return compute_transitive(x) + 204


def compute_attribute(x):
    return x + 205


def compute_dotted(x):
    return x + 206


def compute_passed(x):
    return x + 207


def compute_unused(x):
    return x + 903
""",
    "user_lazy": """
def compute_lazy(*arguments):
    return 301
""",
}


def write_project(directory, old_text="", new_text=""):
    assert any(old_text in source for source in SOURCE_BY_MODULE.values())
    (directory / "user_package").mkdir(parents=True)
    for name, source in SOURCE_BY_MODULE.items():
        (directory / f"{name}.py").write_text(source.replace(old_text, new_text))


def compute_digests(value):
    fingerprinter = Fingerprinter()
    return {"settings": fingerprinter.compute_digest(value)} | fingerprinter.compute_code_digests()


def unload_project():
    for name in "user_model", "user_package", "user_package.helpers", "user_lazy":
        sys.modules.pop(name, None)


@pytest.fixture
def import_project(tmp_path_factory, monkeypatch):
    """A function that writes the project with one replacement, and imports it afresh."""

    def import_edited_project(old_text="", new_text=""):
        directory = tmp_path_factory.mktemp("project")
        write_project(directory, old_text, new_text)
        unload_project()
        monkeypatch.syspath_prepend(directory)
        return importlib.import_module("user_model")

    yield import_edited_project
    unload_project()


@pytest.mark.parametrize(
    ("old_text", "new_text", "changed_name"),
    [
        ("101", "1", "GLOBAL_SCALE"),
        ("102", "1", "<lambda>"),
        ("103", "1", "Mode.FAST"),
        ("104", "1", "Settings.compute_size"),
        ("105", "1", "compute_jitted"),
        ("106", "1", "compute_cached"),
        ("107", "1", "compute_mapped"),
        ("108", "1", "compute_for_integer"),
        ("109", "1", "compute_recursively"),
        ("110", "1", "compute_recursively"),
        ("111", "1", "make_closure.<lambda>.offset"),
        ("112", "1", "PARTIAL"),
        ("113", "1", "OBJECTS"),
        ("114", "1", "OBJECTS"),
        ("115", "1", "Shrink.factor"),
        ("116", "1", "Shrink.prox"),
        ("117", "1", "Shrink.size"),
        ("118", "1", "Shrink.compute_static"),
        ("119", "1", "Shrink.total"),
        ("120", "1", "CallablePrior.scale"),
        ("121", "1", "CallablePrior.__call__"),
        ("201", "1", "user_package.helpers.MODULE_SCALE"),
        ("202", "1", "BaseConstraint.value"),
        ("203", "1", "compute_transitive"),
        ("204", "1", "compute_imported"),
        ("205", "1", "compute_attribute"),
        ("206", "1", "compute_dotted"),
        ("207", "1", "compute_passed"),
        ("301", "1", "compute_lazy"),
        ("np.sum", "np.max", "Shrink.prox"),
        ("x > limit", "x >= limit", "compute_recursively"),
        ("stats.norm", "stats.laplace", "Shrink.prox"),
        ("vmap(compute_mapped)", "vmap(compute_mapped, 1)", "Shrink.prox"),
    ],
)
def test_edit_changes_digest_of_edited_definition(import_project, old_text, new_text, changed_name):
    original = compute_digests(import_project().model)
    edited = compute_digests(import_project(old_text, new_text).model)

    changed_names = {name for name in original if edited.get(name) != original[name]}

    assert changed_name in changed_names
    assert "settings" not in changed_names


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("901", "1"),
        ("902", "1"),
        ("903", "1"),
        ("A comment.", "Another comment."),
        ("A docstring.", "Another text."),
        ('"""Another docstring."""', ""),
        ("import functools", "\n\nimport functools"),
        ("np.sum(values, weight)", "np.sum(\nvalues,\nweight,\n)"),
    ],
    ids=["variable", "function", "other module", "comment", "class text", "function text", "lines", "format"],
)
def test_edit_without_effect_preserves_digests(import_project, old_text, new_text):
    original = compute_digests(import_project().model)

    assert compute_digests(import_project(old_text, new_text).model) == original


def test_running_user_code_preserves_digests(import_project):
    module = import_project()
    original = compute_digests(module.model)
    (constraint,) = module.model[0].constraints["C"]

    constraint.prox(1, 1)
    module.compute_jitted(1.0)
    module.compute_cached(1)
    module.compute_dispatched(1)
    module.MAPPED(np.ones(2))
    assert constraint.total == 119

    assert compute_digests(module.model) == original


def test_digests_describe_imported_code_and_not_edited_file(import_project):
    module = import_project()
    original = compute_digests(module.model)

    Path(module.__file__).write_text(SOURCE_BY_MODULE["user_model"].replace("116", "1"))

    assert compute_digests(module.model) == original


def test_digests_are_equal_in_other_process_and_in_notebook_cells(import_project):
    module = import_project()
    # Like IPython, this compiles each statement separately, in a __main__ that has no file.
    program = (
        "import ast, sys\n"
        "for statement in ast.parse(sys.stdin.read()).body:\n"
        "    exec(compile(ast.Module([statement]), '<cell>', 'exec'))\n"
        "from tests.fingerprints import compute_fingerprint\n"
        "print(compute_fingerprint(model))"
    )

    process = subprocess.run(
        [sys.executable, "-c", program],
        input=SOURCE_BY_MODULE["user_model"],
        cwd=Path(module.__file__).parent,
        env=os.environ | {"PYTHONHASHSEED": "12345", "PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        check=True,
    )

    assert process.stdout.strip() == compute_fingerprint(module.model)


def test_library_code_is_identified_by_name(monkeypatch):
    model = sf.FactorAnalysis(prior=sf.Prior(W=sf.blocks.normal, sigma=dist.Gamma(2.0, 3.0)))
    values = [model, sf.Parafac2(constraints={"C": sf.constraints.L2Ball()}), np.sum, os.path.join]
    original = compute_digests(values)

    monkeypatch.setattr(sf.constraints.L2Ball, "prox", sf.constraints.Box.prox)
    monkeypatch.setattr(sf.blocks.normal, "__code__", sf.blocks.ard.__code__)

    assert compute_digests(values) == original
    assert list(original) == ["settings"]


def test_dynamic_lookup_reaches_all_functions_of_module(import_project):
    def compute_with_lookup(old_text):
        helpers = import_project(old_text, "1" if old_text else "").helpers
        return compute_fingerprint(lambda name: getattr(helpers, name))

    assert compute_with_lookup("") == compute_with_lookup("") != compute_with_lookup("903")


def make_closure_prior(scale):
    return sf.FactorAnalysis(prior=lambda data, rank: scale)


def make_smooth_model(last_entry):
    smoothness = sf.constraints.Smoothness(1, np.diag([1, last_entry]))
    return sf.Parafac2(constraints={"C": smoothness, "AB": sf.constraints.L2Ball()})


def make_class_attribute_reader(scale):
    holder = type("Holder", (), {"scale": scale})
    return lambda: holder.scale


def make_long_array(middle_entry):
    return np.r_[np.zeros(5000), middle_entry, np.zeros(5000)]


def make_distribution_prior(scale):
    return sf.Prior(W=dist.Laplace(0.0, scale))


@pytest.mark.parametrize(
    "make_value",
    [
        make_closure_prior,
        make_smooth_model,
        make_class_attribute_reader,
        make_long_array,
        make_distribution_prior,
    ],
)
def test_digest_distinguishes_values_that_print_alike(make_value):
    assert (
        compute_fingerprint(make_value(1))
        == compute_fingerprint(make_value(1))
        != compute_fingerprint(make_value(2))
    )


def test_densely_connected_objects_are_digested_once_each():
    class Node:
        def __init__(self, size):
            self.size = size

    def make_graph(last_size):
        nodes = [Node(size) for size in [*range(30), last_size]]
        for node in nodes:
            node.neighbors = list(nodes)
        return nodes

    assert (
        compute_fingerprint(make_graph(1))
        == compute_fingerprint(make_graph(1))
        != compute_fingerprint(make_graph(2))
    )
