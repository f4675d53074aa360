"""The classification of a table's columns as variables, row labels and covariates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from steadfact import read
from tests.io.readers.helpers import to_csv
from tests.oracles import mask_random_cells


@pytest.mark.parametrize("missing_text", ["", "NA", "NaN"])
@pytest.mark.parametrize("label", ["ID", "participant"])
def test_missing_cells_are_counted_and_identifier_is_excluded(table, write_csv, missing_text, label):
    incomplete = mask_random_cells(table.assign(**{label: table.index + 1})[[label, *table]], 0.1)

    dataset = read(write_csv(to_csv(incomplete, na_rep=missing_text)))

    assert_allclose(dataset.data, incomplete.drop(columns=label), rtol=1e-12)
    assert dataset.notes[-1] == f"{dataset.data.isna().sum().sum()} cell(s) are missing."


def test_identifier_is_named_in_note(table, write_csv):
    assert "'ID'" in read(write_csv(to_csv(table.assign(ID=table.index * 2)))).notes[0]


def test_name_that_ends_in_id_is_a_variable(table, write_csv):
    assert "lipid" in read(write_csv(to_csv(table.assign(lipid=table["a"].round())))).data


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a,b,c\nx,1,5,2\ny,4,1,2\nz,2,2,9\nTotal,7,8,13\n", "Total"),
        ("a,b,c\n" + "1,2,3\n" * 10 + "10,20,30\n", "total"),
        ("a,b,c\n" + "1,2,3\n3,5,4\n" * 6 + "\n2,3.5,3.5\n", "mean of the rows above"),
        ("social_id,b\n1,2\n2,4\n1,3\n", "drop='social_id'"),
        (
            "a,b\n" + "".join(f"{i % 3},{i * 37 % 101 + 700}\n" for i in range(50)),
            "an identifier.*covariates='b'",
        ),
        ("a,b\n1,2\n3,<0.1\n4,n.d.\n", "'<0.1' at column 'b', row 2"),
        ("a,b\n1,2%\n3,5%\n", "'2%' at column 'b'"),
        ('a,b\n1,"2,345"\n3,"5,100"\n', "decimal="),
        ("n,a,b,c\nx,<LOD,,\ny,1,2,3\n", "'<LOD'"),
        ("a,b\n" + "1,2\n5,4\n3,1\n" * 3 + "2,-99\n", "missing=-99"),
        ("a,b,c\n" + "1,2,97\n5,4,20\n3,1,50\n" * 3 + "98,99,30\n", "missing=9"),
        ("a,b\nx,y\nx,z\n", "no column of measurements"),
    ],
)
def test_ambiguous_table_raises(write_csv, text, message):
    with pytest.raises(ValueError, match=message):
        read(write_csv(text))


def test_other_columns_become_labels_and_covariates(table, write_csv):
    columns = {"ID": table.index + 100, "dose": ["None", "high"] * 200, "age": table.index % 50 + 20}

    dataset = read(write_csv(to_csv(table.assign(**columns))), covariates="age")
    fit = sf.FactorAnalysis().fit(dataset, 3)

    assert dataset.data.index.name == "ID"
    assert dataset.covariates.to_dict("list") == {"dose": columns["dose"], "age": list(columns["age"])}
    assert "Covariates, not fitted: 'dose', 'age'" in repr(dataset)
    assert fit.log_likelihood == pytest.approx(sf.FactorAnalysis().fit(table, 3).log_likelihood)
    assert fit.transform(dataset).index[0] == 100


@pytest.mark.parametrize(("columns", "expected"), [("b:d", "bcd"), (["a", "h,i"], "ahi"), ("[ab]*", "ab")])
def test_unselected_columns_become_covariates(table, write_csv, columns, expected):
    dataset = read(write_csv(to_csv(table)), columns=columns)

    assert_allclose(dataset.data, table[list(expected)], rtol=1e-12)
    assert dataset.covariates.shape[1] == 9 - len(expected)


def test_selected_identifier_is_a_variable(table, write_csv):
    assert "ID" in read(write_csv(to_csv(table.assign(ID=table.index))), columns="a:ID").data


def test_declared_codes_are_missing_except_in_identifier(write_csv):
    dataset = read(write_csv("id,a,b,sex\n98,1,n.d.,f\n99,99,2.5,99\n7,3,99.0,m\n"), missing=[99, "n.d."])

    assert_array_equal(dataset.data, [[1, np.nan], [np.nan, 2.5], [3, np.nan]])
    assert dataset.data.index.tolist() == [98, 99, 7]
    assert dataset.covariates["sex"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("is_triangular", [False, True])
def test_correlation_table_is_detected_and_requires_n(table, write_csv, is_triangular):
    correlation = table.corr()
    saved = correlation.where(np.tri(9, dtype=bool)) if is_triangular else correlation
    model = sf.FactorAnalysis()

    dataset = read(write_csv(saved.to_csv()))

    assert dataset.is_covariance
    with pytest.raises(ValueError, match="number of observations"):
        model.fit(dataset, 3)
    expected = model.fit_covariance(correlation, 400, 3)
    assert_allclose(model.fit_covariance(dataset, 400, 3).loadings, expected.loadings, atol=1e-7)


def test_correlation_table_may_have_variable_named_total(table, write_csv):
    assert "total" in read(write_csv(table.rename(columns={"i": "total"}).corr().to_csv())).data.index


@pytest.mark.parametrize("name", ["bfi", "golub", "wine", "holzinger_swineford"])
def test_reference_data_retain_every_column(shared, name):
    path = shared / f"factor/{name}.csv"
    assert_array_equal(read(path).data, pd.read_csv(path))
