"""Figures as SVG and PNG files, rendered by a headless browser."""

import os
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bokeh.io.export import get_screenshot_as_png, get_svg
from bokeh.model import Model
from bokeh.models import Column, GridPlot, LayoutDOM, Plot, Widget

from steadfact.data.atomic_write import validate_writable_directory, validate_writable_file, write_atomically
from steadfact.data.validation.scalars import validate_real

if TYPE_CHECKING:
    from playwright.sync_api import Browser, BrowserContext, BrowserType

_BROWSER_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Playwright's channels find browsers that are not on the PATH, as on Windows and macOS.
# None selects the browser that Playwright installs.
_BROWSER_CHANNELS = ("chrome", "msedge", None)
_TIMEOUT_SECONDS = 60
# CSS defines an inch as 96 pixels.
_PIXELS_PER_INCH = 96
_DEFAULT_SCALE = 3
_MIN_SCALE = 0.5
_MAX_SCALE = 10
# These mark a file as steadfact's: a PNG file in its text field "Software", and an SVG file at its end.
_SOFTWARE_NAME = "steadfact"
_SVG_TRAILER = f"<!-- {_SOFTWARE_NAME} -->"


def _validate_playwright() -> None:
    try:
        import playwright  # noqa: F401
    except ModuleNotFoundError:
        raise ValueError(
            "SVG and PNG files need Playwright. Install steadfact with its extra: pip install '.[export]'"
        ) from None


def _launch_browser(chromium: BrowserType) -> Browser:
    from playwright.sync_api import Error

    launch_failures = []
    for executable_path in filter(None, map(shutil.which, _BROWSER_EXECUTABLES)):
        try:
            return chromium.launch(executable_path=executable_path)
        except Error as error:
            first_line = error.message.partition("\n")[0]
            launch_failures.append(f"{executable_path} did not start ({first_line}). ")
    for channel in _BROWSER_CHANNELS:
        with suppress(Error):
            return chromium.launch(channel=channel)
    raise ValueError(
        f"Exporting needs Chrome, Chromium or Edge. {''.join(launch_failures)}"
        "Install one, or run: playwright install chromium"
    )


@contextmanager
def open_browser() -> Iterator[Browser]:
    """Run a headless browser for the duration of the block."""
    _validate_playwright()
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, _launch_browser(playwright.chromium) as browser:
        yield browser


def validate_exporter() -> None:
    """Raise ValueError unless Playwright is installed and a browser starts."""
    # Bokeh renders from a temporary page in the home directory.
    validate_writable_directory(Path.home())
    with open_browser():
        pass


def is_exported_figure(path: Path) -> bool:
    """Return whether `export` wrote the SVG or PNG file `path`."""
    if path.suffix.lower() == ".svg":
        contents = path.read_bytes()
        # An editor may preserve the trailer, but adds an XML declaration.
        return contents.startswith(b"<svg") and contents.endswith(_SVG_TRAILER.encode())
    from PIL.PngImagePlugin import PngImageFile

    try:
        with PngImageFile(path) as image:
            return image.info.get("Software") == _SOFTWARE_NAME
    except SyntaxError:
        # This is Pillow's error for another format.
        return False


@contextmanager
def _apply_export_style(figure: LayoutDOM, backend: Literal["svg", "canvas"]) -> Iterator[None]:
    """Set the output backend and remove controls and toolbars, for the duration of the block."""
    with ExitStack() as restorations:

        def set_property(model: Model, name: str, value: object) -> None:
            restorations.callback(setattr, model, name, getattr(model, name))
            setattr(model, name, value)

        for plot in figure.select({"type": Plot}):
            set_property(plot, "output_backend", backend)
            set_property(plot, "toolbar_location", None)
        for grid in figure.select({"type": GridPlot}):
            set_property(grid, "toolbar_location", None)
        for column in figure.select({"type": Column}):
            children = [child for child in column.children if not isinstance(child, Widget)]
            set_property(column, "children", children)
        yield


def _write_svg(figure: LayoutDOM, path: Path, context: BrowserContext) -> None:
    with _apply_export_style(figure, "svg"), write_atomically(path) as temporary_path:
        svg = get_svg(figure, driver=context, timeout=_TIMEOUT_SECONDS)[0]
        temporary_path.write_text(svg + _SVG_TRAILER, encoding="utf-8")


def _write_png(figure: LayoutDOM, path: Path, context: BrowserContext, scale: float) -> None:
    from PIL.PngImagePlugin import PngInfo

    metadata = PngInfo()
    metadata.add_text("Software", _SOFTWARE_NAME)
    with _apply_export_style(figure, "canvas"), write_atomically(path) as temporary_path:
        image = get_screenshot_as_png(figure, scale_factor=scale, driver=context, timeout=_TIMEOUT_SECONDS)
        dots_per_inch = _PIXELS_PER_INCH * scale
        image.save(temporary_path, "PNG", dpi=(dots_per_inch, dots_per_inch), pnginfo=metadata)


def _render_figures(figure_by_path: Mapping[Path, LayoutDOM], scale: float) -> None:
    with open_browser() as browser:
        context = browser.new_context(device_scale_factor=scale, offline=True)
        for path, figure in figure_by_path.items():
            if path.suffix.lower() == ".svg":
                _write_svg(figure, path, context)
            else:
                _write_png(figure, path, context, scale)


def export_figures(figure_by_path: Mapping[Path, LayoutDOM], scale: float = _DEFAULT_SCALE) -> None:
    """Validate every figure and path, then write them all with one browser."""
    for path, figure in figure_by_path.items():
        if not isinstance(figure, LayoutDOM):
            raise ValueError(
                f"export takes a figure from steadfact.plots first; got a {type(figure).__name__}."
            )
        if path.suffix.lower() not in (".svg", ".png"):
            raise ValueError(f"path must end in .svg or .png; got {path.name}.")
        validate_writable_file(path)
    if not _MIN_SCALE <= validate_real("scale", scale) <= _MAX_SCALE:
        raise ValueError(f"scale must be from {_MIN_SCALE} to {_MAX_SCALE}; got {scale!r}.")
    # Playwright cannot share a thread with a notebook's event loop.
    with ThreadPoolExecutor(1) as executor:
        executor.submit(_render_figures, figure_by_path, scale).result()


def export(figure: LayoutDOM, path: str | os.PathLike[str], *, scale: float = _DEFAULT_SCALE) -> None:
    """Write a figure as SVG or PNG, without its controls and toolbars.

    This needs the extra `export`, and Chrome, Chromium or Edge.

    Parameters
    ----------
    figure : bokeh.models.LayoutDOM
        A figure or a layout of figures. It is left unchanged.
    path : str or path-like
        The file to write. Its extension, .svg or .png, selects the format.
    scale : float, default 3
        From 0.5 to 10. A PNG file has `scale` × 96 dots per inch.
    """
    export_figures({Path(path).expanduser(): figure}, scale)
