"""Display of a figure in a browser or a notebook."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

import bokeh.io
from bokeh.embed import file_html
from bokeh.io.notebook import CommsHandle
from bokeh.io.state import curstate
from bokeh.models import LayoutDOM
from bokeh.resources import INLINE
from bokeh.util.browser import NEW_PARAM, get_browser_controller


def show(
    figure: LayoutDOM,
    browser: str | None = None,
    new: Literal["same", "window", "tab"] = "tab",
    **notebook_options: object,
) -> Path | CommsHandle | None:
    """Open a figure in a browser, from a new temporary file that only the current user can read.

    After Bokeh's `output_notebook` or `output_file`, the figure goes to that destination instead.

    Parameters
    ----------
    figure : bokeh.models.LayoutDOM
        A figure or a layout of figures.
    browser : str, optional
        The name of a browser in the module `webbrowser`. By default, the system's browser.
    new : {"tab", "window", "same"}, default "tab"
        Where the browser opens the page.
    **notebook_options
        Further arguments of `bokeh.io.show`, which apply in a notebook.

    Returns
    -------
    Path, CommsHandle or None
        The temporary file, which is not deleted. With another destination, the result of `bokeh.io.show`.
    """
    state = curstate()
    if state.notebook or state.file:
        return bokeh.io.show(figure, browser, new, **notebook_options)
    # Bokeh's default destination is <script>.html beside the running script, which may be a report.
    page = file_html(figure, INLINE, title="steadfact", theme=state.document.theme)
    with NamedTemporaryFile(prefix="steadfact-", suffix=".html", delete=False) as stream:
        stream.write(page.encode(errors="backslashreplace"))
    path = Path(stream.name)
    get_browser_controller(browser).open(path.as_uri(), new=NEW_PARAM[new])
    return path
