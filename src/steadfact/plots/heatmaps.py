"""Heat maps of the data, their reconstruction and the residual."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
import pandas as pd
from bokeh.models import Axis, ColorBar, LayoutDOM, LinearColorMapper, Range1d
from bokeh.palettes import RdBu11, interp_palette
from jaxtyping import Float

from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_integer
from steadfact.factor.result import FactorFit
from steadfact.numerics.chunking import ceil_divide
from steadfact.parafac2.result import Parafac2Fit
from steadfact.plots import labels, style
from steadfact.plots.validation import get_point_estimate, raise_unsupported_fit
from steadfact.results.base import Result

# More variables than this are subsampled.
_MAX_VARIABLES = 2000
# Up to this many variables are drawn by index, even if their labels are evenly spaced numbers.
_MAX_INDEXED_VARIABLES = 30
# Coordinates are evenly spaced if every step is within this fraction of the mean step.
_SPACING_TOLERANCE = 0.01

# The color scale saturates at this quantile of the absolute data, so that outliers do not compress it.
_COLOR_LIMIT_QUANTILE = 0.99
# An odd number of colors gives zero the neutral one.
_COLOR_COUNT = 255
_MISSING_COLOR = "#777777"
# Images are stored in float32, at half the size, if the color limit is well inside that type's range.
_MIN_FLOAT32_LIMIT = 1e-30
_MAX_FLOAT32_LIMIT = 1e30

# The frame leaves 220 pixels for the variables' labels and the color bar.
_FRAME_WIDTH = style.PAGE_WIDTH - 220
# A panel grows with the variables while each can be labeled, and has a fixed height beyond that.
_LABEL_HEIGHT = 13
_MAX_LABELED_VARIABLES = 25
_MIN_FRAME_HEIGHT = 110
_DENSE_FRAME_HEIGHT = 200
_MAX_ROW_TICK_COUNT = 14
_MAX_SLICE_TICK_COUNT = 10
# Longer row labels are rotated by this angle, in radians.
_MAX_HORIZONTAL_LABEL_LENGTH = 7
_ROW_LABEL_ANGLE = 0.5


class _HeatmapData(NamedTuple):
    observed: Float[np.ndarray, "N D"]  # NaN where missing
    reconstructed: Float[np.ndarray, "N D"]
    row_labels: pd.Index
    variable_labels: pd.Index
    is_sliced: bool  # whether the rows are stacked slices, each row labeled with its slice
    value_label: str  # the title of the color bar; may be empty


class _Extent(NamedTuple):
    """The outer edges of the first and the last cell along one axis."""

    start: float
    end: float
    is_coordinate: bool  # False if the cells are at 0, 1, 2, ...


@singledispatch
def _compute_heatmap_data(fit: object, data: DataLike) -> _HeatmapData:
    raise_unsupported_fit(fit, "reconstruction", FactorFit, Parafac2Fit)


@_compute_heatmap_data.register(FactorFit)
def _reconstruct_table(fit: FactorFit, data: DataLike) -> _HeatmapData:
    rows, covariates = fit.split_covariates(data)
    scale = np.where(fit.is_varying, fit.scale, 1)
    return _HeatmapData(
        observed=(fit.to_model_matrix(rows) - fit.mean) / scale,
        reconstructed=(np.asarray(fit.reconstruct(rows)) - fit.mean) / scale,
        row_labels=covariates.index,
        variable_labels=pd.RangeIndex(len(fit.mean)) if fit.variables is None else fit.variables,
        is_sliced=False,
        value_label="standard deviations",
    )


@_compute_heatmap_data.register(Parafac2Fit)
def _reconstruct_slices(fit: Parafac2Fit, data: DataLike) -> _HeatmapData:
    A, _, _ = fit.frames()
    slice_labels = pd.Index(labels.to_strings(A.index), name="slice")
    return _HeatmapData(
        observed=np.vstack(fit.select_fitted_slices(data)),
        reconstructed=np.vstack(fit.reconstruct()),
        row_labels=slice_labels.repeat([len(B) for B in fit.B]),
        variable_labels=pd.RangeIndex(len(fit.C)) if fit.variables is None else fit.variables,
        is_sliced=True,
        value_label="",
    )


def _subsample_cells(heatmap: _HeatmapData, rows: slice, max_cells: int) -> tuple[_HeatmapData, str]:
    """Return the cells to draw, and a suffix for the titles that states any subsampling."""
    row_count, variable_count = heatmap.observed.shape
    if not isinstance(rows, slice) or not range(row_count)[rows]:
        raise ValueError(
            f"rows must be a slice of the {row_count} rows, such as slice(0, 500); got {rows!r}."
        )
    variable_step = ceil_divide(variable_count, _MAX_VARIABLES)
    variable_labels = heatmap.variable_labels[::variable_step]
    requested_rows = np.arange(row_count)[rows]
    cell_count = len(requested_rows) * len(variable_labels)
    row_step = ceil_divide(cell_count, validate_integer("max_cells", max_cells, 1))
    row_indices = requested_rows[::row_step]
    subsample = heatmap._replace(
        observed=heatmap.observed[row_indices, ::variable_step],
        reconstructed=heatmap.reconstructed[row_indices, ::variable_step],
        row_labels=heatmap.row_labels[row_indices],
        variable_labels=variable_labels,
    )
    steps = {"row": row_step, "variable": variable_step}
    notes = [f"one {name} in {step}" for name, step in steps.items() if step > 1]
    return subsample, f" ({', '.join(notes)})" if notes else ""


def _choose_color_limit(heatmap: _HeatmapData) -> float:
    """Return a positive limit, even if the data are nearly all zero or missing."""
    if np.isfinite(heatmap.observed).any():
        limit = float(np.nanquantile(abs(heatmap.observed), _COLOR_LIMIT_QUANTILE))
        if limit:
            return limit
    return float(abs(heatmap.reconstructed).max()) or 1.0


def _compute_extent(axis_labels: pd.Index, *, allow_coordinate: bool) -> _Extent:
    """Use the labels as coordinates if they increase in even steps, as an image's cells do."""
    cell_count = len(axis_labels)
    if allow_coordinate and cell_count > 1 and labels.is_coordinate(axis_labels):
        centers = labels.to_coordinates(axis_labels, cell_count)
        step = (centers[-1] - centers[0]) / (cell_count - 1)
        if step > 0 and np.allclose(np.diff(centers), step, rtol=_SPACING_TOLERANCE):
            return _Extent(start=centers[0] - step / 2, end=centers[-1] + step / 2, is_coordinate=True)
    return _Extent(start=-0.5, end=cell_count - 0.5, is_coordinate=False)


def _choose_frame_height(variable_count: int) -> int:
    if variable_count > _MAX_LABELED_VARIABLES:
        return _DENSE_FRAME_HEIGHT
    return max(_LABEL_HEIGHT * variable_count, _MIN_FRAME_HEIGHT)


def _set_row_ticks(axis: Axis, heatmap: _HeatmapData, extent: _Extent) -> None:
    if extent.is_coordinate:
        labels.set_coordinate_ticks(axis, heatmap.row_labels)
        return
    row_names = labels.to_strings(heatmap.row_labels)
    labels.set_label_ticks(axis, row_names, _MAX_ROW_TICK_COUNT)
    has_long_labels = max(map(len, row_names)) > _MAX_HORIZONTAL_LABEL_LENGTH
    axis.major_label_orientation = _ROW_LABEL_ANGLE if has_long_labels else 0.0
    if heatmap.is_sliced:
        _, first_rows, row_counts = np.unique(heatmap.row_labels, return_index=True, return_counts=True)
        middle_rows = np.sort(first_rows + row_counts // 2)
        axis.ticker = middle_rows[:: ceil_divide(len(middle_rows), _MAX_SLICE_TICK_COUNT)].tolist()


def reconstruction(
    result: Result, data: DataLike, *, rows: slice = slice(None), max_cells: int = 400_000
) -> LayoutDOM:
    """Plot the data, the reconstruction and the residual as linked heat maps on one color scale.

    A factor analysis is shown in standard deviations from the mean. PARAFAC2's slices are concatenated.

    Parameters
    ----------
    result : FactorFit, Parafac2Fit, Study or Posterior
        A study is shown at its chosen rank, and a posterior at its MAP.
    data : array_like, DataFrame or Dataset
        The rows to reconstruct. For PARAFAC2, the fitted slices.
    rows : slice, optional
        The rows to show, by position. By default, all.
    max_cells : int, default 400_000
        Beyond this many cells, every k-th row is drawn. Rows are not averaged, which would hide the noise.

    Returns
    -------
    bokeh.models.LayoutDOM
        Panels named "data", "reconstruction" and "residual", each with the glyph "cells".
    """
    fit = get_point_estimate(result, "reconstruction")
    heatmap, title_suffix = _subsample_cells(_compute_heatmap_data(fit, data), rows, max_cells)
    limit = _choose_color_limit(heatmap)
    palette = list(interp_palette(RdBu11, _COLOR_COUNT))
    mapper = LinearColorMapper(palette, low=-limit, high=limit, nan_color=_MISSING_COLOR)
    image_dtype = np.float32 if _MIN_FLOAT32_LIMIT < limit < _MAX_FLOAT32_LIMIT else np.float64

    variable_count = len(heatmap.variable_labels)
    x_extent = _compute_extent(heatmap.row_labels, allow_coordinate=not heatmap.is_sliced)
    y_extent = _compute_extent(
        heatmap.variable_labels, allow_coordinate=variable_count > _MAX_INDEXED_VARIABLES
    )
    x_range = Range1d(x_extent.start, x_extent.end, bounds="auto")
    # The range is reversed, so that the first variable is at the top.
    y_range = Range1d(y_extent.end, y_extent.start, bounds="auto")
    frame_height = _choose_frame_height(variable_count)

    values_by_title = {
        "Data": heatmap.observed,
        "Reconstruction": heatmap.reconstructed,
        "Residual": heatmap.observed - heatmap.reconstructed,
    }
    panels = []
    for title, values in values_by_title.items():
        panel = style.create_panel(
            title.lower(),
            title=title + title_suffix,
            x_label=str(heatmap.row_labels.name or "row") if title == "Residual" else "",
            x_range=x_range,
            y_range=y_range,
            frame_width=_FRAME_WIDTH,
            frame_height=frame_height,
        )
        image = panel.image(
            [values.T.astype(image_dtype, order="C")],
            x=x_extent.start,
            y=y_extent.start,
            dw=x_extent.end - x_extent.start,
            dh=y_extent.end - y_extent.start,
            color_mapper=mapper,
            name="cells",
        )
        panel.grid.visible = False
        _set_row_ticks(panel.xaxis, heatmap, x_extent)
        if not y_extent.is_coordinate:
            variable_names = labels.to_strings(heatmap.variable_labels)
            labels.set_label_ticks(panel.yaxis, variable_names, frame_height // _LABEL_HEIGHT)
        bar_title = style.to_literal_text(heatmap.value_label) if heatmap.value_label else None
        color_bar = ColorBar(color_mapper=mapper, width=10, title=bar_title, title_text_font_style="normal")
        panel.add_layout(color_bar, "right")
        style.add_tooltips(panel, [image], {"value": "@image"})
        panels.append(panel)
    return style.arrange_panels(panels, 1)
