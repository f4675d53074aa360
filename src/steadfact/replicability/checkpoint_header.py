"""The header of a checkpoint: one line of JSON that identifies the study.

Both formats have the keys "kind", "version" and "study", which holds a digest of each input of the study.
Format 2 computes those digests differently, and adds "code" (a digest of each user-defined function, class
and variable that the model reaches), "steadfact_version" and "python_version".
"""

import json
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from steadfact.protocol import Job, Model, Problem
from steadfact.replicability.design import Design
from steadfact.replicability.digest import Digester
from steadfact.replicability.fingerprint import Fingerprinter
from steadfact.replicability.fingerprint_format1 import Format1Digester
from steadfact.replicability.jobs import FULL_DATA, get_job_index
from steadfact.replicability.problem_adapter import has_optional_method

FORMAT_VERSION = 2
_KIND = "steadfact checkpoint"
# Bounds the read of a file that is not a checkpoint. A header has about 100 bytes for each entry of "code".
_MAX_HEADER_BYTES = 2**24


class StudyInputs(NamedTuple):
    """Everything that the runs of a study depend on."""

    model: Model
    data: object
    options: Mapping[str, object]  # the keyword arguments of the model's `prepare`
    problem: Problem
    design: Design
    ranks: Sequence[int]  # of a search for the rank, only the first group
    seed: int
    jobs: Sequence[Job]
    is_search: bool  # whether the study ends without fitting all of `jobs`


class Header(NamedTuple):
    """A parsed header. Format 1 has no code digests, and None for the software versions."""

    format_version: int
    input_digests: dict[str, str]
    code_digests: dict[str, str]
    steadfact_version: str | None
    python_version: str | None  # major.minor, which determines the bytecode


class HeaderComparison(NamedTuple):
    """How a checkpoint's study differs from the current one."""

    changed_inputs: list[str]
    changed_code: list[str]
    # If not None, the digests cannot show whether the user code is unchanged, and this clause says why.
    unverified_reason: str | None


def _compute_input_digests(inputs: StudyInputs, digester: Digester) -> dict[str, str]:
    """Where `cut_data` exists, preprocessing is identified by its output in the first repeat."""
    if has_optional_method(inputs.problem, "cut_data"):
        subset_indices = range(FULL_DATA, inputs.design.folds)
        jobs = [inputs.jobs[get_job_index(inputs.ranks, inputs.ranks[0], index)] for index in subset_indices]
        preprocessing_digests = [digester.compute_digest(inputs.problem.cut_data(job)) for job in jobs]
    else:
        preprocessing_digests = [digester.compute_digest(item) for item in inputs.options.items()]
    # These names are keys of the header.
    values = {
        "data": inputs.data,
        "model settings": inputs.model,
        "ranks": inputs.ranks,
        "seed": inputs.seed,
        "subsets": inputs.design.subsets,
        "preprocessed data": preprocessing_digests or None,
    }
    return {name: digester.compute_digest(value) for name, value in values.items()}


def create_header(inputs: StudyInputs, fingerprinter: Fingerprinter) -> Header:
    input_digests = _compute_input_digests(inputs, fingerprinter)
    return Header(
        format_version=FORMAT_VERSION,
        input_digests=input_digests,
        code_digests=fingerprinter.compute_code_digests(),
        steadfact_version=version("steadfact"),
        python_version=f"{sys.version_info.major}.{sys.version_info.minor}",
    )


def encode_header(header: Header) -> bytes:
    content = {
        "kind": _KIND,
        "version": header.format_version,
        "steadfact_version": header.steadfact_version,
        "python_version": header.python_version,
        "study": header.input_digests,
        "code": header.code_digests,
    }
    return json.dumps(content).encode() + b"\n"


def read_header(path: Path) -> tuple[Header, int]:
    """Return a checkpoint's header and its length in bytes."""
    with path.open("rb") as stream:
        line = stream.readline(_MAX_HEADER_BYTES)
    try:
        content = json.loads(line)
    except ValueError:
        content = None
    if not isinstance(content, dict) or content.get("kind") != _KIND:
        raise ValueError(
            f"{path} is not a checkpoint, or its first line is damaged. The file is unchanged. "
            "Pass another path as checkpoint=."
        )
    match content:
        case {"version": int(format_version)} if format_version > FORMAT_VERSION:
            raise ValueError(
                f"The checkpoint {path} has format {format_version}, from a newer steadfact. "
                "Upgrade to use it."
            )
        case {"version": 1, "study": dict()} | {"version": 2, "study": dict(), "code": dict()}:
            header = Header(
                format_version=content["version"],
                input_digests=content["study"],
                code_digests=content.get("code", {}),
                steadfact_version=content.get("steadfact_version"),
                python_version=content.get("python_version"),
            )
            return header, len(line)
    raise ValueError(f"The first line of the checkpoint {path} is damaged. Pass another path as checkpoint=.")


def _find_changed_keys(saved: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    return [key for key in {**saved, **current} if saved.get(key) != current.get(key)]


def _compare_format1(saved: Header, inputs: StudyInputs, fingerprinter: Fingerprinter) -> HeaderComparison:
    digester = Format1Digester()
    changed_inputs = _find_changed_keys(saved.input_digests, _compute_input_digests(inputs, digester))
    reason = None
    if not digester.is_reproducible and "model settings" in changed_inputs:
        changed_inputs.remove("model settings")
        reason = "its digest of the model settings (format 1) includes library code that has changed since"
    elif not digester.covered_functions.issuperset(fingerprinter.user_definitions):
        reason = "it has format 1, which does not record all of the model's user code"
    return HeaderComparison(changed_inputs=changed_inputs, changed_code=[], unverified_reason=reason)


def compare_header(saved: Header, inputs: StudyInputs) -> HeaderComparison:
    """Compare a checkpoint's header with the current study."""
    fingerprinter = Fingerprinter()
    current = create_header(inputs, fingerprinter)
    if saved.format_version == 1:
        return _compare_format1(saved, inputs, fingerprinter)
    changed_inputs = _find_changed_keys(saved.input_digests, current.input_digests)
    changed_entries = _find_changed_keys(saved.code_digests, current.code_digests)
    state_variables = fingerprinter.get_state_variables()
    changed_code = [name for name in changed_entries if name not in state_variables]
    reason = None
    if changed_entries and saved.python_version != current.python_version:
        changed_code = []
        reason = f"it records the user code as bytecode of Python {saved.python_version}"
    elif changed_entries:
        reason = f"the value of {changed_entries[0]}, which the user code modifies, has changed"
    return HeaderComparison(
        changed_inputs=changed_inputs, changed_code=changed_code, unverified_reason=reason
    )
