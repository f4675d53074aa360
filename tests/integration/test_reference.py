"""Every public name has a valid numpydoc docstring, and the generated API reference is up to date."""

import inspect

import generate_reference
import pytest
from numpydoc.docscrape import get_doc_object
from numpydoc.validate import Validator, validate

import steadfact as sf

# Unknown or misordered sections; no docstring or summary; missing, unknown, untyped or undescribed
# parameters; and a missing or undescribed return value.
CHECKS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR04", "PR07", "RT01", "RT03", "YD01"}


class EntryValidator(Validator):
    """Validates an object that is already imported, with the signature that the reference shows."""

    def __init__(self, obj_name):
        entry = obj_name
        super().__init__(get_doc_object(entry.value, doc=entry.value.__doc__ or ""))
        self.entry = entry

    @property
    def name(self):
        return self.entry.name

    @property
    def signature_parameters(self):
        signature = generate_reference.get_signature(self.entry)
        prefixes = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
        parameters = signature.parameters.values() if signature else ()
        return tuple(prefixes.get(parameter.kind, "") + parameter.name for parameter in parameters)


@pytest.mark.parametrize("page_name", generate_reference.PAGES)
def test_docstrings_pass_numpydoc_validation(page_name):
    errors = [
        f"{entry.name}: {message}"
        for entry in generate_reference.list_page_entries(page_name)
        for code, message in validate(entry, validator_cls=EntryValidator)["errors"]
        if code in CHECKS
    ]

    assert not errors, "\n".join(errors)


def test_the_reference_covers_every_public_name():
    entries = [
        entry for page in generate_reference.PAGES for entry in generate_reference.list_page_entries(page)
    ]
    covered_names = {part for entry in entries if not entry.is_member for part in entry.name.split(".")}

    assert set(sf.__all__) <= covered_names


@pytest.mark.parametrize("page_name", generate_reference.PAGES)
def test_the_reference_is_up_to_date(page_name):
    committed_page = (generate_reference.OUTPUT_DIRECTORY / f"{page_name}.md").read_text(encoding="utf-8")

    assert committed_page == generate_reference.format_page(page_name), "Run docs/generate_reference.py."
