"""The appearance that all figures share.

Users' labels reach a page only as plain text or as data, never as TeX or HTML. Throughout this package, sizes
are in pixels, and sizes, opacities and limits on what is drawn are heuristic unless a comment derives them.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from bokeh.layouts import gridplot
from bokeh.models import GlyphRenderer, GridPlot, HoverTool, PlainText, Span, Title
from bokeh.plotting import figure
from numpy.typing import NDArray

from steadfact.data.labels import escape_control_characters

#: The width of a whole layout, which fits the 900 pixels of a report's text.
PAGE_WIDTH = 880
#: The frame width of each of two panels side by side.
HALF_PAGE_FRAME_WIDTH = 350
#: Okabe and Ito's palette, which color-blind readers can distinguish, and a brown.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
GRAY = "#666666"
SMALL_FONT_SIZE = "11px"
#: The rotation, in radians, of tick labels that would otherwise overlap.
SLANTED_LABEL_ANGLE = 0.8

type LineDash = Literal["solid", "dashed", "dotted"]


def get_color(index: int) -> str:
    """Return a color of `COLORS`, which repeat when `index` exceeds their number."""
    return COLORS[index % len(COLORS)]


def to_literal_text(text: object) -> PlainText:
    """Wrap text so that Bokeh does not interpret `$$` in it as TeX. SVG forbids control characters."""
    return PlainText(text=escape_control_characters(str(text)))


def create_panel(
    name: str, *, title: str = "", x_label: str = "", y_label: str = "", **figure_options: object
) -> figure:
    """Create an empty figure that `select_one({"name": name})` finds in a layout.

    Pass `frame_width` and `frame_height`, which exclude the axes, so that neighboring panels are aligned.
    """
    heading = Title(text=to_literal_text(title), text_font_size="13px") if title else None
    panel = figure(name=name, title=heading, tools="pan,box_zoom,wheel_zoom,reset,save", **figure_options)
    panel.xaxis.axis_label = to_literal_text(x_label) if x_label else None
    panel.yaxis.axis_label = to_literal_text(y_label) if y_label else None
    panel.axis.axis_label_text_font_style = "normal"
    panel.axis.axis_label_text_font_size = "12px"
    panel.axis.minor_tick_line_color = None
    panel.grid.grid_line_color = "#eeeeee"
    panel.toolbar.logo = None
    return panel


def arrange_panels(panels: Sequence[figure], column_count: int) -> GridPlot:
    return gridplot(list(panels), ncols=column_count, toolbar_options={"logo": None})


def add_horizontal_line(panel: figure, y: float, dash: LineDash = "solid") -> None:
    panel.add_layout(Span(location=y, dimension="width", line_dash=dash, line_color=GRAY))


def add_vertical_line(panel: figure, x: float) -> None:
    panel.add_layout(Span(location=x, dimension="height", line_dash="solid", line_color=GRAY))


def add_tooltips(panel: figure, renderers: list[GlyphRenderer], templates: Mapping[str, str]) -> None:
    """Add a tooltip row for each caption and template, such as "@label". Bokeh escapes the column values."""
    panel.add_tools(HoverTool(renderers=renderers, tooltips=list(templates.items()), visible=False))


def select_evenly_spaced(length: int, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` evenly spaced indices into `range(length)`."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(np.intp)
