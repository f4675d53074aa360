"""AnnData files."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csc_array, csr_array

from steadfact import read
from steadfact.io.readers import limits

COUNTS = np.random.default_rng(0).poisson(2, size=(6, 4)).astype(np.float32)
CELLS = [f"cell{i}" for i in range(6)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    columns = {
        "condition": pd.Categorical(list("bababb")),
        "dose": pd.array([2, 1, 2, 1, 2, 2], "Int64"),
        "day": [3, 1, 2, 0, 1, 0],
        "X": [0.5, 1.5, np.nan, 3.5, 4.5, 5.5],
    }
    genes = pd.DataFrame({"symbol": list("wxyz")}, index=["g0", "g1", "g2", "g3"])
    cells = anndata.AnnData(csr_array(COUNTS), obs=pd.DataFrame(columns, index=CELLS), var=genes)
    cells.raw = cells
    cells = cells[:, :3].copy()
    cells.layers["doubled"] = csc_array(2 * COUNTS[:, :3])
    cells.obsm["X_pca"] = COUNTS[:, :2] / 2
    cells.obsm["protein"] = pd.DataFrame(COUNTS[:, 2:], index=CELLS, columns=["CD4", "CD8"])
    path = tmp_path_factory.mktemp("h5ad") / "x.h5ad"
    cells.write_h5ad(path)
    return path


@pytest.mark.parametrize(
    ("key", "expected", "columns"),
    [
        (None, COUNTS[:, :3], ["g0", "g1", "g2"]),
        ("doubled", 2 * COUNTS[:, :3], ["g0", "g1", "g2"]),
        ("raw", COUNTS, ["g0", "g1", "g2", "g3"]),
        ("obsm/X_pca", COUNTS[:, :2] / 2, [0, 1]),
        ("protein", COUNTS[:, 2:], ["CD4", "CD8"]),
    ],
)
def test_key_selects_labeled_matrix(path, key, expected, columns):
    dataset = read(path, key=key)

    assert_array_equal(dataset.data, expected)
    assert dataset.data.index.tolist() == CELLS
    assert dataset.data.columns.tolist() == columns
    assert dataset.get_labels("condition").tolist() == list("bababb")


def test_obs_column_splits_rows_into_slices(path):
    dataset = read(path, slices="condition", names="symbol", drop="x")

    assert list(dataset.data) == ["b", "a"]
    assert_array_equal(dataset.data["a"], COUNTS[[1, 3]][:, [0, 2]])
    assert dataset.data["a"].index.tolist() == ["cell1", "cell3"]
    assert dataset.data["a"].columns.tolist() == ["w", "y"]
    assert dataset.covariates.to_dict() == {"dose": {"b": 2, "a": 1}}


def test_index_sorts_rows_of_each_slice(path):
    assert_array_equal(read(path, slices="condition", index="day").data["b"], COUNTS[[5, 4, 2, 0], :3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": "counts"}, "key= are 'X', 'raw/X', 'layers/doubled'"),
        ({"slices": "arm"}, "slices=.*'condition'"),
    ],
)
def test_unknown_name_raises(path, arguments, message):
    with pytest.raises(ValueError, match=message):
        read(path, **arguments)


def test_size_limit_applies_to_selected_matrix_before_loading(tmp_path, monkeypatch):
    cells = anndata.AnnData(csr_array((300, 300)), obsm={"X_pca": np.ones((300, 2))})
    cells.write_h5ad(tmp_path / "x.h5ad")
    monkeypatch.setattr(limits, "MAX_BYTES", 200_000)

    assert read(tmp_path / "x.h5ad", key="X_pca").size == "300 × 2"
    monkeypatch.setattr(anndata.io, "read_elem", lambda _: pytest.fail("The file was loaded."))
    with pytest.raises(ValueError, match="unpacked; the limit"):
        read(tmp_path / "x.h5ad")


def test_sparse_index_out_of_range_raises(tmp_path):
    anndata.AnnData(csr_array(COUNTS)).write_h5ad(tmp_path / "x.h5ad")
    with h5py.File(tmp_path / "x.h5ad", "a") as file:
        file["X/indices"][0] = 4

    with pytest.raises(ValueError, match="damaged"):
        read(tmp_path / "x.h5ad")
