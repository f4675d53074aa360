"""Generate the API reference in docs/reference from the numpydoc docstrings.

python3 run.py python docs/generate_reference.py
"""

import inspect
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from numpydoc.docscrape import NumpyDocString

import steadfact as sf

OUTPUT_DIRECTORY = Path(__file__).parent / "reference"
# Pages in order: the file name, the title, and names of `steadfact` or of its public modules.
PAGES = {
    "factor-analysis": ("Factor analysis", ["FactorAnalysis", "Target", "FactorFit", "sklearn"]),
    "priors": ("Priors", ["Prior", "ARD", "Horseshoe", "Pattern", "Orthogonal", "Triangular", "blocks"]),
    "posterior": ("Posteriors", ["sample", "Posterior", "compare_loo"]),
    "parafac2": ("PARAFAC2", ["Parafac2", "Parafac2Fit", "constraints"]),
    "replicability": ("Replicability", ["select_rank", "Study", "factor_match_score", "preprocess"]),
    "input": ("Input", ["read", "Dataset", "data.examples", "data.simulate"]),
    "output": ("Output", ["save", "load", "write_report", "write_figures", "write_tables", "plots"]),
    "extending": ("Extension interfaces", ["protocol", "results", "report"]),
}
# Users receive instances of these classes but never import them.
RETURNED_CLASSES = {
    "factor-analysis": ["steadfact.factor.fit_statistics.FitStatistics"],
    "priors": [
        "steadfact.factor.density.model_data.ModelData",
        "steadfact.factor.parameters.Hyperparameters",
    ],
    "parafac2": ["steadfact.parafac2.diagnostics.Diagnostics"],
    "replicability": [
        "steadfact.replicability.design.Design",
        "steadfact.preprocess.pipeline.FittedPipeline",
    ],
}
# `register_saved_type` documents these once for all classes.
STATE_METHODS = ("to_state", "from_state")
# Other packages of steadfact call these. Their docstrings are validated, but they are not public API.
INTERNAL_MEMBERS = {
    "FactorAnalysis.needs_links",
    "FactorAnalysis.prepare_covariance",
    "FactorAnalysis.prepare_rows",
    "FactorAnalysis.validate_rank",
    "FactorFit.dependence_correction",
    "FactorFit.split_covariates",
    "FactorFit.to_model_matrix",
    "FittedPipeline.fit",
    "FittedPipeline.format_lines",
    "FittedPipeline.transform_rows",
    "FittedPipeline.transform_slices",
    "Parafac2Fit.select_fitted_slices",
    "Posterior.list_quantities",
    "constraints.Fixed.align_labels",
}
# Users do not call the constructors of these classes, so their parameters are listed as attributes.
RESULT_CLASSES = ("FactorFit", "FitStatistics", "Design", "Hyperparameters")
LIST_SECTIONS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")
TEXT_SECTIONS = ("Notes", "References")


class Entry(NamedTuple):
    """A public function, class, method or property."""

    name: str
    value: object
    is_member: bool = False


def is_defined_in_package(value):
    return getattr(value, "__module__", "").startswith("steadfact")


def list_members(name, cls):
    """List the public methods and properties, each under the first public class that documents it."""
    members = {}
    for base in reversed(cls.__mro__):
        has_separate_entry = base is not cls and base.__name__ in ("Result", "Constraint", "Prior", "Step")
        for member_name, member in vars(base).items():
            if member_name.startswith("_") or member_name in STATE_METHODS or not is_defined_in_package(base):
                continue
            function = getattr(member, "__func__", member)
            is_documentable = inspect.isfunction(function) or isinstance(member, property | cached_property)
            definition = getattr(member, "fget", function)
            inherits_docstring = getattr(definition, "__override__", False) and not definition.__doc__
            if is_documentable and not has_separate_entry and not inherits_docstring:
                members[member_name] = Entry(f"{name}.{member_name}", function, is_member=True)
    return list(members.values())


def list_module_names(module):
    """List the functions and classes in `__all__`, or else the public ones that the module defines."""
    members = vars(module)
    names = getattr(module, "__all__", None) or [
        name for name, member in members.items() if getattr(member, "__module__", None) == module.__name__
    ]
    return [
        name
        for name in names
        if not name.startswith("_") and callable(members[name]) and is_defined_in_package(members[name])
    ]


def list_entries(name, value):
    if inspect.ismodule(value):
        return [
            entry
            for member_name in list_module_names(value)
            for entry in list_entries(f"{name}.{member_name}", getattr(value, member_name))
        ]
    return [Entry(name, value), *(list_members(name, value) if inspect.isclass(value) else [])]


def list_page_entries(page_name):
    _, public_names = PAGES[page_name]
    entries = []
    for name in public_names:
        value = getattr(sf, name) if name in sf.__all__ else import_module(f"steadfact.{name}")
        entries += list_entries(name, value)
    for path in RETURNED_CLASSES.get(page_name, []):
        module_name, _, class_name = path.rpartition(".")
        entries += list_entries(class_name, getattr(import_module(module_name), class_name))
    return entries


def parse_docstring(entry):
    return NumpyDocString(inspect.cleandoc(entry.value.__doc__ or ""))


def get_signature(entry):
    """Return the signature without `self` or annotations. A class that documents no parameter has none."""
    if not callable(entry.value) or (
        inspect.isclass(entry.value) and not parse_docstring(entry)["Parameters"]
    ):
        return None
    signature = inspect.signature(entry.value)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return inspect.Signature(parameters)


def format_list_item(item):
    name = f"`{item.name}`" if item.name else ""
    label = f"{name} (*{item.type}*)" if name and item.type else name or f"*{item.type}*"
    return f"- {label}: {' '.join(line.strip() for line in item.desc)}".rstrip(": ")


def format_entry(entry):
    docstring = parse_docstring(entry)
    blocks = [f"{'###' if entry.is_member else '##'} {entry.name}"]
    signature = get_signature(entry)
    is_result_class = entry.name in RESULT_CLASSES
    if signature is not None and not is_result_class:
        public_parameters = [item for item in signature.parameters.values() if not item.name.startswith("_")]
        blocks.append(f"`{entry.name.rpartition('.')[2]}{signature.replace(parameters=public_parameters)}`")
    blocks += [
        " ".join(docstring["Summary"]),
        "\n".join(docstring["Extended Summary"]).replace("::\n", ":\n"),
    ]
    for section in LIST_SECTIONS:
        items = [item for item in docstring[section] if not item.name.startswith("_")]
        title = "Attributes" if is_result_class else section
        if items:
            blocks += [f"**{title}**", "\n".join(map(format_list_item, items))]
    for section in TEXT_SECTIONS:
        if docstring[section]:
            text = re.sub(r"^\.\. \[\w+\]", "-", "\n".join(docstring[section]), flags=re.MULTILINE)
            blocks += [f"**{section}**", text]
    if docstring["Examples"]:
        blocks.append("\n".join(["```pycon", *docstring["Examples"], "```"]))
    return "\n\n".join(filter(None, blocks))


def format_page(page_name):
    title, _ = PAGES[page_name]
    heading = (
        f"# {title}\n\nGenerated from the docstrings by `docs/generate_reference.py`. [All pages](../api.md)."
    )
    entries = [entry for entry in list_page_entries(page_name) if entry.name not in INTERNAL_MEMBERS]
    return "\n\n".join([heading, *map(format_entry, entries)]) + "\n"


def main():
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for page_name in PAGES:
        (OUTPUT_DIRECTORY / f"{page_name}.md").write_text(format_page(page_name), encoding="utf-8")


if __name__ == "__main__":
    main()
