"""The records of a checkpoint file, which are the same in formats 1 and 2.

A record is a frame (the payload's length and CRC-32) followed by the payload, an .npz archive of one run.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from steadfact.protocol import Run, Status

_FRAME = struct.Struct("<QI")
# An .npz archive is a ZIP file. It starts with this signature, which lets a reader resynchronize.
_ARCHIVE_SIGNATURE = b"PK\x03\x04"
# It ends with a record of 22 bytes, whose last 6 hold a nonzero offset and a zero comment length.
_END_SIGNATURE = b"PK\x05\x06"
_END_RECORD_SIZE = 22
_END_TRAILER_SIZE = 6
_SEARCH_CHUNK_BYTES = 2**20


class Record(NamedTuple):
    """An intact record."""

    start: int  # the offset of its frame in the file
    stop: int  # the offset after its payload
    job_index: int
    run: Run


def encode_record(job_index: int, run: Run) -> bytes:
    arrays = {f"params/{name}": array for name, array in run.params.items()}
    arrays["run"] = np.array([job_index, run.loss, run.status, run.iterations])
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    payload = buffer.getvalue()
    return _FRAME.pack(len(payload), zlib.crc32(payload)) + payload


def _decode_payload(payload: bytes) -> tuple[int, Run]:
    arrays = dict(np.load(io.BytesIO(payload)))
    job_index, loss, status, iterations = arrays.pop("run").tolist()
    params = {name.removeprefix("params/"): array for name, array in arrays.items()}
    return int(job_index), Run(
        params=params, loss=loss, status=Status(int(status)), iterations=int(iterations)
    )


def _read_at(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def _read_record(stream: BinaryIO, start: int, file_size: int) -> Record | None:
    """Return the record at the offset `start`, or None if there is no intact one."""
    payload_start = start + _FRAME.size
    if payload_start > file_size:
        return None
    length, checksum = _FRAME.unpack(_read_at(stream, start, _FRAME.size))
    stop = payload_start + length
    if length < _END_RECORD_SIZE or stop > file_size:
        return None
    # Checking the end first avoids reading much of the file because of a damaged length.
    if _read_at(stream, stop - _END_RECORD_SIZE, len(_END_SIGNATURE)) != _END_SIGNATURE:
        return None
    payload = _read_at(stream, payload_start, length)
    if zlib.crc32(payload) != checksum:
        return None
    job_index, run = _decode_payload(payload)
    return Record(start=start, stop=stop, job_index=job_index, run=run)


def _iterate_signature_offsets(
    stream: BinaryIO, signature: bytes, start: int, file_size: int
) -> Iterator[int]:
    for chunk_start in range(start, file_size, _SEARCH_CHUNK_BYTES):
        # Chunks overlap, because a signature may cross a boundary.
        chunk = _read_at(stream, chunk_start, _SEARCH_CHUNK_BYTES + len(signature) - 1)
        index = chunk.find(signature)
        while index >= 0:
            yield chunk_start + index
            index = chunk.find(signature, index + 1)


def _find_next_record(stream: BinaryIO, start: int, file_size: int) -> Record | None:
    """Return the first intact record at or after the offset `start`."""
    record = _read_record(stream, start, file_size)
    if record is not None:
        return record
    for offset in _iterate_signature_offsets(stream, _ARCHIVE_SIGNATURE, start + _FRAME.size + 1, file_size):
        record = _read_record(stream, offset - _FRAME.size, file_size)
        if record is not None:
            return record
    return None


def iterate_records(stream: BinaryIO, start: int) -> Iterator[Record]:
    """Yield the intact records after the offset `start`, and skip any damaged bytes between them."""
    file_size = stream.seek(0, os.SEEK_END)
    record = _find_next_record(stream, start, file_size)
    while record is not None:
        yield record
        record = _find_next_record(stream, record.stop, file_size)


def _find_end_of_nonzero_bytes(stream: BinaryIO, start: int, file_size: int) -> int:
    for chunk_start in reversed(range(start, file_size, _SEARCH_CHUNK_BYTES)):
        content = _read_at(stream, chunk_start, _SEARCH_CHUNK_BYTES).rstrip(b"\0")
        if content:
            return chunk_start + len(content)
    return start


def is_torn_tail(stream: BinaryIO, start: int) -> bool:
    """Return whether the bytes from the offset `start` to the end are what an interrupted append leaves.

    That is an incomplete prefix of one record, which a power failure may pad with zeros.
    """
    file_size = stream.seek(0, os.SEEK_END)
    payload_start = start + _FRAME.size
    written_length = _find_end_of_nonzero_bytes(stream, start, file_size) - payload_start
    if written_length <= 0:
        return True
    length, _ = _FRAME.unpack(_read_at(stream, start, _FRAME.size))
    signature = _read_at(stream, payload_start, min(written_length, len(_ARCHIVE_SIGNATURE)))
    if written_length >= length or not _ARCHIVE_SIGNATURE.startswith(signature):
        return False
    # A complete end record shows that the archive was written in full, and damaged later.
    for offset in _iterate_signature_offsets(stream, _END_SIGNATURE, payload_start, file_size):
        end_record = _read_at(stream, offset, _END_RECORD_SIZE)
        if len(end_record) == _END_RECORD_SIZE and any(end_record[-_END_TRAILER_SIZE:]):
            return False
    # Likewise if the offset in the end record was written, and only the signature is damaged.
    return payload_start + length > file_size or written_length <= length - _END_TRAILER_SIZE
