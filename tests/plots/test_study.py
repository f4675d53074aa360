import numpy as np
from bokeh.models import BoxAnnotation, Span
from numpy.testing import assert_allclose

import steadfact as sf
from tests.plots.inspection import find_model


def test_replicability_shows_score_quantiles_thresholds_and_the_chosen_rank(tensor_study):
    panel = sf.plots.replicability(tensor_study)
    for score_name in "fms", "fms_c", "weakest":
        boxes = find_model(panel, score_name).data
        by_rank = tensor_study.scores.groupby("rank")[score_name]
        assert_allclose([boxes["p10"], boxes["p90"]], [by_rank.quantile(0.1), by_rank.quantile(0.9)])
    assert {line.location for line in panel.select(Span)} == {0.9, tensor_study.threshold}
    assert [box.left for box in panel.center if isinstance(box, BoxAnnotation)] == [1.5]


def test_components_groups_the_components_that_do_not_replicate(tensor_study):
    panel = sf.plots.components(tensor_study, 3)
    table = tensor_study.components(3)
    assert_allclose(find_model(panel, "does not").data["median"], table["median"][~table["replicates"]])


def test_held_out_curve_shows_the_summary(table_study):
    points = find_model(sf.plots.held_out(table_study), "values").data
    assert_allclose(points["held_out"], table_study.summary()["held_out"])
    assert (points["fill"] != "white").tolist() == table_study.summary()["replicates"].tolist()


def test_scree_shows_the_eigenvalues_of_the_correlation_matrix(table, table_study):
    points = find_model(sf.plots.scree(table_study), "values").data
    assert_allclose(points["observed"], np.linalg.eigvalsh(np.corrcoef(table, rowvar=False))[::-1])
