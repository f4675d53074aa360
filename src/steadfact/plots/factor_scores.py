"""Each row's factor scores, with their posterior uncertainty."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
from bokeh.models import ColumnDataSource, GlyphRenderer, LayoutDOM
from bokeh.plotting import figure
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_fraction, validate_integer
from steadfact.factor.result import FactorFit
from steadfact.plots import labels, style
from steadfact.plots.color_mapping import LEGEND_WIDTH, CovariateColors
from steadfact.plots.score_uncertainty import PanelFactors, ScorePosteriors
from steadfact.plots.validation import require_fit
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.results.base import Result

# More rows than this are subsampled.
_MAX_MARKERS = 50_000
# The number of rows among which the ellipses are chosen when the caller does not choose their number.
_ELLIPSE_CANDIDATE_COUNT = 500
_MIN_PROBABILITY = 0.01
# Among more markers than this, an outline in a marker's color would be invisible, so outlines are dark.
_MAX_MARKERS_FOR_COLORED_OUTLINES = 150
_DARK_OUTLINE_COLOR = "#222222"
# Markers become smaller and more transparent between 100 and 20,000 rows.
_LOG10_MARKER_COUNT_RANGE = (2, 4.3)
_SINGLE_PANEL_WIDTH = 520
# Each of two panels side by side leaves 60 pixels for its y axis.
_PAIRED_PANEL_WIDTH = (style.PAGE_WIDTH - LEGEND_WIDTH) // 2 - 60
_ONE_FACTOR_PANEL_HEIGHT = 295


class _ScoreData(NamedTuple):
    """What the panels of one figure share."""

    factor_names: list[str]
    row_labels: pd.Index  # of all rows, whether drawn or not
    marker_count: int
    source: ColumnDataSource  # a row for each marker
    colors: CovariateColors
    prob: float
    frame_width: int


def _find_factor_indices(factors: Sequence[int | str] | int | str, factor_names: list[str]) -> list[int]:
    """Look up factors by name or by number from 1. A name takes precedence."""
    index_by_key = {str(index + 1): index for index in range(len(factor_names))}
    index_by_key |= {name: index for index, name in enumerate(factor_names)}
    keys = [str(key) for key in np.atleast_1d(np.asarray(factors, object))]
    if not keys or not set(keys) <= set(index_by_key):
        raise ValueError(
            f"factors must list some of {factor_names}, or their numbers from 1; got {factors!r}."
        )
    return [index_by_key[key] for key in keys]


def _compute_covariances(
    fit: FactorFit, rows: DataLike, row_indices: NDArray[np.intp]
) -> Float[np.ndarray, "N L L"]:
    """Compute Σz for `row_indices` only. The preprocessing is applied to all the rows first."""
    matrix = fit.to_model_matrix(rows)
    fit_without_preprocessing = replace(fit, preprocess=FittedPipeline(), variables=None)
    # Row 0 is included and then dropped, because `row_indices` may be empty and the data may not.
    return fit_without_preprocessing.latent_covariances(matrix[[0, *row_indices]])[1:]


def _format_title(shared: _ScoreData, outline_count: int, outline_name: str) -> str:
    title = f"{shared.marker_count:,}"
    if shared.marker_count < len(shared.row_labels):
        title += f" of {len(shared.row_labels):,}"
    title += " rows"
    if outline_count:
        title += f"; {shared.prob * 100:g}% {outline_name}"
        if outline_count < shared.marker_count:
            title += f" for {outline_count}"
    return title


def _draw_panel(
    name: str, shared: _ScoreData, factors: PanelFactors, outlined: ScorePosteriors
) -> tuple[figure, list[GlyphRenderer]]:
    """Return the panel, and its renderers whose color follows the covariate."""
    has_two_factors = len(factors) == 2
    if has_two_factors:
        x_label = shared.factor_names[factors[0]]
        x_field = f"z{factors[0]}"
        outlined_x = outlined.E[:, factors[0]]
    else:
        x_label = str(shared.row_labels.name or "row") if labels.is_coordinate(shared.row_labels) else "row"
        x_field = "along"
        outlined_x = outlined.coordinates
    y_factor = factors[-1]
    y_field = f"z{y_factor}"
    panel = style.create_panel(
        name,
        title=_format_title(shared, len(outlined_x), "ellipses" if has_two_factors else "intervals"),
        x_label=x_label,
        y_label=shared.factor_names[y_factor],
        frame_width=shared.frame_width,
        frame_height=shared.frame_width if has_two_factors else _ONE_FACTOR_PANEL_HEIGHT,
        match_aspect=has_two_factors,
    )
    if not has_two_factors:
        labels.set_coordinate_ticks(panel.xaxis, shared.row_labels)

    density = np.interp(np.log10(shared.marker_count), _LOG10_MARKER_COUNT_RANGE, [0, 1])
    markers = panel.scatter(
        x_field,
        y_field,
        source=shared.source,
        color=shared.colors.color_spec,
        size=7 - 4.5 * density,
        fill_alpha=0.85 - 0.35 * density,
        line_alpha=0,
        name="points",
    )
    style.add_tooltips(panel, [markers], {"row": "@label", "x": f"@{x_field}", "y": f"@{y_field}"})

    has_colored_outlines = shared.marker_count <= _MAX_MARKERS_FOR_COLORED_OUTLINES
    columns = outlined.compute_outlines(factors, shared.prob) | shared.colors.get_columns(
        outlined.row_indices
    )
    outlines = panel.multi_line(
        "xs",
        "ys",
        source=ColumnDataSource(columns),
        line_color=shared.colors.color_spec if has_colored_outlines else _DARK_OUTLINE_COLOR,
        line_width=1.3,
        name="ellipses",
    )
    if has_colored_outlines:
        return panel, [markers, outlines]
    # A dark marker identifies the row that each dark outline belongs to.
    panel.scatter(outlined_x, outlined.E[:, y_factor], color=_DARK_OUTLINE_COLOR, size=4)
    return panel, [markers]


def scores(
    result: Result,
    data: DataLike,
    factors: Sequence[int | str] | int | str | None = None,
    *,
    color: str | None = None,
    covariates: DataLike | None = None,
    prob: float = 0.95,
    ellipses: int | None = None,
) -> LayoutDOM:
    """Plot factor scores with their posterior ellipses, and a control that colors them by a covariate.

    Parameters
    ----------
    result : FactorFit, Study or Posterior
        A factor analysis. A study is shown at its chosen rank, and a posterior at its MAP.
    data : array_like, DataFrame or Dataset
        The rows to score. A dataset's covariates, or a DataFrame's other columns, can color them.
    factors : sequence of int or str, optional
        Names, or numbers from 1; by default the first two. Each consecutive pair gets a panel. An unpaired
        factor is plotted against the rows, with intervals.
    color : str, optional
        The covariate that is selected initially.
    covariates : DataFrame or dict, optional
        Further covariates. A Series with the data's labels is matched by label, and an array by position.
    prob : float, default 0.95
        The posterior probability that a row's ellipse or interval contains.
    ellipses : int, optional
        The number of evenly spaced rows that get an ellipse. By default, rows whose ellipses barely overlap.

    Returns
    -------
    bokeh.models.LayoutDOM
        Panels named "scores 1" and so on, with the glyphs "points" and "ellipses".
    """
    fit = require_fit(result, "scores", FactorFit)
    prob = validate_fraction("prob", prob, _MIN_PROBABILITY)
    factor_names = fit.factor_names
    factor_indices = _find_factor_indices(factor_names[:2] if factors is None else factors, factor_names)
    rows, row_covariates = fit.split_covariates(data, covariates)
    row_labels = row_covariates.index
    candidate_count = (
        _ELLIPSE_CANDIDATE_COUNT if ellipses is None else validate_integer("ellipses", ellipses, 0)
    )

    E = np.asarray(fit.transform(rows))
    coordinates = labels.to_coordinates(row_labels, len(row_labels))
    marker_indices = style.select_evenly_spaced(len(row_labels), _MAX_MARKERS)
    candidate_indices = marker_indices[style.select_evenly_spaced(len(marker_indices), candidate_count)]
    candidates = ScorePosteriors(
        row_indices=candidate_indices,
        coordinates=coordinates[candidate_indices],
        E=E[candidate_indices],
        Sigma_z=_compute_covariances(fit, rows, candidate_indices),
    )
    colors = CovariateColors(row_covariates, color, "row")
    columns = {
        "label": labels.to_strings(row_labels[marker_indices]),
        "along": coordinates[marker_indices],
        **{f"z{factor}": E[marker_indices, factor] for factor in factor_indices},
        **colors.get_columns(marker_indices),
    }

    factors_by_panel = list(batched(factor_indices, 2, strict=False))
    column_count = min(len(factors_by_panel), 2)
    shared = _ScoreData(
        factor_names=factor_names,
        row_labels=row_labels,
        marker_count=len(marker_indices),
        source=ColumnDataSource(columns),
        colors=colors,
        prob=prob,
        frame_width=_SINGLE_PANEL_WIDTH if column_count == 1 else _PAIRED_PANEL_WIDTH,
    )
    panels = []
    colored_renderers = []
    for number, panel_factors in enumerate(factors_by_panel, start=1):
        outlined = candidates.select_legible_rows(panel_factors, prob) if ellipses is None else candidates
        panel, renderers = _draw_panel(f"scores {number}", shared, panel_factors, outlined)
        panels.append(panel)
        colored_renderers += renderers
    layout = style.arrange_panels(panels, column_count)
    return colors.add_control(layout, panels[column_count - 1], colored_renderers)
