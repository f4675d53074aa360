"""A file of finished runs, from which an interrupted study resumes.

The file holds a header (`checkpoint_header`) and then a record for each run (`checkpoint_records`). Records
are only appended, and nothing is removed except an incomplete last record.
"""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from steadfact.data.atomic_write import write_atomically
from steadfact.data.labels import join_labels
from steadfact.protocol import FitWarning, Run
from steadfact.replicability.checkpoint_header import (
    HeaderComparison,
    StudyInputs,
    compare_header,
    create_header,
    encode_header,
    read_header,
)
from steadfact.replicability.checkpoint_records import Record, encode_record, is_torn_tail, iterate_records
from steadfact.replicability.fingerprint import Fingerprinter

# A recomputed value matches a saved one within this fraction of the array's largest entry, plus the absolute
# tolerance. Heuristic: the tests find that the batch of a job changes its scores by less than 1e-9.
_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-9
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


def _warn_user(message: str) -> None:
    warnings.warn(message, FitWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose header matches the study. Create it with `open_checkpoint`."""

    path: Path
    header_size: int  # in bytes
    job_count: int  # A search for the rank may have saved further jobs, which are ignored.
    is_search: bool

    def restore_runs(self) -> Iterator[tuple[int, Run]]:
        """Yield the job index and run of each saved job once. Then truncate a torn tail and report damage."""
        restored_indices = set()
        damaged_byte_count = 0
        intact_stop = self.header_size
        with self.path.open("rb") as stream:
            for record in iterate_records(stream, self.header_size):
                damaged_byte_count += record.start - intact_stop
                intact_stop = record.stop
                if record.job_index < self.job_count and record.job_index not in restored_indices:
                    restored_indices.add(record.job_index)
                    yield record.job_index, record.run
            tail_size = stream.seek(0, os.SEEK_END) - intact_stop
            has_torn_tail = tail_size > 0 and is_torn_tail(stream, intact_stop)
        if has_torn_tail:
            os.truncate(self.path, intact_stop)
        else:
            damaged_byte_count += tail_size
        missing_count = self.job_count - len(restored_indices)
        if damaged_byte_count and missing_count:
            total_text = "" if self.is_search else f" of {self.job_count}"
            _warn_user(
                f"The checkpoint {self.path} has {damaged_byte_count} damaged bytes, which are skipped. "
                f"{len(restored_indices)}{total_text} fits are intact; the others will be computed."
            )

    def append_run(self, job_index: int, run: Run) -> None:
        record = encode_record(job_index, run)
        with self.path.open("ab") as stream:
            stream.write(record)


def _are_arrays_close(saved: ArrayLike, recomputed: ArrayLike) -> bool:
    expected = np.asarray(saved)
    actual = np.asarray(recomputed)
    if expected.shape != actual.shape or expected.dtype.kind not in "fc":
        return np.array_equal(expected, actual)
    magnitude = abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = _RELATIVE_TOLERANCE * magnitude + _ABSOLUTE_TOLERANCE
    return np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def _are_runs_close(saved: Run, recomputed: Run) -> bool:
    # A later release may add parameters.
    names = saved.params.keys() & recomputed.params.keys()
    return (
        saved.status == recomputed.status
        and _are_arrays_close(saved.loss, recomputed.loss)
        and all(_are_arrays_close(saved.params[name], recomputed.params[name]) for name in names)
    )


def _verify_saved_runs(checkpoint: Checkpoint, inputs: StudyInputs, reason: str) -> None:
    """Recompute a saved run of each rank, a usable one if possible, and raise ValueError if one differs."""
    record_by_rank: dict[int, Record] = {}
    with checkpoint.path.open("rb") as stream:
        for record in iterate_records(stream, checkpoint.header_size):
            if record.job_index >= checkpoint.job_count:
                continue
            rank = inputs.jobs[record.job_index].rank
            if rank not in record_by_rank or not record_by_rank[rank].run.status.usable:
                record_by_rank[rank] = record
    for rank, record in sorted(record_by_rank.items()):
        ((_, run),) = inputs.problem.solve([inputs.jobs[record.job_index]])
        if not _are_runs_close(record.run, run):
            raise ValueError(
                f"The checkpoint {checkpoint.path} is from a study with other model settings or user code, "
                f"or from a machine or library version that rounds differently: a saved fit at rank {rank} "
                f"differs when it is recomputed. It was recomputed because {reason}. Restore the code, or "
                "pass another path as checkpoint=. The file is unchanged."
            )


def _raise_if_changed(path: Path, comparison: HeaderComparison) -> None:
    changes = list(comparison.changed_inputs)
    if comparison.changed_code:
        changes.append(f"user code ({join_labels(comparison.changed_code)})")
    if changes:
        screening_advice = (
            " If it was started without screening, pass screen=False." if "subsets" in changes else ""
        )
        raise ValueError(
            f"The checkpoint {path} is from a study with other {' and '.join(changes)}. "
            f"Restore them, or pass another path as checkpoint=.{screening_advice} The file is unchanged."
        )


def open_checkpoint(checkpoint_path: str | os.PathLike[str], inputs: StudyInputs) -> Checkpoint:
    """Create a checkpoint, or validate that an existing one belongs to this study."""
    path = Path(checkpoint_path)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"checkpoint must name a file in a directory that exists; got {path}.")
    if not path.exists() or not path.stat().st_size:
        header_bytes = encode_header(create_header(inputs, Fingerprinter()))
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(header_bytes)
        return Checkpoint(
            path=path, header_size=len(header_bytes), job_count=len(inputs.jobs), is_search=inputs.is_search
        )

    header, header_size = read_header(path)
    comparison = compare_header(header, inputs)
    _raise_if_changed(path, comparison)
    checkpoint = Checkpoint(
        path=path, header_size=header_size, job_count=len(inputs.jobs), is_search=inputs.is_search
    )
    if comparison.unverified_reason is not None:
        _verify_saved_runs(checkpoint, inputs, comparison.unverified_reason)
    if header.steadfact_version not in (None, version("steadfact")):
        _warn_user(
            f"The checkpoint {path} was started by steadfact {header.steadfact_version}, and this is "
            f"{version('steadfact')}. Its fits are reused, although this release may compute slightly "
            "different ones. Pass a new path as checkpoint= to compute all the fits with one release."
        )
    return checkpoint
