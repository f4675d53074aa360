"""PARAFAC2's slice weights A and evolving profiles B."""

import numpy as np
import pandas as pd
from bokeh.models import ColumnDataSource, DataRange1d, LayoutDOM

from steadfact.data.covariates import add_covariates
from steadfact.data.dataset import Dataset
from steadfact.data.typing import DataLike
from steadfact.parafac2.result import Parafac2Fit
from steadfact.plots import labels, style
from steadfact.plots.color_mapping import LEGEND_WIDTH, CovariateColors
from steadfact.plots.factor_matrix import plot_factor_matrix
from steadfact.plots.validation import require_fit
from steadfact.results.base import Result

# More slices than this are subsampled.
_MAX_PROFILES = 500
# Above this rank, the panels are arranged in two columns.
_MAX_SINGLE_COLUMN_RANK = 3
_VALUE_AXIS_WIDTH = 70
_MAX_ROW_TICK_COUNT = 10
# Lines become more transparent between these numbers of slices.
_SLICE_COUNT_RANGE = (10, 200)
_LINE_ALPHA_RANGE = (0.9, 0.35)


def _create_slice_colors(
    fit: Parafac2Fit,
    slice_labels: pd.Index,
    data: DataLike | None,
    covariates: DataLike | None,
    color: str | None,
) -> CovariateColors:
    """Match the covariates to the fitted slices, which may be a subset of the slices that they cover."""
    if isinstance(data, Dataset):
        # This raises ValueError unless `data` contains the fitted slices.
        fit.select_fitted_slices(data)
        if fit.labels.slices is None:
            dataset_covariates = data.covariates.iloc[fit.slice_index]
        else:
            dataset_covariates = data.covariates.loc[slice_labels]
    else:
        dataset_covariates = pd.DataFrame(index=slice_labels)
    all_covariates = add_covariates(dataset_covariates, covariates, fit.slice_index, fit.total_slice_count)
    return CovariateColors(all_covariates, color, "slice")


def amounts(
    result: Result,
    data: DataLike | None = None,
    *,
    color: str | None = None,
    covariates: DataLike | None = None,
) -> LayoutDOM:
    """Plot PARAFAC2's A, the weight of each component in each slice.

    Parameters
    ----------
    result : Parafac2Fit or Study
        A study is shown at its chosen rank.
    data : Dataset, optional
        The fitted data, whose covariates can color the slices.
    color : str, optional
        The covariate that is selected initially.
    covariates : DataFrame or dict, optional
        Further covariates, with a value for each slice, as for `scores`.

    Returns
    -------
    bokeh.models.LayoutDOM
        Panels named "C1" and so on, with the glyph "values".
    """
    fit = require_fit(result, "amounts", Parafac2Fit)
    A, _, _ = fit.frames()
    colors = _create_slice_colors(fit, A.index, data, covariates, color)
    return plot_factor_matrix(A.set_axis(A.index.to_flat_index().rename("slice")), "amount", colors=colors)


def profiles(
    result: Result,
    data: DataLike | None = None,
    *,
    color: str | None = None,
    covariates: DataLike | None = None,
    scaled: bool = True,
) -> LayoutDOM:
    """Plot PARAFAC2's Bᵢ as a line for each slice, broken where a row was never observed.

    Parameters
    ----------
    result : Parafac2Fit or Study
        A study is shown at its chosen rank.
    data : Dataset, optional
        The fitted data, whose covariates can color the slices.
    color : str, optional
        The covariate that is selected initially.
    covariates : DataFrame or dict, optional
        Further covariates, with a value for each slice, as for `scores`.
    scaled : bool, default True
        Whether to multiply Bᵢ by the weights and aᵢ. At unit norm, a slice that lacks a component shows
        only magnified noise.

    Returns
    -------
    bokeh.models.LayoutDOM
        Panels named "C1" and so on, with the glyph "profiles".
    """
    fit = require_fit(result, "profiles", Parafac2Fit)
    A, _, _ = fit.frames()
    colors = _create_slice_colors(fit, A.index, data, covariates, color)
    slice_count = len(A)
    drawn_slices = style.select_evenly_spaced(slice_count, _MAX_PROFILES)
    matrices = fit.scaled_profiles() if scaled else fit.B
    is_observed = fit.observed_rows

    # The x axis shows the row labels if they are coordinates in each slice, or are the same in all slices.
    row_labels = fit.labels.rows
    first_labels = row_labels[0]
    has_coordinates = all(labels.is_coordinate(row_labels[i]) for i in drawn_slices)
    has_common_labels = first_labels is not None and all(first_labels.equals(other) for other in row_labels)
    x_label = "row"
    if first_labels is not None and first_labels.name and (has_coordinates or has_common_labels):
        x_label = str(first_labels.name)

    columns: dict[str, object] = {
        "xs": [
            labels.to_coordinates(row_labels[i] if has_coordinates else None, len(matrices[i]))
            for i in drawn_slices
        ],
        "label": labels.to_strings(A.index[drawn_slices]),
        **colors.get_columns(drawn_slices),
    }
    for component in range(fit.rank):
        columns[f"ys{component}"] = [
            np.where(is_observed[i], matrices[i][:, component], np.nan) for i in drawn_slices
        ]
    source = ColumnDataSource(columns)
    column_count = 1 if fit.rank <= _MAX_SINGLE_COLUMN_RANK else 2
    x_range = DataRange1d(range_padding=0.02)
    line_alpha = float(np.interp(len(drawn_slices), _SLICE_COUNT_RANGE, _LINE_ALPHA_RANGE))
    title_suffix = f" ({len(drawn_slices)} of {slice_count} slices)" if slice_count > _MAX_PROFILES else ""

    panels = []
    renderers = []
    for component, name in enumerate(A.columns):
        panel = style.create_panel(
            name,
            title=name + title_suffix,
            x_label=x_label,
            y_label="scaled profile" if scaled else "profile",
            x_range=x_range,
            frame_width=(style.PAGE_WIDTH - LEGEND_WIDTH) // column_count - _VALUE_AXIS_WIDTH,
            frame_height=190,
        )
        lines = panel.multi_line(
            "xs",
            f"ys{component}",
            source=source,
            line_color=colors.color_spec,
            line_alpha=line_alpha,
            line_width=1.3,
            name="profiles",
        )
        if has_coordinates:
            labels.set_coordinate_ticks(panel.xaxis, first_labels)
        elif first_labels is not None and has_common_labels:
            labels.set_label_ticks(panel.xaxis, labels.to_strings(first_labels), _MAX_ROW_TICK_COUNT)
        style.add_tooltips(panel, [lines], {"slice": "@label"})
        panels.append(panel)
        renderers.append(lines)
    layout = style.arrange_panels(panels, column_count)
    return colors.add_control(layout, panels[column_count - 1], renderers)
