"""The explained variance and the influence of each slice and variable of a PARAFAC2 fit."""

import numpy as np
import pandas as pd
from bokeh.models import ColumnDataSource, DataRange1d, LayoutDOM
from bokeh.plotting import figure

from steadfact.parafac2.result import Parafac2Fit
from steadfact.plots import labels, style
from steadfact.plots.validation import require_fit
from steadfact.results.base import Result

_MAX_TICK_COUNT = 16
# A wide margin leaves space for the labels of the extreme markers.
_INFLUENCE_RANGE_PADDING = 0.3


def _draw_explained_variance(table: pd.DataFrame, unit_name: str) -> figure:
    unit_labels = labels.to_strings(table.index)
    explained_percent = 100 * table["explained_variance"].to_numpy()
    source = ColumnDataSource({"at": np.arange(len(table)), "share": explained_percent, "label": unit_labels})
    panel = style.create_panel(
        f"explained by {unit_name}",
        title=f"Fit of each {unit_name}",
        x_label=unit_name,
        y_label="explained variance (%)",
        frame_width=style.HALF_PAGE_FRAME_WIDTH,
        frame_height=170,
    )
    markers = panel.scatter("at", "share", source=source, color=style.COLORS[0], size=5, alpha=0.8)
    labels.set_label_ticks(panel.xaxis, unit_labels, _MAX_TICK_COUNT)
    panel.xaxis.major_label_orientation = style.SLANTED_LABEL_ANGLE
    style.add_tooltips(panel, [markers], {unit_name: "@label", "explained": "@share%"})
    return panel


def _draw_influence(table: pd.DataFrame, unit_name: str) -> figure:
    unit_labels = labels.to_strings(table.index)
    leverage = table["leverage"].to_numpy()
    squared_error = table["squared_error"].to_numpy()
    error_percent = 100 * squared_error / (squared_error.sum() or 1)
    source = ColumnDataSource({"leverage": leverage, "share": error_percent, "label": unit_labels})
    panel = style.create_panel(
        f"{unit_name}s",
        title=f"Influence of each {unit_name}",
        x_label="leverage",
        y_label="share of the squared error (%)",
        x_range=DataRange1d(range_padding=_INFLUENCE_RANGE_PADDING),
        y_range=DataRange1d(range_padding=_INFLUENCE_RANGE_PADDING),
        frame_width=style.HALF_PAGE_FRAME_WIDTH,
        frame_height=260,
    )
    markers = panel.scatter("leverage", "share", source=source, color=style.COLORS[0], size=6, alpha=0.7)
    style.add_tooltips(panel, [markers], {unit_name: "@label", "leverage": "@leverage", "error": "@share%"})

    extreme_indices = sorted({int(np.argmax(error_percent)), int(np.argmax(table["leverage"]))})
    annotations = {
        "x": leverage[extreme_indices],
        "y": error_percent[extreme_indices],
        "label": [labels.shorten_label(unit_labels[index]) for index in extreme_indices],
    }
    panel.text(
        "x",
        "y",
        "label",
        source=ColumnDataSource(annotations),
        text_font_size=style.SMALL_FONT_SIZE,
        text_align="center",
        y_offset=-6,
        color=style.GRAY,
    )
    return panel


def diagnostics(result: Result) -> LayoutDOM:
    """Plot the explained variance, and the error against the leverage, of each slice and variable.

    Parameters
    ----------
    result : Parafac2Fit or Study
        A study is shown at its chosen rank.

    Returns
    -------
    bokeh.models.LayoutDOM
        Four panels. Those of error against leverage are named "slices" and "variables".
    """
    fit = require_fit(result, "diagnostics", Parafac2Fit)
    A, _, _ = fit.frames()
    slice_table = fit.diagnostics.slices.set_axis(A.index)
    variable_table = fit.diagnostics.variables
    panels = [
        _draw_explained_variance(slice_table, "slice"),
        _draw_explained_variance(variable_table, "variable"),
        _draw_influence(slice_table, "slice"),
        _draw_influence(variable_table, "variable"),
    ]
    return style.arrange_panels(panels, 2)
