"""Tables with a row for each variable."""

from numpy.testing import assert_allclose

from steadfact import read
from tests.io.readers.helpers import label_rows


def test_rows_become_variables_and_text_row_becomes_covariate(table, write_csv):
    genes = label_rows(table[:20].assign(group=["x", "y"] * 10)).T
    genes.insert(0, "description", "a gene")

    dataset = read(write_csv(genes.to_csv(index_label="gene")), transpose=True)

    assert_allclose(dataset.data, table[:20], rtol=1e-12)
    assert dataset.data.index[1] == "s1"
    assert dataset.data.columns[1] == "b"
    assert dataset.covariates["group"].iloc[1] == "y"


def test_annotation_columns_are_excluded(table, write_csv):
    genes = label_rows(table[:12]).T.assign(Entrez_Gene_Id=range(9), Length=900, GC=0.5)

    dataset = read(write_csv(genes.to_csv()), transpose=True, drop=["GC", "i"])

    assert_allclose(dataset.data, table.iloc[:12, :8])
