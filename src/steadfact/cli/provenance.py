"""Recognition, by their contents, of the files that steadfact wrote."""

import mmap
import re
from pathlib import Path

# A table has a byte order mark, CRLF line endings, quoted text and unquoted numbers. Excel and pandas do not
# quote the header, R and pandas write no byte order mark, and PowerShell quotes numbers too.
_QUOTED_CELL = rb'"(?:[^"]++|"")*+"'
_UNQUOTED_CELL = rb"(?:True|False|-?inf|[-+.\de]*+)"
_CELL = rb"(?:%b|%b)" % (_QUOTED_CELL, _UNQUOTED_CELL)
_HEADER = rb"\xef\xbb\xbf%b(?:,%b)*+\r\n" % (_QUOTED_CELL, _CELL)
_FIRST_RECORD = rb"(?:%b,)*+%b(?:,%b)*+\r\n" % (_QUOTED_CELL, _UNQUOTED_CELL, _CELL)
_TABLE_PATTERN = re.compile(rb"%b(?:\Z|%b)" % (_HEADER, _FIRST_RECORD))
# A report's last table lists the versions of the software.
_REPORT_PATTERN = re.compile(
    rb'<!DOCTYPE html>\s+<html lang="en">.*?<h2>Versions</h2>\s*<table class="facts"><tr><th>steadfact</th>',
    re.DOTALL,
)


def _match_contents(path: Path, pattern: re.Pattern[bytes]) -> bool:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return bool(pattern.match(contents))


def _is_own_netcdf(path: Path) -> bool:
    import h5py

    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        return "steadfact_format" in file.attrs or str(file.attrs.get("inference_library")) == "steadfact"


def is_steadfact_output(path: Path) -> bool:
    """Return whether the non-empty file `path` is a saved result, draws, a report, a table or a figure."""
    try:
        match path.suffix.lower():
            case ".nc":
                return _is_own_netcdf(path)
            case ".html" | ".htm":
                return _match_contents(path, _REPORT_PATTERN)
            case ".csv":
                return _match_contents(path, _TABLE_PATTERN)
            case _:
                from steadfact.plots.exporting import is_exported_figure

                return is_exported_figure(path)
    except OSError:
        # The file is unreadable, or is not in the format of its suffix.
        return False
