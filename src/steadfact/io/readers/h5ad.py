"""AnnData files. Only the selected matrix and its annotations are loaded."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from steadfact.data.labels import join_labels
from steadfact.io.readers.archive import Archive, UnsupportedContentError, convert_sparse_matrix
from steadfact.io.readers.hdf5 import count_bytes, open_hdf5
from steadfact.io.readers.limits import BYTES_PER_VALUE, validate_size

if TYPE_CHECKING:
    import h5py


def _find_matrix(path: Path, file: h5py.File, key: str) -> str:
    """Return the path of the matrix that `key` selects, by its name or by its path."""
    if "encoding-type" not in file["obs"].attrs:
        raise UnsupportedContentError(f"{path.name} predates anndata 0.7. Save it again with anndata.")
    entry_paths = [f"{group}/{name}" for group in ("layers", "obsm") for name in file.get(group, ())]
    matrix_paths = [name for name in ("X", "raw/X", *entry_paths) if name in file]
    for matrix_path in (key, f"{key}/X", f"layers/{key}", f"obsm/{key}"):
        if matrix_path in matrix_paths:
            return matrix_path
    available_paths = join_labels(matrix_paths) or "none"
    raise UnsupportedContentError(
        f"{path.name} has no matrix {key!r}. The choices of key= are {available_paths}."
    )


def read_h5ad(path: Path, key: str | None) -> Archive:
    """Return the matrix `key`, which is X by default, with the columns of obs and var as its vectors."""
    from anndata.io import read_elem
    from scipy.sparse import issparse

    key = key or "X"
    with open_hdf5(path) as (file, datasets):
        matrix_path = _find_matrix(path, file, key)
        table_paths = {"obs": "obs"}
        if not matrix_path.startswith("obsm/"):
            table_paths["var"] = "raw/var" if matrix_path == "raw/X" else "var"
        prefixes = tuple(f"{name}/" for name in (matrix_path, *table_paths.values()))
        validate_size(
            path, count_bytes(datasets[name] for name in datasets if f"{name}/".startswith(prefixes))
        )
        # Only a sparse matrix has this attribute.
        row_count, column_count = map(int, file[matrix_path].attrs.get("shape", (0, 0)))
        validate_size(path, BYTES_PER_VALUE * row_count * column_count)
        matrix = read_elem(file[matrix_path])
        tables = {axis: read_elem(file[table_path]) for axis, table_path in table_paths.items()}

    if isinstance(matrix, pd.DataFrame):
        tables["var"] = pd.DataFrame(index=matrix.columns)
        matrix = matrix.to_numpy()
    arrays = {key: convert_sparse_matrix(matrix) if issparse(matrix) else matrix}
    dimensions: dict[str, tuple[str, ...]] = {key: ("obs_names", "var_names")}
    for axis, table in tables.items():
        for column_name, column in [(f"{axis}_names", table.index), *table.items()]:
            name = f"{axis}/{column_name}" if column_name in arrays else column_name
            arrays[name] = column.to_numpy()
            dimensions[name] = (f"{axis}_names",)
    return Archive(arrays=arrays, dimensions=dimensions)
