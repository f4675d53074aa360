import numpy as np
from numpy.testing import assert_allclose

import steadfact as sf
from tests.plots.inspection import find_model, get_glyph_data

PANEL_NAMES = ("data", "reconstruction", "residual")


def assert_consistent_heatmaps(layout, expected_rows):
    """The reconstruction and the residual sum to the data, and the panels share their ranges."""
    observed, reconstructed, residual = (
        get_glyph_data(layout, name, "cells")["image"][0] for name in PANEL_NAMES
    )
    assert_allclose(observed, expected_rows.T, atol=1e-5)
    assert_allclose(reconstructed + residual, expected_rows.T, atol=1e-5)
    assert residual.std() < 0.7 * observed.std()
    panels = [find_model(layout, name) for name in PANEL_NAMES]
    assert len({(panel.x_range, panel.y_range) for panel in panels}) == 1


def test_factor_analysis_heatmaps_show_the_standardized_rows(table, table_study):
    standardized = (table - table.mean()) / table.std(ddof=0)
    assert_consistent_heatmaps(sf.plots.reconstruction(table_study, table), standardized)


def test_parafac2_heatmaps_show_the_stacked_slices(tensor, tensor_study):
    assert_consistent_heatmaps(sf.plots.reconstruction(tensor_study, tensor), np.vstack(tensor))


def test_the_title_states_the_subsampling(table, table_study):
    layout = sf.plots.reconstruction(table_study, table, rows=slice(100, 400), max_cells=900)
    panel = find_model(layout, "data")
    assert panel.title.text.text == "Data (one row in 3)"
    assert panel.x_range.start == 100 - 1.5
