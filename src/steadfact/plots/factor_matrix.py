"""A panel for each column of a factor matrix, such as the loadings or PARAFAC2's A and C."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from bokeh.models import ColumnDataSource, DataRange1d, GlyphRenderer, LayoutDOM, Range1d
from bokeh.plotting import figure
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.numerics.chunking import ceil_divide
from steadfact.plots import labels, style
from steadfact.plots.color_mapping import LEGEND_WIDTH, CovariateColors

# Up to this many rows, each gets a labeled line. Rows that form a coordinate switch to a curve sooner.
_MAX_LABELED_ROWS = 70
_MAX_LABELED_COORDINATE_ROWS = 35
# The margin at each end of the value axis, as a fraction of its extent.
_VALUE_RANGE_PADDING = 0.06
_VALUE_TICK_COUNT = 3

# Panels side by side. Rows are taller in a short panel.
_MAX_PANELS_PER_ROW = 6
_ROW_LABEL_WIDTH = 170
_PANEL_SPACING = 12
_MAX_PANEL_WIDTH = 300
_MIN_ROW_HEIGHT = 14
_MAX_ROW_HEIGHT = 24
_SHORT_PANEL_HEIGHT = 240

# Stacked panels. They are lower when there are many, and markers are smaller when there are many.
_VALUE_AXIS_WIDTH = 90
_MAX_TALL_PANELS = 5
_MAX_LARGE_MARKERS = 300
_MAX_X_TICK_COUNT = 50


class _MatrixData(NamedTuple):
    """The arguments of `plot_factor_matrix`."""

    table: pd.DataFrame
    value_label: str
    bounds: Float[np.ndarray, "2 rows rank"] | None
    colors: CovariateColors | None

    @property
    def color(self) -> str | dict[str, object]:
        return self.colors.color_spec if self.colors else style.COLORS[0]

    @property
    def available_width(self) -> int:
        return style.PAGE_WIDTH - LEGEND_WIDTH if self.colors else style.PAGE_WIDTH

    def create_source(self, coordinates: NDArray) -> ColumnDataSource:
        columns: dict[str, object] = {"at": coordinates, "label": labels.to_strings(self.table.index)}
        if self.colors:
            columns |= self.colors.get_columns()
        for component in range(self.table.shape[1]):
            columns[f"value{component}"] = self.table.iloc[:, component].to_numpy()
            if self.bounds is not None:
                columns[f"lower{component}"] = self.bounds[0, :, component]
                columns[f"upper{component}"] = self.bounds[1, :, component]
        return ColumnDataSource(columns)

    def create_value_range(self) -> Range1d:
        """Create a range that covers zero and every finite value, for all panels to share."""
        values = self.table.to_numpy() if self.bounds is None else self.bounds
        finite_values = values[np.isfinite(values)]
        low = finite_values.min(initial=0)
        high = finite_values.max(initial=0)
        margin = _VALUE_RANGE_PADDING * (high - low) or 1
        return Range1d(low - margin, high + margin)


class _PanelGrid(NamedTuple):
    panels: list[figure]
    value_renderers: list[GlyphRenderer]  # one for each panel
    column_count: int


def _draw_side_by_side(matrix: _MatrixData) -> _PanelGrid:
    """Draw horizontal bars or intervals, with a labeled line for each row."""
    row_count, rank = matrix.table.shape
    row_labels = labels.to_strings(matrix.table.index)
    source = matrix.create_source(np.arange(row_count))
    grid_row_count = ceil_divide(rank, _MAX_PANELS_PER_ROW)
    column_count = ceil_divide(rank, grid_row_count)
    column_width = (matrix.available_width - _ROW_LABEL_WIDTH) // column_count
    frame_width = min(column_width - _PANEL_SPACING, _MAX_PANEL_WIDTH)
    frame_height = max(_MIN_ROW_HEIGHT * row_count, min(_MAX_ROW_HEIGHT * row_count, _SHORT_PANEL_HEIGHT))
    value_range = matrix.create_value_range()
    # The range is reversed, so that the first row is at the top.
    row_range = Range1d(row_count - 0.4, -0.6)
    glyph_options = {"source": source, "color": matrix.color}

    panels = []
    renderers = []
    for component, name in enumerate(matrix.table.columns):
        is_leftmost = component % column_count == 0
        panel = style.create_panel(
            str(name),
            title=name,
            x_label=matrix.value_label if is_leftmost else "",
            x_range=value_range,
            y_range=row_range,
            frame_width=frame_width,
            frame_height=frame_height,
        )
        value_field = f"value{component}"
        if matrix.bounds is None:
            renderer = panel.hbar(y="at", height=0.7, right=value_field, name="values", **glyph_options)
        else:
            endpoints = {"x0": f"lower{component}", "y0": "at", "x1": f"upper{component}", "y1": "at"}
            panel.segment(**endpoints, line_width=2, name="intervals", **glyph_options)
            renderer = panel.scatter(value_field, "at", size=5, name="values", **glyph_options)
        labels.set_label_ticks(panel.yaxis, row_labels, _MAX_LABELED_ROWS)
        panel.yaxis.visible = is_leftmost
        panel.xaxis[0].ticker.desired_num_ticks = _VALUE_TICK_COUNT
        style.add_vertical_line(panel, 0)
        panels.append(panel)
        renderers.append(renderer)
    return _PanelGrid(panels=panels, value_renderers=renderers, column_count=column_count)


def _draw_stacked(matrix: _MatrixData) -> _PanelGrid:
    """Draw the rows along the x axis. Rows that form a coordinate, as in a spectrum, get a curve."""
    row_count, rank = matrix.table.shape
    index = matrix.table.index
    has_coordinate = labels.is_coordinate(index)
    source = matrix.create_source(labels.to_coordinates(index, row_count))
    row_range = DataRange1d(range_padding=0.02)
    value_range = matrix.create_value_range()
    glyph_options = {"source": source, "color": matrix.color}

    panels = []
    renderers = []
    for component, name in enumerate(matrix.table.columns):
        is_bottom = component == rank - 1
        panel = style.create_panel(
            str(name),
            title=f"{name}: {matrix.value_label}" if component == 0 else name,
            x_label=str(index.name) if is_bottom else "",
            x_range=row_range,
            y_range=value_range,
            frame_width=matrix.available_width - _VALUE_AXIS_WIDTH,
            frame_height=130 if rank <= _MAX_TALL_PANELS else 90,
        )
        value_field = f"value{component}"
        if matrix.bounds is not None:
            endpoints = {"x0": "at", "y0": f"lower{component}", "x1": "at", "y1": f"upper{component}"}
            panel.segment(**endpoints, alpha=0.5, name="intervals", **glyph_options)
        if has_coordinate and matrix.colors is None and matrix.bounds is None:
            renderer = panel.line("at", value_field, line_width=1.5, name="values", **glyph_options)
        else:
            marker_size = 4 if row_count <= _MAX_LARGE_MARKERS else 2
            renderer = panel.scatter("at", value_field, size=marker_size, name="values", **glyph_options)
        if has_coordinate:
            labels.set_coordinate_ticks(panel.xaxis, index)
        else:
            labels.set_label_ticks(panel.xaxis, labels.to_strings(index), _MAX_X_TICK_COUNT)
            panel.xaxis.major_label_orientation = style.SLANTED_LABEL_ANGLE
        panel.xaxis.visible = is_bottom
        panel.yaxis[0].ticker.desired_num_ticks = _VALUE_TICK_COUNT
        style.add_horizontal_line(panel, 0)
        panels.append(panel)
        renderers.append(renderer)
    return _PanelGrid(panels=panels, value_renderers=renderers, column_count=1)


def plot_factor_matrix(
    table: pd.DataFrame,
    value_label: str,
    bounds: Float[np.ndarray, "2 rows rank"] | None = None,
    colors: CovariateColors | None = None,
) -> LayoutDOM:
    """Plot each column of `table` in a panel, with optional lower and upper `bounds` and row `colors`."""
    matrix = _MatrixData(table=table, value_label=value_label, bounds=bounds, colors=colors)
    max_row_count = _MAX_LABELED_COORDINATE_ROWS if labels.is_coordinate(table.index) else _MAX_LABELED_ROWS
    grid = _draw_side_by_side(matrix) if len(table) <= max_row_count else _draw_stacked(matrix)
    for component, (panel, renderer) in enumerate(zip(grid.panels, grid.value_renderers, strict=True)):
        tooltips = {"name": "@label", "value": f"@value{component}"}
        if bounds is not None:
            tooltips["interval"] = f"@lower{component} to @upper{component}"
        style.add_tooltips(panel, [renderer], tooltips)
    layout = style.arrange_panels(grid.panels, grid.column_count)
    if colors is None:
        return layout
    return colors.add_control(layout, grid.panels[grid.column_count - 1], grid.value_renderers)
