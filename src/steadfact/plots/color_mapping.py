"""Colors that follow a covariate, and the control that selects the covariate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from bokeh.layouts import column
from bokeh.models import (
    ColorBar,
    Column,
    CustomJS,
    DatetimeTickFormatter,
    GlyphRenderer,
    LayoutDOM,
    Legend,
    LegendItem,
    LinearColorMapper,
    Select,
)
from bokeh.palettes import Category20_20, Viridis256
from bokeh.plotting import figure
from numpy.typing import NDArray

from steadfact.data.labels import join_labels, make_natural_sort_key
from steadfact.plots.labels import MILLISECONDS_PER_SECOND, shorten_label, shorten_labels, to_strings
from steadfact.plots.style import COLORS, SMALL_FONT_SIZE, to_literal_text

#: The margin that is reserved for a legend or a color bar.
LEGEND_WIDTH = 170
# Category20's dark colors, then its light ones.
_LARGE_PALETTE = (*Category20_20[::2], *Category20_20[1::2])
# Viridis without its lightest yellows, which are hard to see on white.
_CONTINUOUS_PALETTE = Viridis256[:235]
_MISSING_COLOR = "#bbbbbb"
# A covariate is categorical only if each level can have its own color.
_MAX_LEVELS = len(_LARGE_PALETTE)
_MAX_NUMERIC_LEVELS = len(COLORS)
# Each covariate adds a column to the page, so further ones are omitted.
_MAX_COVARIATES = 40
_SECONDS_PER_DAY = 86_400
_DURATION_SUFFIX = " (days)"
_SELECT_CALLBACK = """
const chosen = Number(cb_obj.value)
for (const glyph of glyphs)
  for (const property of ["fill_color", "line_color"])
    if (property in glyph) glyph[property] = {field: `colour${chosen}`, transform: mappers[chosen]}
keys.forEach((key, i) => { key.visible = i == chosen })
"""


class ColorScheme(NamedTuple):
    """One covariate, encoded as numbers for a color mapper."""

    name: str
    values: NDArray  # one for each row or slice; NaN where missing
    levels: list[str] | None = None  # for a categorical covariate, the labels of the codes 0, 1, ...
    is_datetime: bool = False  # whether the values are milliseconds since 1970

    @property
    def palette(self) -> Sequence[str]:
        """The colors, from the lowest value to the highest."""
        if self.levels is None:
            return _CONTINUOUS_PALETTE
        palette = COLORS if len(self.levels) <= len(COLORS) else _LARGE_PALETTE
        return palette[: len(self.levels)]

    def create_mapper(self) -> LinearColorMapper:
        low = np.nanmin(self.values)
        high = np.nanmax(self.values)
        # The margin centers each code in its color's bin, and gives a constant a range that is not empty.
        margin = 0.5 if self.levels is not None or low == high else 0.0
        return LinearColorMapper(
            list(self.palette), low=low - margin, high=high + margin, nan_color=_MISSING_COLOR
        )


def _encode_covariate(name: str, values: pd.Series) -> ColorScheme | None:
    """Return None for identifiers, free text or only missing values, which are then not in the page."""
    if values.dtype.kind in "iuf":
        values = values.mask(np.isinf(values.to_numpy(float, na_value=np.nan)))
    level_count = values.nunique()
    if level_count == 0:
        return None
    if values.dtype.kind == "m":
        name += _DURATION_SUFFIX
        values = values.dt.total_seconds() / _SECONDS_PER_DAY
    if values.dtype.kind in "iuf":
        if level_count <= _MAX_NUMERIC_LEVELS:
            return _encode_levels(name, values)
        return ColorScheme(name=name, values=values.to_numpy(float, na_value=np.nan))

    # Free text seldom repeats, even if few rows have any. A short and complete column may be all distinct.
    has_repeats = 2 * level_count <= values.count()
    is_short_and_complete = len(values) == values.count() <= _MAX_LEVELS
    if level_count <= _MAX_LEVELS and (has_repeats or is_short_and_complete):
        return _encode_levels(name, _to_categorical(values))
    return _encode_datetimes(name, values)


def _to_categorical(values: pd.Series) -> pd.Series:
    """Order the levels naturally, unless `values` is already categorical."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    strings = pd.Series(to_strings(values)).where(values.notna().to_numpy())
    levels = sorted(strings.dropna().unique(), key=make_natural_sort_key)
    return strings.astype(pd.CategoricalDtype(levels))


def _encode_levels(name: str, values: pd.Series) -> ColorScheme:
    codes, levels = pd.factorize(values, sort=True)
    return ColorScheme(name=name, values=np.where(codes < 0, np.nan, codes), levels=to_strings(levels))


def _encode_datetimes(name: str, values: pd.Series) -> ColorScheme | None:
    """Return None unless every value that is present is an ISO 8601 date."""
    times = pd.to_datetime(values.astype(str), format="ISO8601", errors="coerce", utc=True)
    if times.count() < values.count():
        return None
    seconds = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return ColorScheme(name=name, values=seconds * MILLISECONDS_PER_SECOND, is_datetime=True)


def _encode_index(index: pd.Index, unit_name: str) -> ColorScheme | None:
    """Encode the labels, or their order if they are many identifiers or cannot be encoded."""
    scheme = None
    is_quantitative = index.dtype.kind in "fmM" or isinstance(index, pd.RangeIndex)
    if is_quantitative or index.nunique() <= _MAX_LEVELS:
        scheme = _encode_covariate(str(index.name or unit_name), pd.Series(index.to_flat_index()))
    return scheme or _encode_covariate(f"order of {unit_name}s", pd.Series(np.arange(1, len(index) + 1)))


def _find_scheme_index(schemes: Sequence[ColorScheme], color: str) -> int:
    """Find the covariate named `color`. A duration is found with or without its suffix."""
    names = [
        scheme.name if scheme.name == color else scheme.name.removesuffix(_DURATION_SUFFIX)
        for scheme in schemes
    ]
    if str(color) not in names:
        raise ValueError(
            f"Cannot colour by {color!r}. The choices for color= are {join_labels(names)}: numbers, dates, "
            f"and labels with at most {_MAX_LEVELS} levels."
        )
    return names.index(str(color))


def _create_legend(panel: figure, scheme: ColorScheme, mapper: LinearColorMapper) -> Legend | ColorBar:
    title = shorten_label(scheme.name)
    if scheme.levels is None:
        color_bar = ColorBar(
            color_mapper=mapper, width=12, title=to_literal_text(title), title_text_font_style="normal"
        )
        if scheme.is_datetime:
            color_bar.formatter = DatetimeTickFormatter(days="%F")
        return color_bar

    entries = list(zip(shorten_labels(scheme.levels), scheme.palette, strict=True))
    if np.isnan(scheme.values).any():
        entries.append(("missing", _MISSING_COLOR))
    # A legend item copies its marker from a renderer, so each level gets one that draws nothing.
    items = [
        LegendItem(label={"value": level}, renderers=[panel.scatter([np.nan], [np.nan], color=color, size=8)])
        for level, color in entries
    ]
    return Legend(
        items=items,
        title=title,
        title_text_font_style="normal",
        label_text_font_size=SMALL_FONT_SIZE,
        location="top_left",
        border_line_alpha=0,
        glyph_height=12,
        label_height=12,
        spacing=1,
        padding=2,
    )


class CovariateColors:
    """The color schemes of a figure, among which a control switches.

    Parameters
    ----------
    covariates : DataFrame
        A row for each row or slice of the data. The index, or its order, is offered as a covariate too.
    color : str or None
        The covariate that is selected initially. None selects the first.
    unit_name : str
        "row" or "slice".
    """

    def __init__(self, covariates: pd.DataFrame, color: str | None, unit_name: str) -> None:
        encoded = [_encode_covariate(str(name), values) for name, values in covariates.items()]
        encoded.append(_encode_index(covariates.index, unit_name))
        schemes = [scheme for scheme in encoded if scheme is not None]
        initial_scheme = schemes.pop(0 if color is None else _find_scheme_index(schemes, color))
        self._schemes = [initial_scheme, *schemes][:_MAX_COVARIATES]
        self._mappers = [scheme.create_mapper() for scheme in self._schemes]

    def get_columns(self, row_indices: NDArray[np.intp] | slice = slice(None)) -> dict[str, NDArray]:
        """Return the columns that a colored glyph's data source needs, for these rows of `covariates`."""
        return {f"colour{index}": scheme.values[row_indices] for index, scheme in enumerate(self._schemes)}

    @property
    def color_spec(self) -> dict[str, object]:
        """The value for a glyph's color property."""
        return {"field": "colour0", "transform": self._mappers[0]}

    def add_control(self, layout: LayoutDOM, legend_panel: figure, renderers: list[GlyphRenderer]) -> Column:
        """Return `layout` below a control that recolors `renderers`. The legends go in `legend_panel`."""
        legends = []
        for index, (scheme, mapper) in enumerate(zip(self._schemes, self._mappers, strict=True)):
            legend = _create_legend(legend_panel, scheme, mapper)
            legend.visible = index == 0
            legend_panel.add_layout(legend, "right")
            legends.append(legend)
        legend_panel.min_border_right = LEGEND_WIDTH

        options = [(str(index), scheme.name) for index, scheme in enumerate(self._schemes)]
        control = Select(title="Colour by", value="0", options=options, name="colour", width=220)
        glyphs = [renderer.glyph for renderer in renderers]
        callback_arguments = {"glyphs": glyphs, "mappers": self._mappers, "keys": legends}
        control.js_on_change("value", CustomJS(args=callback_arguments, code=_SELECT_CALLBACK))
        return column(control, layout)
