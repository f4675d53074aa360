"""Decompression and decoding of text files."""

import bz2
import gzip
import lzma
import mmap
import zipfile
import zlib
from compression import zstd
from io import BufferedIOBase
from pathlib import Path
from typing import IO, NamedTuple, cast

from steadfact.data.labels import join_labels
from steadfact.io.readers import limits

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".tab")
# The encodings that are tried in turn if the file has no byte order mark, and those that such a mark names.
_UNMARKED_ENCODINGS = ("utf-8", "cp1252")
_MARKED_ENCODINGS = ("utf-16le", "utf-16be", "utf-32le", "utf-32be")
# This decodes any bytes, which keeps the library from guessing. Its result is rejected.
_FINAL_ENCODING = "latin-1"


class DecodedText(NamedTuple):
    """The text of a file, with "\\n" between its lines."""

    text: str
    notes: tuple[str, ...] = ()
    # The file, if it holds the same lines as plain UTF-8. pandas parses a file on several threads.
    path: Path | None = None


def _open_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/") and name[-1:] != "/"]
        if len(names) != 1 or Path(names[0]).suffix.lower() not in TEXT_SUFFIXES:
            raise ValueError(f"{path.name} must hold one text file; it holds {join_labels(names) or 'none'}.")
        return archive.open(names[0])


_OPENER_BY_SUFFIX = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
    ".zst": zstd.ZstdFile,
    ".zip": _open_zip_member,
}
COMPRESSION_SUFFIXES = tuple(_OPENER_BY_SUFFIX)
#: An encrypted or unsupported member of a ZIP file raises a RuntimeError.
DECOMPRESSION_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
)


def _decompress(path: Path) -> bytes:
    try:
        stream: BufferedIOBase | IO[bytes] = _OPENER_BY_SUFFIX[path.suffix.lower()](path)  # type: ignore[operator]
        with stream:
            content = stream.read(limits.MAX_BYTES + 1)
    except PermissionError:
        raise
    except DECOMPRESSION_ERRORS as error:
        raise limits.create_damaged_file_error(path, error) from None
    limits.validate_size(path, len(content))
    return content


def _decode(content: bytes | mmap.mmap, encoding: str | None) -> tuple[str, str | None]:
    """Return the text and its encoding, which is None if no permitted encoding fits."""
    if encoding is not None:
        try:
            return str(content, encoding), encoding
        except UnicodeError, LookupError:
            return "", None
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(cast("bytes", content), user_encodings=[*_UNMARKED_ENCODINGS, _FINAL_ENCODING])
    is_permitted = decoded.original_encoding in (*_UNMARKED_ENCODINGS, *_MARKED_ENCODINGS)
    return decoded.unicode_markup or "", decoded.original_encoding if is_permitted else None


def read_text(path: Path, encoding: str | None) -> DecodedText:
    """Read a text file, which may be compressed. Without `encoding`, it is UTF-8, UTF-16 or cp1252."""
    is_compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    if is_compressed or not path.stat().st_size:
        content = _decompress(path) if is_compressed else path.read_bytes()
        text, used_encoding = _decode(content, encoding) if content else ("", "utf-8")
    else:
        # Mapping the file saves a copy, which is a sixth of the time to read it.
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            text, used_encoding = _decode(mapped, encoding)
    if used_encoding is None:
        raise ValueError(
            f"{path.name} is not {encoding or 'UTF-8, UTF-16 or cp1252'} text. Save it as 'CSV UTF-8', or "
            "name its encoding, as in encoding='shift_jis'."
        )
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"Line {line_number} of {path.name} has a NUL character, so the file is damaged or is not UTF-8 "
            "text. If it is UTF-16 without a byte order mark, pass encoding='utf-16-le'."
        )
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    is_plain = used_encoding == "utf-8" and not is_compressed
    if "\r" in text:
        text = text.replace("\r\n", "\n")
        is_plain &= "\r" not in text
        text = text.replace("\r", "\n")
    notes = () if used_encoding in ("utf-8", encoding) else (f"Decoded the text as {used_encoding}.",)
    return DecodedText(text, notes, path if is_plain else None)
