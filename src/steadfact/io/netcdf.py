"""Saving and loading results as netCDF-4 files."""

import io
import os
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import h5py

from steadfact.data.atomic_write import write_atomically
from steadfact.io.format1.decoding import read_nodes_and_pools
from steadfact.io.format1.migration import Format1Contents
from steadfact.io.format2.container import read_contents, write_file
from steadfact.io.format2.decoding import Format2Contents
from steadfact.io.format2.encoding import encode_value
from steadfact.io.placeholders import get_unregistered_object, substitute_user_objects
from steadfact.io.restore import restore_objects
from steadfact.results.base import Result, validate_result
from steadfact.results.state import get_saved_type

FORMAT_VERSION = 2

# What HDF5, the decoders and `from_state` raise for invalid contents.
_CONTENT_ERRORS = (ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)


class _UnsupportedFileError(ValueError):
    """The file is intact, but is not a result that this release can load."""


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a fit, a study or a posterior to a netCDF-4 file.

    A study and a posterior contain the data. Your own functions, and instances of unregistered classes, are
    saved by name only.

    Parameters
    ----------
    result : Result
        The result to save, with all its arrays, labels and settings.
    path : str or path-like
        The file to write. If writing fails, an existing file is left unchanged.

    Raises
    ------
    ValueError
        If the result's class is not registered, or `load` could not restore its labels. Nothing is written.

    See Also
    --------
    load : Read the file.
    """
    validate_result("save", result)
    class_name = type(result).__name__
    if get_saved_type(type(result)) is None:
        raise ValueError(
            f"Cannot save a {class_name}, because the class is not registered. Decorate it with "
            '@steadfact.results.register_saved_type("a_unique_name", fields=(...)).'
        )
    encoded = encode_value(result)
    attributes: dict[str, int | str] = {
        "steadfact_format": FORMAT_VERSION,
        "steadfact_version": version("steadfact"),
        "result": class_name,
        "description": "\n".join(result.format_headline()),
    }
    # HDF5 crashes if the disk fills while it writes, so it writes to memory.
    file_image = io.BytesIO()
    write_file(file_image, attributes, result.get_main_arrays(), encoded)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(file_image.getbuffer())


def load(path: str | os.PathLike[str], *, functions: Iterable[object] = ()) -> Result:
    """Read a result that this release or an earlier one saved.

    Nothing is unpickled, and no code from the file is run.

    Parameters
    ----------
    path : str or path-like
        A file that `save` wrote.
    functions : iterable, optional
        Your own models, preprocessing steps and constraints, which are matched by name. Without them, the
        result prints and plots, and a method that needs one raises a ValueError that names it.

    Returns
    -------
    Result
        The fit, study or posterior.

    Raises
    ------
    ValueError
        If the file is truncated, fails a checksum or has a newer format, or if an entry of `functions`
        does not match exactly one name in it.

    See Also
    --------
    save : Write the file.
    """
    path = Path(path).expanduser()
    try:
        contents = _read_file(path)
        placeholders = contents.create_placeholders()
    except FileNotFoundError, PermissionError, IsADirectoryError, _UnsupportedFileError:
        raise
    except _CONTENT_ERRORS as error:
        raise ValueError(f"{path.name} is cut short, damaged, or not a saved result ({error}).") from None

    user_objects = substitute_user_objects(placeholders, [functions] if callable(functions) else functions)
    try:
        result = restore_objects(contents.decode_tree(user_objects))
    except _CONTENT_ERRORS as error:
        raise ValueError(f"{path.name} is damaged: its contents make no result ({error!r}).") from error

    unregistered_object = get_unregistered_object(result)
    if unregistered_object is not None:
        raise ValueError(
            f"{path.name} holds the saved type {unregistered_object.name!r}, which is not registered. "
            "Import the module that defines it before calling load."
        )
    if not isinstance(result, Result):
        raise ValueError(f"{path.name} is damaged: it holds a {type(result).__name__}, not a result.")
    return result


def _read_file(path: Path) -> Format1Contents | Format2Contents:
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        if "steadfact_format" not in file.attrs:
            raise _UnsupportedFileError(
                f"{path.name} is not a result that steadfact saved. For data, use read."
            )
        format_version = file.attrs["steadfact_format"].item()
        if format_version > FORMAT_VERSION:
            raise _UnsupportedFileError(
                f"{path.name} was saved by steadfact {file.attrs['steadfact_version']}, in format "
                f"{format_version}, which is newer than this release's ({FORMAT_VERSION}). Upgrade steadfact "
                "to open it."
            )
        if format_version == 1:
            return Format1Contents(*read_nodes_and_pools(file))
        return read_contents(file)
