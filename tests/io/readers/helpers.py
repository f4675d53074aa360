"""Functions that write the files of the readers' tests."""

import hdf5storage


def to_csv(table, **arguments):
    """Return the table as CSV text without its index."""
    return table.to_csv(index=False, lineterminator="\n", **arguments)


def label_rows(table):
    """Return the table with the text labels s0, s1, ..."""
    return table.rename(index="s{}".format)


def save_hdf5_mat(path, arrays):
    """Write a MATLAB v7.3 file."""
    hdf5storage.savemat(str(path), arrays, format="7.3", store_python_metadata=False)
