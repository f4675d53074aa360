"""Reports of result types that steadfact does not know."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from bokeh.plotting import figure
from numpy.testing import assert_array_equal

import steadfact as sf
from steadfact.protocol import Factor, RankLimit, Run, Splitting, Status
from steadfact.report import ReportFigure, list_figures
from steadfact.results import Result

pytestmark = pytest.mark.filterwarnings("ignore:The highest rank tried:steadfact.FitWarning")
TEXT_SECTIONS = ["Tables", "Methods", "Settings", "Versions"]


class TableResult(Result):
    def summary(self):
        return pd.DataFrame({"eigenvalue": [3.25, 1.5]})


@dataclass(repr=False)
class FactorResult(TableResult):
    factors: list[Factor]

    def components(self):
        return {"fms": self.factors}


class RegisteredResult(FactorResult):
    pass


@list_figures.register(RegisteredResult)
def list_registered_figures(result, data=None, covariates=None):
    plot = figure()
    plot.line([1, 2], [3.25, 1.5])
    return [ReportFigure("components", "Scree <b>plot</b>", plot, "λ < 1 & <img src=x>")]


@dataclass
class SVDModel:
    """A model that is its own problem, and whose fits have the type `fit_type`."""

    fit_type: type
    rows: np.ndarray | None = None
    splitting = Splitting("rows", folds=4, repeats=1)

    @property
    def n_units(self):
        return len(self.rows)

    def prepare(self, data):
        return SVDModel(self.fit_type, np.asarray(data))

    def rank_limit(self, keep):
        return RankLimit(self.rows.shape[1], "there are no more columns")

    def solve(self, jobs):
        for index, job in enumerate(jobs):
            basis = np.linalg.svd(self.rows[job.keep], full_matrices=False).Vh[: job.rank].T
            yield index, Run({"basis": basis}, 0.0, Status.CONVERGED)

    def result(self, job, run):
        return self.fit_type([Factor(run.params["basis"])])


def render_report(result, directory):
    """Return the HTML before the scripts."""
    sf.write_report(result, directory / "report.html")
    return (directory / "report.html").read_text(encoding="utf-8").split("<script")[0]


def find_headings(page):
    return re.findall("<h2>(.*?)</h2>", page)


def test_a_result_without_figures_gets_a_report_without_scripts(tmp_path):
    page = render_report(TableResult(), tmp_path)
    assert find_headings(page) == TEXT_SECTIONS
    assert "<h1>TableResult</h1>" in page
    assert "<td>3.250</td>" in page
    assert page.endswith("</html>\n")
    assert sf.write_figures(TableResult(), tmp_path / "figures") == []


def test_the_default_figure_shows_the_first_factor_that_is_not_along_the_split_mode(tmp_path):
    row_factor = Factor(np.ones((5, 2)), row_ids=np.arange(5))
    values = np.arange(6.0).reshape(3, 2)
    result = FactorResult([row_factor, Factor(values, labels=pd.Index(["x", "y", "z"]))])
    (item,) = list_figures(result)
    columns = item.figure.select_one({"name": "C2"}).select_one({"name": "values"}).data_source.data
    assert_array_equal(columns["value1"], [1, 3, 5])
    assert columns["label"] == ["x", "y", "z"]
    assert find_headings(render_report(result, tmp_path)) == ["Loadings", *TEXT_SECTIONS]
    assert list_figures(FactorResult([row_factor])) == []


@pytest.mark.parametrize("components", [np.eye(2), lambda: pd.DataFrame(np.eye(2))])
def test_a_components_attribute_outside_the_protocol_is_ignored(components):
    result = TableResult()
    result.components = components
    assert list_figures(result) == []


def test_registered_headings_and_captions_are_escaped(tmp_path):
    page = render_report(RegisteredResult([]), tmp_path)
    assert find_headings(page) == ["Scree &lt;b&gt;plot&lt;/b&gt;", *TEXT_SECTIONS]
    assert "<figcaption>λ &lt; 1 &amp; &lt;img src=x&gt;</figcaption>" in page


@pytest.mark.parametrize(
    ("fit_type", "fit_heading"),
    [(FactorResult, "Loadings"), (RegisteredResult, "Scree &lt;b&gt;plot&lt;/b&gt;")],
)
def test_a_study_report_includes_the_figures_and_tables_of_its_fit(table, tmp_path, fit_type, fit_heading):
    page = render_report(sf.select_rank(SVDModel(fit_type), table, [1]), tmp_path)
    expected = ["Scores by rank", "Scores by component", fit_heading, "Tables", "The fit to all the data"]
    assert find_headings(page)[:5] == expected
    assert "<td>3.250</td>" in page


def test_figures_with_the_same_name_get_different_files(table, tmp_path, monkeypatch):
    monkeypatch.setattr("steadfact.report.html.export_figures", lambda figure_by_path: None)
    paths = sf.write_figures(sf.select_rank(SVDModel(RegisteredResult), table, [1]), tmp_path)
    assert [path.name for path in paths[::2]] == ["replicability.svg", "components.svg", "components-2.svg"]


def test_list_figures_rejects_other_objects(table):
    with pytest.raises(ValueError, match="got a DataFrame"):
        list_figures(table)
