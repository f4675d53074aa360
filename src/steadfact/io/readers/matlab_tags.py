"""The unpacked size and the integrity of a v5 to v7 MATLAB file, from its tags and without loading it."""

import os
import struct
import zlib
from math import prod
from pathlib import Path
from typing import BinaryIO

# The layout of versions 5 to 7, from MathWorks' "MAT-File Format": a header that ends in a byte order mark,
# then an element for each variable. An element starts with a tag of its type and its byte count.
_HEADER_LENGTH = 128
_LITTLE_ENDIAN_MARK = b"IM"
_TAG_LENGTH = 8
_MATRIX_TYPE = 14
_COMPRESSED_TYPE = 15
_DATA_TYPES = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18)
# A matrix starts with its flags, dimensions and name. The flags hold its class, and whether it is complex.
_MATRIX_HEADER_COUNT = 3
_COMPLEX_FLAG = 0x800
_OBJECT_CLASS = 3
_SPARSE_CLASS = 5
_LAST_NUMERIC_CLASS = 15
# A longer array of structs without fields is taken for damage.
_MAX_EMPTY_STRUCT_COUNT = 10_000
# More dimensions than NumPy allows.
_MAX_DIMENSION_BYTES = 4 * 64
# This many bytes of a compressed element hold zlib's code tables and the tag of the element inside.
_COMPRESSED_HEAD_LENGTH = 1024


def _validate_matrix(stream: BinaryIO, end: int, byte_order: str) -> None:
    """Raise ValueError if a tag before `end` is invalid. SciPy trusts the tags, and could crash."""
    element_types = []
    heads: list[bytes] = []
    while (start := stream.tell()) < end:
        element_type, byte_count = struct.unpack(f"{byte_order}II", stream.read(_TAG_LENGTH))
        if element_type >> 16:
            # An element of up to four bytes is stored within its tag.
            element_type, byte_count = element_type & 0xFFFF, 0
        if element_type not in (*_DATA_TYPES, _MATRIX_TYPE) or stream.tell() + byte_count > end:
            raise ValueError(f"invalid tag at byte {start}")
        if element_type == _MATRIX_TYPE:
            _validate_matrix(stream, stream.tell() + byte_count, byte_order)
        heads.append(stream.read(min(byte_count, _MAX_DIMENSION_BYTES)) if len(heads) < 2 else b"")
        element_types.append(element_type)
        stream.seek(start + _TAG_LENGTH + byte_count + -byte_count % _TAG_LENGTH)
    if not heads:
        return

    (flags,) = struct.unpack_from(f"{byte_order}I", heads[0])
    matrix_class = flags & 0xFF
    if _OBJECT_CLASS < matrix_class <= _LAST_NUMERIC_CLASS:
        data_count = (3 if matrix_class == _SPARSE_CLASS else 1) + bool(flags & _COMPLEX_FLAG)
        is_valid = (
            len(element_types) >= _MATRIX_HEADER_COUNT + data_count and _MATRIX_TYPE not in element_types
        )
    else:
        shape = struct.unpack_from(f"{byte_order}{len(heads[1]) // 4}I", heads[1])
        # Each entry of a cell array, struct or object is a matrix, unless the struct has no fields.
        max_entry_count = element_types.count(_MATRIX_TYPE) or _MAX_EMPTY_STRUCT_COUNT
        is_valid = matrix_class > _OBJECT_CLASS or prod(shape) <= max_entry_count
    if not is_valid:
        raise ValueError(f"incomplete matrix before byte {end}")


def count_unpacked_bytes(path: Path) -> int:
    """Return the total size that the compressed variables of a v5 to v7 file declare.

    The other variables have no checksum, so their tags are validated.
    """
    total_byte_count = 0
    with path.open("rb") as stream:
        byte_order = "<" if stream.read(_HEADER_LENGTH).endswith(_LITTLE_ENDIAN_MARK) else ">"
        tag_format = f"{byte_order}II"
        while len(tag := stream.read(_TAG_LENGTH)) == _TAG_LENGTH:
            element_type, byte_count = struct.unpack(tag_format, tag)
            if element_type == _MATRIX_TYPE:
                end = stream.tell() + byte_count
                _validate_matrix(stream, end, byte_order)
                stream.seek(end)
                continue
            head = stream.read(min(byte_count, _COMPRESSED_HEAD_LENGTH))
            stream.seek(byte_count - len(head), os.SEEK_CUR)
            if element_type == _COMPRESSED_TYPE:
                inner_tag = zlib.decompressobj().decompress(head, _TAG_LENGTH)
                if len(inner_tag) == _TAG_LENGTH:
                    _, byte_count = struct.unpack(tag_format, inner_tag)
                    total_byte_count += byte_count
    return total_byte_count
