"""The process entry point: garbage-collector settings, and JAX's persistent compilation cache."""

import gc
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

# The documented size limit. JAX enforces it under a file lock, evicting the least recently used entries.
MAX_CACHE_BYTES = 256 * 1024**2
# Imports allocate millions of objects and leave no garbage. At the default threshold, collections take about
# a fifth of a short run.
_GC_THRESHOLD = 500_000
# If one of these is set, the user has configured or disabled JAX's cache.
_CACHE_VARIABLES = ("JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE")
_CACHE_ERROR = re.compile("Error (reading|writing) persistent compilation cache")


def _get_cache_directory() -> Path:
    """Return $XDG_CACHE_HOME/steadfact or ~/.cache/steadfact, on every operating system."""
    from platformdirs.unix import Unix

    # platformdirs ignores a value that is not an absolute POSIX path.
    cache_home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if os.name == "nt" and cache_home.is_absolute():
        return cache_home / "steadfact"
    return Unix("steadfact").user_cache_path


def _is_writable_by_others(directory: Path) -> bool:
    if os.name == "nt":
        return False
    status = directory.stat()
    return status.st_uid != os.getuid() or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def enable_compilation_cache() -> Path | None:
    """Configure JAX's cache through the environment, before JAX is imported, and return its directory.

    Return None if the user has configured the cache or the directory is unusable.
    """
    if any(name in os.environ for name in _CACHE_VARIABLES):
        return None
    try:
        directory = _get_cache_directory()
        directory.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
        # The entries are executed as code.
        if _is_writable_by_others(directory):
            return None
    except OSError, RuntimeError:
        # RuntimeError means that there is no home directory.
        return None
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    return directory


def clear_compilation_cache(directory: Path) -> None:
    """Delete JAX's entries and their access times, but no other file."""
    with suppress(OSError):
        for path in [*directory.glob("*-cache"), *directory.glob("*-atime")]:
            path.unlink(missing_ok=True)


def run() -> None:
    """Run the command line as the main program of this process."""
    gc.set_threshold(_GC_THRESHOLD)
    from steadfact.cli.app import main
    from steadfact.cli.messages import print_warning

    # Printing help compiles nothing, so it need not import platformdirs.
    is_help = len(sys.argv) == 1 or "--help" in sys.argv
    cache_directory = None if is_help else enable_compilation_cache()

    def handle_warning(message: Warning | str, *_: object, **__: object) -> None:
        if cache_directory is not None and _CACHE_ERROR.match(str(message)):
            # JAX never replaces a damaged entry, such as one that a killed process left incomplete, and its
            # warning does not name the file.
            clear_compilation_cache(cache_directory)
        else:
            print_warning(message)

    try:
        main(handle_warning)
    finally:
        # This skips the final collection at exit.
        gc.freeze()
