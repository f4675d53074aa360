"""netCDF files, decoded by the CF conventions."""

from collections.abc import Container, Hashable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from steadfact.data.labels import join_labels
from steadfact.io.readers.archive import Archive, ArrayOrSlices
from steadfact.io.readers.hdf5 import open_hdf5
from steadfact.io.readers.limits import BYTES_PER_VALUE, validate_size

if TYPE_CHECKING:
    import h5py
    import xarray as xr

_CLASSIC_SIGNATURE = b"CDF"
# `open_groups` ignores decode_cf=False, so each decoder is disabled by name.
_NO_DECODING: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters"), False
)


def _decode_group(group: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """Unpack and mask the variables. Times stay numbers if the units of one cannot be decoded."""
    import xarray as xr
    from h5netcdf.legacyapi import default_fillvals

    group.load()
    for variable in group.variables.values():
        # The netCDF User's Guide assumes no default fill value for bytes.
        has_default = variable.dtype.kind in "iuf" and variable.dtype.itemsize > 1
        fill_value = default_fillvals.get(variable.dtype.str[1:]) if has_default else None
        # xarray converts integers to floats if they have a fill value, so an unused one is not declared.
        if fill_value is not None and fill_value in variable.values:
            variable.attrs.setdefault("_FillValue", variable.dtype.type(fill_value))
    # The boundaries of a coordinate's cells form a matrix, but are not data.
    bounds_names = [variable.attrs.get("bounds") for variable in group.variables.values()]
    group = group.drop_vars(bounds_names, errors="ignore")
    numeric = dict(xr.decode_cf(group, decode_times=False).variables)
    try:
        decoded = dict(xr.decode_cf(group).load().variables)
    except ValueError, OverflowError:
        return numeric
    for name, variable in decoded.items():
        if variable.dtype.kind == "O" and numeric[name].dtype.kind != "O":
            # cftime's dates, as in a 360-day calendar, become text. It decodes a missing time as the epoch.
            text = variable.to_base_variable().astype(str).astype(object)
            decoded[name] = text.where(numeric[name].notnull())
    return decoded


def _resolve_dimension(group_path: str, dimension: object, dataset_names: Container[str]) -> str:
    """Return a dimension's path. netCDF-4 stores it as a dataset in the group or in the nearest ancestor."""
    ancestors = PurePosixPath(group_path, str(dimension)).relative_to("/").parents
    paths = [str(ancestor / str(dimension)) for ancestor in ancestors]
    return next((path for path in paths if path in dataset_names), paths[0])


def read_netcdf(path: Path, key: str | None) -> Archive:
    """Return the variables by path. If the root group has data, others are read only for a path in `key`."""
    import xarray as xr

    arrays: dict[str, ArrayOrSlices] = {}
    dimensions = {}
    notes = []
    with ExitStack() as stack:
        if stack.enter_context(path.open("rb")).read(len(_CLASSIC_SIGNATURE)) == _CLASSIC_SIGNATURE:
            datasets: dict[str, h5py.Dataset] = {}
            groups = {"/": xr.open_dataset(path, engine="scipy", **_NO_DECODING)}
        else:
            _, datasets = stack.enter_context(open_hdf5(path))
            groups = xr.open_groups(path, engine="h5netcdf", create_default_indexes=False, **_NO_DECODING)
        for group in groups.values():
            stack.enter_context(group)

        # A matrix, or two vectors as the columns of a table.
        has_root_data = sum(variable.ndim for variable in groups["/"].data_vars.values()) > 1
        if len(groups) > 1 and has_root_data and "/" not in (key or ""):
            group_names = join_labels(list(groups)[1:])
            notes.append(f"Did not read the groups {group_names}. Select an array with key='group/name'.")
            groups = {"/": groups["/"]}
        sizes = [variable.size for group in groups.values() for variable in group.variables.values()]
        validate_size(path, BYTES_PER_VALUE * sum(sizes))
        for group_path, group in groups.items():
            for variable_name, variable in _decode_group(group).items():
                name = f"{group_path}/{variable_name}".lstrip("/")
                arrays[name] = variable.values
                dimensions[name] = tuple(
                    _resolve_dimension(group_path, dim, datasets) for dim in variable.dims
                )
    return Archive(arrays=arrays, dimensions=dimensions, notes=tuple(notes))
