"""The MAP estimate against the posterior."""

import numpy as np
import pandas as pd
from bokeh.models import ColumnDataSource, LayoutDOM, Slope
from bokeh.plotting import figure

from steadfact.factor.posterior.result import Posterior
from steadfact.plots import style

_TITLE_BY_PARAMETER = {"W": "Standardized loadings", "sigma": "Standardized noise σ"}
# More entries of a parameter than this are subsampled. The histogram counts them all.
_MAX_MARKERS = 5000
# An odd number of bins centers one of them on zero.
_HISTOGRAM_BIN_COUNT = 41
# The histogram's range is this multiple of the largest distance, and at least one standard deviation.
_HISTOGRAM_RANGE_FACTOR = 1.05


def _draw_estimates(name: str, entries: pd.DataFrame, prob: float, color: str) -> figure:
    drawn = entries.iloc[style.select_evenly_spaced(len(entries), _MAX_MARKERS)]
    columns = {column: drawn[column].to_numpy() for column in drawn.columns}
    source = ColumnDataSource({"label": list(drawn.index), **columns})
    title = _TITLE_BY_PARAMETER[name]
    if len(drawn) < len(entries):
        title += f" ({len(drawn):,} of {len(entries):,})"
    panel = style.create_panel(
        name,
        title=title,
        x_label="MAP",
        y_label=f"posterior mean and {prob * 100:g}% interval",
        frame_width=style.HALF_PAGE_FRAME_WIDTH,
        frame_height=300,
    )
    panel.add_layout(Slope(gradient=1, y_intercept=0, line_color=style.GRAY, line_dash="dashed"))
    panel.segment("map", "lower", "map", "upper", source=source, color=color, alpha=0.45)
    markers = panel.scatter("map", "mean", source=source, color=color, size=4, name="values")
    tooltips = {"parameter": "@label", "MAP": "@map", "mean": "@mean", "distance": "@distance"}
    style.add_tooltips(panel, [markers], tooltips)
    return panel


def _draw_distance_histogram(name: str, distances: pd.Series, color: str) -> figure:
    limit = max(float(distances.abs().max()) * _HISTOGRAM_RANGE_FACTOR, 1.0)
    counts, edges = np.histogram(distances, _HISTOGRAM_BIN_COUNT, (-limit, limit))
    panel = style.create_panel(
        f"{name} distance",
        x_label="MAP − mean, in posterior standard deviations",
        y_label="count",
        frame_width=style.HALF_PAGE_FRAME_WIDTH,
        frame_height=110,
    )
    panel.quad(left=edges[:-1], right=edges[1:], bottom=0, top=counts, color=color, line_color="white")
    panel.y_range.start = 0
    style.add_vertical_line(panel, 0)
    return panel


def map_vs_posterior(posterior: Posterior, *, prob: float = 0.9) -> LayoutDOM:
    """Plot the posterior mean and interval of each standardized loading and σ against its MAP estimate.

    Parameters
    ----------
    posterior : Posterior
        The result of `sample`.
    prob : float, default 0.9
        The probability of the central intervals.

    Returns
    -------
    bokeh.models.LayoutDOM
        Panels named "W" and "sigma", with the glyph "values". Below each is a histogram of the distances
        from the mean to the MAP, in posterior standard deviations.
    """
    if not isinstance(posterior, Posterior):
        raise ValueError(f"map_vs_posterior plots the result of sample; got a {type(posterior).__name__}.")
    comparison = posterior.compare_map(prob, standardized=True)
    estimate_panels = []
    histogram_panels = []
    for name, color in zip(_TITLE_BY_PARAMETER, style.COLORS, strict=False):
        entries = comparison[comparison.index.str.startswith(f"{name}[")]
        estimate_panels.append(_draw_estimates(name, entries, prob, color))
        histogram_panels.append(_draw_distance_histogram(name, entries["distance"], color))
    return style.arrange_panels(estimate_panels + histogram_panels, 2)
