"""Atomic file writes: a failed write leaves the existing file unchanged."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4


def validate_destination(path: Path) -> None:
    """Raise ValueError unless the parent directory of `path` exists."""
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path.name}: the directory {path.parent} does not exist.")


def _resolve_file_destination(path: str | os.PathLike[str]) -> Path:
    destination = Path(path).expanduser().resolve()
    validate_destination(destination)
    if destination.exists() and not destination.is_file():
        raise ValueError(f"Cannot write {destination}: it is a directory or a device, not a file.")
    return destination


def _probe_directory(directory: Path, destination: Path) -> None:
    """Raise ValueError unless `destination` is a valid name and a file can be created in `directory`."""
    try:
        # Unlike `exists`, this raises for a name that is too long and for a loop of symbolic links.
        with suppress(FileNotFoundError):
            destination.stat()
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise ValueError(f"Cannot write {destination}: {error.strerror}.") from None


def validate_writable_file(path: Path) -> None:
    """Raise ValueError if `write_atomically` could not write `path`."""
    destination = _resolve_file_destination(path)
    _probe_directory(destination.parent, destination)
    if destination.exists() and not os.access(destination, os.W_OK):
        raise ValueError(f"Cannot write {destination}: the file is read-only.")


def validate_writable_directory(path: Path) -> None:
    """Raise ValueError unless `path` is a directory in which files can be created, or can be made one."""
    validate_destination(path)
    if path.exists(follow_symlinks=False) and not path.is_dir():
        raise ValueError(f"Cannot write into {path}: it is not a directory.")
    _probe_directory(path if path.is_dir() else path.parent, path)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block raises no exception."""
    destination = _resolve_file_destination(path)
    temporary_path = destination.with_name(f".{uuid4().hex}.part")
    try:
        temporary_path.touch()
        if destination.exists():
            # The permissions are copied before any content is written, so a private file stays private.
            shutil.copymode(destination, temporary_path)
        yield temporary_path
        with temporary_path.open("r+b") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(destination)
    finally:
        temporary_path.unlink(missing_ok=True)
