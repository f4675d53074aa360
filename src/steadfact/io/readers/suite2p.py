"""Suite2p's `iscell`, which marks the regions of interest that were accepted as cells."""

import re

import numpy as np
from numpy.typing import NDArray

from steadfact.io.readers.archive import Archive

ISCELL_FILE_NAME = "iscell.npy"
#: The names of Suite2p's arrays of cells × frames.
TRACE_NAMES = ("F", "Fneu", "spks", "F_chan2", "Fneu_chan2")


def _get_base_name(name: str) -> str:
    """Return `name` without its HDF5 groups or MATLAB structs."""
    return re.split("[./]", name)[-1]


def is_cell_mask_name(name: str) -> bool:
    """Return whether the array `name` is an `iscell`."""
    return _get_base_name(name) == "iscell"


def find_cell_mask(archive: Archive, key: str, shape: tuple[int, ...]) -> tuple[str, int, NDArray] | None:
    """Return the name of the `iscell` nearest to `key`, the axis of `shape` that it matches, and its mask."""
    names = [name for name in archive.arrays if is_cell_mask_name(name) and name != key]
    if not names:
        return None
    # Prefer the innermost group or struct that contains both.
    name = max(names, key=lambda name: (key.startswith(name.removesuffix("iscell")), len(name)))
    iscell = np.asarray(archive.arrays[name])
    # The second column holds the classifier's probabilities.
    flags = iscell[:, 0] if iscell.shape[1:] == (2,) else iscell.ravel()
    axes = [axis for axis, length in enumerate(shape) if length == len(flags)]
    if not axes or not np.isin(flags, (0, 1)).all():
        return None
    if len(axes) > 1 and _get_base_name(key) not in TRACE_NAMES:
        raise ValueError(
            f"{name!r} has {len(flags)} entries, as do {len(axes)} axes of {key!r}, so the axis of "
            "the cells is ambiguous. Select the cells in Python and pass the array."
        )
    return name, axes[0], flags == 1
