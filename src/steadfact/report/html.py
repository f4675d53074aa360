"""A result as one self-contained HTML page, or its figures as image files."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from bokeh.embed import components
from bokeh.resources import Resources

from steadfact.data.atomic_write import write_atomically
from steadfact.data.dataset import Dataset
from steadfact.data.typing import DataLike
from steadfact.plots.exporting import export_figures
from steadfact.report.figures import ReportFigure, list_figures, validate_covariates
from steadfact.results.anonymization import remove_row_labels
from steadfact.results.base import Result, format_tables_html, validate_result

# Longer tables are abbreviated, which bounds the size of the page.
_MAX_TABLE_ROWS = 2000
_PAGE_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em; }}
h1 {{ font-size: 1.5em; }}
h2 {{ font-size: 1.15em; margin-top: 2em; border-bottom: 1px solid #ddd; }}
p {{ margin: 0.4em 0; overflow-wrap: anywhere; }}
figure {{ margin: 0; overflow-x: auto; }}
figcaption {{ color: #555; font-size: 13px; }}
table {{ display: block; max-height: 40em; overflow: auto; border-collapse: collapse; margin: 1em 0; }}
th, td {{ padding: 0.2em 0.7em; text-align: right; border-bottom: 1px solid #eee; font-size: 13px; }}
td {{ font-variant-numeric: tabular-nums; }}
.facts td, tbody th {{ text-align: left; }}
</style>
</head>
<body>
{body}
</body>
</html>
"""


def _render_paragraphs(lines: Iterable[str]) -> str:
    return "\n".join(f"<p>{escape(line)}</p>" for line in lines)


def _render_key_value_table(values: Mapping[str, str]) -> str:
    rows = (f"<tr><th>{escape(name)}</th><td>{escape(value)}</td></tr>" for name, value in values.items())
    return f'<table class="facts">{"".join(rows)}</table>'


def _render_figures(figures: Sequence[ReportFigure]) -> tuple[list[str], list[str]]:
    """Return a section for each figure, and the scripts that draw them."""
    if not figures:
        return [], []
    script, containers = components([item.figure for item in figures])
    sections = []
    for item, container in zip(figures, containers, strict=True):
        heading = escape(item.heading, quote=False)
        caption = escape(item.caption, quote=False)
        sections.append(f"<h2>{heading}</h2><figure>{container}<figcaption>{caption}</figcaption></figure>")
    bokeh_js = Resources(mode="inline", components=["bokeh", "bokeh-widgets"]).render_js()
    return sections, [bokeh_js, script]


def _format_headline(result: Result, data: DataLike | None) -> list[str]:
    """Format the headline. A page that does not include the data has no row labels either."""
    return remove_row_labels(result).format_anonymous_headline() if data is None else result.format_headline()


def _render_page(result: Result, data: DataLike | None, covariates: DataLike | None) -> str:
    title, *headline = _format_headline(result, data)
    figure_sections, scripts = _render_figures(list(list_figures(result, data, covariates)))
    parts = [f"<h1>{escape(title)}</h1>", _render_paragraphs(headline), *figure_sections]
    parts += ["<h2>Tables</h2>", format_tables_html(result, _MAX_TABLE_ROWS)]
    fit = result.point_estimate
    if fit is not result and isinstance(fit, Result):
        parts += [
            "<h2>The fit to all the data</h2>",
            _render_paragraphs(_format_headline(fit, data)),
            format_tables_html(fit, _MAX_TABLE_ROWS),
        ]
    if isinstance(data, Dataset):
        parts += ["<h2>Data</h2>", _render_paragraphs(data.format_lines())]
    parts += ["<h2>Methods</h2>", _render_paragraphs([result.describe_methods()])]
    parts += ["<h2>Settings</h2>", _render_key_value_table(result.describe_settings())]
    parts += ["<h2>Versions</h2>", _render_key_value_table(result.versions)]
    return _PAGE_TEMPLATE.format(title=escape(title), body="\n".join(parts + scripts))


def write_report(
    result: Result,
    path: str | os.PathLike[str],
    *,
    data: DataLike | None = None,
    covariates: DataLike | None = None,
) -> None:
    """Write a result's figures, tables, methods and settings as one HTML page that needs no network.

    Parameters
    ----------
    result : Result
        A fit, a study or a posterior. `steadfact.report.list_figures` determines its figures.
    path : str or path-like
        The file to write. If writing fails, an existing file is left unchanged.
    data : array_like, DataFrame or Dataset, optional
        The fitted data. With them, the page also shows scores and heat maps, and therefore contains the
        rows, their labels and their covariates. Without them, it names no row or slice.
    covariates : DataFrame or dict, optional
        Further values to color the rows or slices by, as for `steadfact.plots.scores`. They need `data`.
    """
    validate_result("write_report", result)
    validate_covariates(data, covariates)
    with write_atomically(path) as temporary_path:
        page = _render_page(result, data, covariates)
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")


def write_figures(
    result: Result,
    output_directory: str | os.PathLike[str],
    *,
    data: DataLike | None = None,
    covariates: DataLike | None = None,
) -> list[Path]:
    """Write each figure of the report as SVG and as PNG.

    This needs the extra `export`, and Chrome, Chromium or Edge.

    Parameters
    ----------
    result : Result
        A fit, a study or a posterior. `steadfact.report.list_figures` determines its figures.
    output_directory : str or path-like
        The directory for the files. It is created if needed, but its parent must exist.
    data : array_like, DataFrame or Dataset, optional
        The fitted data, for the figures of scores and the heat maps. Without them, no figure names a row
        or a slice.
    covariates : DataFrame or dict, optional
        Further values to color the rows or slices by, as for `steadfact.plots.scores`. They need `data`.

    Returns
    -------
    list of Path
        The files that were written. A second figure with the same name gets the suffix "-2", and so on.
    """
    validate_result("write_figures", result)
    validate_covariates(data, covariates)
    directory = Path(output_directory).expanduser()
    figure_by_path = {}
    name_counts: Counter[str] = Counter()
    for item in list_figures(result, data, covariates):
        name_counts[item.name] += 1
        stem = item.name if name_counts[item.name] == 1 else f"{item.name}-{name_counts[item.name]}"
        for extension in ("svg", "png"):
            figure_by_path[directory / f"{stem}.{extension}"] = item.figure
    directory.mkdir(exist_ok=True)
    if figure_by_path:
        export_figures(figure_by_path)
    return list(figure_by_path)
