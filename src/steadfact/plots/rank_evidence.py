"""Curves over the ranks of a study: the held-out log-likelihood and the scree plot."""

from bokeh.models import ColumnDataSource, Legend, Range1d
from bokeh.plotting import figure

from steadfact.plots import style
from steadfact.plots.study import MAX_FRAME_WIDTH, highlight_chosen_rank, validate_study
from steadfact.replicability.study import Study

_FRAME_HEIGHT = 260
_MARKER_SIZE = 8
# The scree plot shows twice as many eigenvalues as the highest fitted rank, and at least this many.
_MIN_EIGENVALUE_COUNT = 20
# Eigenvalues below this are rounding errors, which would stretch the logarithmic axis.
_MIN_EIGENVALUE = 1e-12


def _create_rank_panel(study: Study, name: str, x_range: Range1d, **options: str) -> figure:
    panel = style.create_panel(
        name, x_range=x_range, frame_width=MAX_FRAME_WIDTH, frame_height=_FRAME_HEIGHT, **options
    )
    panel.xaxis.ticker.min_interval = 1
    panel.xgrid.visible = False
    highlight_chosen_rank(panel, study)
    return panel


def held_out(study: Study) -> figure:
    """Plot the log-likelihood of the left-out units by rank, relative to a model with no components.

    A rank's gain is its rise above the highest earlier point. Ranks that replicate have filled markers.

    Parameters
    ----------
    study : Study
        The result of `select_rank`, for a model and a mode that have a held-out score.

    Returns
    -------
    bokeh.plotting.figure
        One panel, with the data source "values".
    """
    validate_study(study, "held_out")
    summary = study.summary()
    if "held_out" not in summary:
        raise ValueError(
            f"This study has no held-out score, as its model cannot predict left-out {study.design.units}."
        )
    panel = _create_rank_panel(
        study,
        "held_out",
        Range1d(0, study.ranks[-1] + 0.5),
        title=f"Prediction of left-out {study.design.units}",
        x_label="Rank",
        y_label="Held-out log-likelihood",
    )
    color = style.get_color(0)
    table = summary[["held_out", "gain"]].dropna().reset_index()
    table["fill"] = [color if summary["replicates"][rank] else "white" for rank in table["rank"]]
    panel.line([0, *table["rank"]], [0, *table["held_out"]], color=color, line_width=2)
    source = ColumnDataSource(dict(table), name="values")
    markers = panel.scatter(
        "rank", "held_out", source=source, size=_MARKER_SIZE, line_color=color, fill_color="fill"
    )
    style.add_tooltips(
        panel, [markers], {"rank": "@rank", "held_out": "@held_out{0.0}", "gain": "@gain{0.0}"}
    )
    return panel


def scree(study: Study) -> figure:
    """Plot the eigenvalues of the correlation matrix beside those of noise, on a logarithmic axis.

    Parallel analysis counts the leading eigenvalues that exceed the noise's 95th percentile.

    Parameters
    ----------
    study : Study
        The result of `select_rank`, for a model that has `Study.eigenvalues`.

    Returns
    -------
    bokeh.plotting.figure
        One panel, with the data source "values".
    """
    validate_study(study, "scree")
    eigenvalues = study.eigenvalues
    if eigenvalues is None:
        raise ValueError(
            "This study has no eigenvalues: its model has no parallel analysis, or it was saved by a release "
            "before 0.7."
        )
    table = eigenvalues.head(max(2 * study.ranks[-1], _MIN_EIGENVALUE_COUNT))
    table = table[table["observed"] > _MIN_EIGENVALUE].reset_index()
    panel = _create_rank_panel(
        study,
        "scree",
        Range1d(0.5, len(table) + 0.5),
        title="Scree plot",
        x_label="Component",
        y_label="Eigenvalue",
        y_axis_type="log",
    )
    color = style.get_color(0)
    source = ColumnDataSource(dict(table), name="values")
    noise_line = panel.line("component", "noise", source=source, color=style.GRAY, line_dash="dashed")
    data_line = panel.line("component", "observed", source=source, color=color, line_width=2)
    markers = panel.scatter("component", "observed", source=source, size=_MARKER_SIZE, color=color)
    templates = {"component": "@component", "observed": "@observed{0.000}", "noise": "@noise{0.000}"}
    style.add_tooltips(panel, [markers], templates)
    items = [("data", [data_line, markers]), ("noise (95%)", [noise_line])]
    panel.add_layout(Legend(items=items, border_line_alpha=0), "right")
    return panel
