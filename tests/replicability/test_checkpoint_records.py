"""Recovery from torn and damaged checkpoint records."""

import io
import struct
from itertools import pairwise

import numpy as np
import pytest

import steadfact as sf
from steadfact.replicability import checkpoint_records
from tests.replicability.helpers import SMALL_ROWS, assert_studies_equal, ignore_highest_rank_warning
from tests.third_model import PCA

pytestmark = ignore_highest_rank_warning
JOB_COUNT = 18
LAST = JOB_COUNT - 1
# Offsets within a record: the length has 8 bytes, the checksum has 4, and the payload follows.
CHECKSUM_OFFSET = 8
PAYLOAD_OFFSET = 12


def run_study(path, **options):
    return sf.select_rank(PCA(), SMALL_ROWS, [1, 2], checkpoint=path, **options)


def find_record_bounds(content):
    """Return the start and stop of each record, following the documented format."""
    offsets = [content.index(b"\n") + 1]
    while offsets[-1] < len(content):
        (length,) = struct.unpack_from("<Q", content, offsets[-1])
        offsets.append(offsets[-1] + PAYLOAD_OFFSET + length)
    return list(pairwise(offsets))


@pytest.fixture
def complete_study(checkpoint_path, solved_jobs):
    study = run_study(checkpoint_path)
    assert len(solved_jobs) == JOB_COUNT
    solved_jobs.clear()
    return study


@pytest.mark.parametrize(
    ("removed_count", "zero_count", "refit_count"),
    [(0, 0, 0), (1, 0, 1), (0, 99, 0), (9, 9, 1), (300, 0, 1), (300, 4096, 1)],
    ids=["complete", "last byte lost", "zeros appended", "end zeroed", "half lost", "half lost and padded"],
)
def test_torn_tail_is_truncated_and_refitted(
    checkpoint_path, complete_study, solved_jobs, removed_count, zero_count, refit_count
):
    content = checkpoint_path.read_bytes()
    checkpoint_path.write_bytes(content[: len(content) - removed_count] + bytes(zero_count))

    resumed = run_study(checkpoint_path, memory="5MB", rule="default")

    assert_studies_equal(resumed, complete_study)
    assert len(solved_jobs) == refit_count
    assert checkpoint_path.stat().st_size == len(content)


def test_every_prefix_of_a_record_is_torn_and_no_bit_flip_is(checkpoint_path, complete_study):
    content = checkpoint_path.read_bytes()
    start, stop = find_record_bounds(content)[LAST]
    record = content[start:stop]

    for index in range(1, len(record)):
        assert checkpoint_records.is_torn_tail(io.BytesIO(record[:index]), 0), index
    for index in range(len(record)):
        corrupted = bytearray(record)
        corrupted[index] ^= 0x10
        assert not list(checkpoint_records.iterate_records(io.BytesIO(corrupted), 0)), index
        assert not checkpoint_records.is_torn_tail(io.BytesIO(corrupted), 0), index


@pytest.mark.parametrize("record_indices", [[0], [5], [5, 6, 11], [LAST], [LAST - 1, LAST]], ids=str)
@pytest.mark.parametrize(
    "byte_offset",
    [0, 1, 7, CHECKSUM_OFFSET, PAYLOAD_OFFSET, 200],
    ids=["length, low byte", "length, second byte", "length, high byte", "checksum", "signature", "payload"],
)
def test_only_damaged_records_are_refitted(
    checkpoint_path, complete_study, solved_jobs, record_indices, byte_offset
):
    content = bytearray(checkpoint_path.read_bytes())
    bounds = find_record_bounds(content)
    for record_index in record_indices:
        content[bounds[record_index][0] + byte_offset] ^= 0x04
    checkpoint_path.write_bytes(content)

    with pytest.warns(sf.FitWarning, match=f"damaged bytes.*{JOB_COUNT - len(record_indices)} of 18 fits"):
        resumed = run_study(checkpoint_path)

    assert_studies_equal(resumed, complete_study)
    assert checkpoint_path.read_bytes().startswith(content)
    # The new records follow the damage, and a further resume finds them without a warning.
    assert_studies_equal(run_study(checkpoint_path), complete_study)
    assert len(solved_jobs) == len(record_indices)


@pytest.mark.parametrize(
    "replacement", [b"", bytes(700), np.random.default_rng(0).bytes(700)], ids=["deleted", "zeros", "random"]
)
def test_damage_across_record_boundary_is_skipped(
    checkpoint_path, complete_study, solved_jobs, monkeypatch, replacement
):
    # With such small chunks, signatures cross the chunk boundaries of the search.
    monkeypatch.setattr(checkpoint_records, "_SEARCH_CHUNK_BYTES", 3)
    content = checkpoint_path.read_bytes()
    boundary, _ = find_record_bounds(content)[7]
    checkpoint_path.write_bytes(content[: boundary - 100] + replacement + content[boundary + 100 :])

    with pytest.warns(sf.FitWarning, match="16 of 18 fits are intact"):
        assert_studies_equal(run_study(checkpoint_path), complete_study)
    assert len(solved_jobs) == 2


def test_duplicate_records_are_restored_once(checkpoint_path, complete_study, solved_jobs):
    content = checkpoint_path.read_bytes()
    checkpoint_path.write_bytes(content + content.partition(b"\n")[2])

    assert_studies_equal(run_study(checkpoint_path), complete_study)
    assert not solved_jobs
