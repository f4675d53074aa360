"""Box plots of a study's factor match scores."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from bokeh.models import (
    BoxAnnotation,
    ColumnDataSource,
    FixedTicker,
    GlyphRenderer,
    Legend,
    LegendItem,
    Range1d,
)
from bokeh.plotting import figure

from steadfact.plots import style
from steadfact.replicability.selection_rule import PUBLISHED_THRESHOLD
from steadfact.replicability.study import Study

_QUANTILES = {"p10": 0.1, "p25": 0.25, "median": 0.5, "p75": 0.75, "p90": 0.9}
_QUANTILE_TOOLTIPS = {name: f"@{name}{{0.000}}" for name in _QUANTILES}
# The frame leaves 240 pixels for the y axis and the legend.
MAX_FRAME_WIDTH = style.PAGE_WIDTH - 240
_FRAME_WIDTH_PER_COMPONENT = 110
_FRAME_MARGIN = 120
# In x-axis units, the boxes of one rank span `_GROUP_WIDTH`, and each fills this fraction of its part.
_GROUP_WIDTH = 0.75
_BOX_WIDTH_FRACTION = 0.8
_COMPONENT_BOX_WIDTH = 0.5
_CHOSEN_RANK_COLOR = "#f3e9b5"


class _BoxGroup(NamedTuple):
    """The renderers of the boxes that share a legend entry."""

    name: str
    whiskers: GlyphRenderer
    medians: GlyphRenderer
    quartiles: GlyphRenderer


class _ReferenceLine(NamedTuple):
    name: str
    dash: style.LineDash


_PUBLISHED_LINE = _ReferenceLine(name="published", dash="dotted")
_THRESHOLD_LINE = _ReferenceLine(name="threshold", dash="dashed")


def validate_study(study: object, function_name: str) -> None:
    if not isinstance(study, Study):
        raise ValueError(f"{function_name} plots the result of select_rank; got a {type(study).__name__}.")


def highlight_chosen_rank(panel: figure, study: Study) -> None:
    if study.rank is None:
        return
    highlight = BoxAnnotation(
        left=study.rank - 0.5,
        right=study.rank + 0.5,
        level="underlay",
        fill_color=_CHOSEN_RANK_COLOR,
        fill_alpha=0.5,
        line_alpha=0,
    )
    panel.add_layout(highlight)


def _create_score_panel(name: str, title: str, x_label: str, ticks: list[int], frame_width: int) -> figure:
    panel = style.create_panel(
        name,
        title=title,
        x_label=x_label,
        y_label="Factor match score",
        x_range=Range1d(ticks[0] - 0.5, ticks[-1] + 0.5),
        y_range=Range1d(-0.02, 1.03),
        frame_width=frame_width,
        frame_height=340,
    )
    panel.xaxis.ticker = FixedTicker(ticks=ticks)
    panel.xgrid.visible = False
    return panel


def _draw_boxes(panel: figure, name: str, quantiles: pd.DataFrame, box_width: float, color: str) -> _BoxGroup:
    """Draw a box for each row of `quantiles`, which has the column "x" and those of `_QUANTILES`."""
    options = {"color": color, "source": ColumnDataSource(dict(quantiles), name=name)}
    return _BoxGroup(
        name=name,
        whiskers=panel.segment("x", "p10", "x", "p90", line_width=2, **options),
        medians=panel.vbar(x="x", width=box_width, bottom="median", top="median", line_width=3, **options),
        quartiles=panel.vbar(x="x", width=box_width, bottom="p25", top="p75", fill_alpha=0.35, **options),
    )


def _add_box_tooltips(panel: figure, groups: list[_BoxGroup], templates: dict[str, str]) -> None:
    renderers = [renderer for group in groups for renderer in (group.whiskers, group.quartiles)]
    style.add_tooltips(panel, renderers, templates | _QUANTILE_TOOLTIPS)


def _add_lines_and_legend(
    panel: figure, groups: list[_BoxGroup], line_by_score: dict[float, _ReferenceLine]
) -> None:
    items = [(group.name, [group.whiskers, group.medians, group.quartiles]) for group in groups]
    for score, line in line_by_score.items():
        style.add_horizontal_line(panel, score, line.dash)
        # A legend item copies its symbol from a renderer, so the line gets one that draws nothing.
        symbol = panel.line([np.nan], [np.nan], color=style.GRAY, line_dash=line.dash)
        items.append((f"{line.name} {score:g}", [symbol]))
    panel.add_layout(Legend(items=items, click_policy="hide", border_line_alpha=0), "right")


def _draw_agreement(panel: figure, study: Study) -> None:
    """Mark the value that the default rule compares with the threshold. Earlier releases saved none."""
    summary = study.summary()
    if study.rule != "default" or "agreement" not in summary:
        return
    source = ColumnDataSource({"rank": summary.index, "agreement": summary["agreement"]}, name="agreement")
    markers = panel.scatter("rank", "agreement", source=source, marker="diamond", size=13, color="black")
    style.add_tooltips(panel, [markers], {"rank": "@rank", "agreement": "@agreement{0.000}"})
    panel.legend[0].items.append(LegendItem(label="agreement", renderers=[markers]))


def replicability(study: Study) -> figure:
    """Plot each score by rank, with boxes at the quartiles and whiskers at the 10th and 90th percentiles.

    A diamond marks each rank's agreement, which must reach the dashed threshold. The published 0.9 is
    dotted, and the chosen rank is shaded.

    Parameters
    ----------
    study : Study
        The result of `select_rank`.

    Returns
    -------
    bokeh.plotting.figure
        One panel, with a data source named after each score.
    """
    validate_study(study, "replicability")
    title = "No rank replicates" if study.rank is None else f"Chosen rank: {study.rank}"
    panel = _create_score_panel("replicability", title, "Rank", study.ranks, MAX_FRAME_WIDTH)
    highlight_chosen_rank(panel, study)

    score_names = study.score_names
    scores_by_rank = study.scores.groupby("rank")
    box_spacing = _GROUP_WIDTH / len(score_names)
    groups = []
    for index, name in enumerate(score_names):
        columns = {column: scores_by_rank[name].quantile(level) for column, level in _QUANTILES.items()}
        quantiles = pd.DataFrame(columns).reset_index()
        offset = (index - (len(score_names) - 1) / 2) * box_spacing
        quantiles = quantiles.assign(x=quantiles["rank"] + offset, score=name)
        groups.append(
            _draw_boxes(panel, name, quantiles, _BOX_WIDTH_FRACTION * box_spacing, style.get_color(index))
        )
    _add_box_tooltips(panel, groups, {"score": "@score", "rank": "@rank"})
    # If the two thresholds are equal, only the study's is drawn.
    line_by_score = {PUBLISHED_THRESHOLD: _PUBLISHED_LINE, study.threshold: _THRESHOLD_LINE}
    _add_lines_and_legend(panel, groups, line_by_score)
    _draw_agreement(panel, study)
    return panel


def components(study: Study, rank: int | None = None) -> figure:
    """Plot each component's score over the pairs of subsets, colored by whether it replicates.

    Parameters
    ----------
    study : Study
        The result of `select_rank`.
    rank : int, optional
        One of `study.ranks`. By default, the chosen rank.

    Returns
    -------
    bokeh.plotting.figure
        One panel, with a box for each component of `study.refit(rank)`.
    """
    validate_study(study, "components")
    scores = study.component_scores(rank)
    replicates = study.components(rank)["replicates"]
    columns = {column: scores.quantile(level) for column, level in _QUANTILES.items()}
    quantiles = pd.DataFrame(columns).assign(x=scores.columns)
    component_count = len(quantiles)
    panel = _create_score_panel(
        "components",
        title=f"Components at rank {component_count}",
        x_label="Component",
        ticks=list(range(1, component_count + 1)),
        frame_width=min(_FRAME_WIDTH_PER_COMPONENT * component_count + _FRAME_MARGIN, MAX_FRAME_WIDTH),
    )
    quantiles_by_name = {"replicates": quantiles[replicates], "does not": quantiles[~replicates]}
    groups = [
        _draw_boxes(panel, name, rows, _COMPONENT_BOX_WIDTH, style.get_color(index))
        for index, (name, rows) in enumerate(quantiles_by_name.items())
        if not rows.empty
    ]
    _add_box_tooltips(panel, groups, {"component": "@x"})
    _add_lines_and_legend(panel, groups, {study.threshold: _THRESHOLD_LINE})
    return panel
