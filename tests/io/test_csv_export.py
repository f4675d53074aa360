"""CSV export of a result's tables."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfact as sf
from steadfact.results import Result


class SummaryOnlyResult(Result):
    def summary(self):
        columns = {"number": [0.1 + 0.2, np.nan], "text": ["x", None]}
        return pd.DataFrame(columns, index=pd.Index(["a", "b"], name="row"))


def test_tables_have_full_precision_and_escape_formulas(table, tmp_path):
    formula_names = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"]
    safe_names = ["x;=1+1", "$$x$$", "-80", "größe"]
    data = table.set_axis(formula_names + safe_names, axis=1)
    fit = sf.FactorAnalysis().fit(data, 3)

    paths = sf.write_tables(fit, tmp_path / "out", data=data.assign(**{"=A1": "=cmd()"}))

    for path in paths:
        rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
        assert not [cell for row in rows for cell in row if re.match(r"\s*[=+@]|-\d\+", cell)]
    loadings = pd.read_csv(tmp_path / "out/loadings.csv", index_col=0)
    assert loadings.index.tolist() == [f"'{name}" for name in formula_names] + safe_names
    assert (loadings[fit.factor_names] == fit.loadings).all(axis=None)


def test_study_tables_include_the_tables_of_its_fit(tensor_study, tmp_path):
    sf.write_tables(tensor_study, tmp_path)

    assert_allclose(pd.read_csv(tmp_path / "pairs.csv")["fms"], tensor_study.scores["fms"])
    assert_allclose(pd.read_csv(tmp_path / "B.csv", index_col=[0, 1]), np.vstack(tensor_study.fit.B))


def test_stale_tables_of_another_result_raise(table, tensor_study, tmp_path):
    columns = pd.MultiIndex.from_product([list("abc"), list("xyz")])
    paths = sf.write_tables(sf.FactorAnalysis().fit(table.set_axis(columns, axis=1), 3), tmp_path)

    with pytest.raises(ValueError, match=r"holds loadings\.csv"):
        sf.write_tables(tensor_study, tmp_path)
    assert set(tmp_path.iterdir()) == set(paths)


def test_any_result_exports_its_summary_with_empty_missing_cells(tmp_path):
    paths = sf.write_tables(SummaryOnlyResult(), output_directory=tmp_path)

    assert paths == [tmp_path / "summary.csv"]
    expected = '\ufeff"row","number","text"\r\n"a",0.30000000000000004,"x"\r\n"b",,\r\n'
    assert paths[0].read_bytes() == expected.encode()
