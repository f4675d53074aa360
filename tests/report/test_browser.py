"""Reports in a real browser with no network."""

import io
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import steadfact as sf
from steadfact.plots.exporting import open_browser
from tests.plots.browser import require_chromium

pytestmark = pytest.mark.slow
HTML_LABEL = "<img src=x onerror=alert(1)>"
TEX_LABEL = "$$x$$"
# Labels that HTML, TeX, a spreadsheet or a tooltip template would interpret.
MARKUP_LABELS = [HTML_LABEL, TEX_LABEL, "=1+1", "</script><script>alert(2)</script>", "@{z0}"]
# The second color of the categorical palette, and the largest difference per channel that counts as it.
ORANGE = (213, 94, 0)
COLOR_TOLERANCE = 45
# Text that is drawn on a canvas is not in the DOM, so this script records it.
RECORD_CANVAS_TEXT = """
window.canvasText = []
const fillText = CanvasRenderingContext2D.prototype.fillText
CanvasRenderingContext2D.prototype.fillText = function(...args) {
  canvasText.push(args[0])
  fillText.apply(this, args)
}
"""


@pytest.fixture(autouse=True)
def _chromium():
    require_chromium()


@contextmanager
def open_report(path):
    """Yield the rendered page, then assert that it had no error, dialog, network request or image."""
    errors = []

    def record_console_message(message):
        if message.type in ("error", "warning"):
            errors.append(message.text)

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_request(request):
        if not request.url.startswith(("data:", path.as_uri())):
            errors.append(request)

    with open_browser() as browser:
        page = browser.new_page(offline=True, viewport={"width": 1000, "height": 900})
        page.on("console", record_console_message)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", record_dialog)
        page.on("request", record_request)
        page.add_init_script(RECORD_CANVAS_TEXT)
        page.goto(path.as_uri())
        page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
        yield page
        assert not errors
        assert not page.locator("img").count()


def measure_color_fraction(element, color):
    pixels = np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), int)
    return (abs(pixels - color).max(-1) < COLOR_TOLERANCE).mean()


def hover_until_visible(plot, tooltip, max_offset=40):
    """Move the pointer from the center of `plot`, because any single pixel can lie between the markers."""
    box = plot.bounding_box()
    for offset in range(0, max_offset, 2):
        plot.hover(position={"x": box["width"] / 2 + offset, "y": box["height"] / 2 + offset})
        plot.page.wait_for_timeout(200)
        if tooltip.is_visible():
            return
    tooltip.wait_for()


def test_the_control_recolors_20000_markers_and_markup_is_not_interpreted(table, tmp_path):
    fit = sf.FactorAnalysis().fit(table.set_axis([*MARKUP_LABELS, *"abcd"], axis=1), 2)
    rows = fit.simulate(20_000)
    rows.index = pd.Index([HTML_LABEL] * len(rows), name=TEX_LABEL)
    covariates = {"time": np.arange(len(rows)), "<b>$$y$$</b>": np.resize([HTML_LABEL, TEX_LABEL], len(rows))}
    sf.write_report(fit, tmp_path / "x.html", data=rows.assign(**covariates))
    with open_report(tmp_path / "x.html") as page:
        figure = page.locator("figure").nth(1)
        assert measure_color_fraction(figure, ORANGE) < 0.0001
        control = figure.get_by_label("Colour by")
        control.click()
        control.press("ArrowDown")
        control.press("Enter")
        page.wait_for_timeout(500)
        assert measure_color_fraction(figure, ORANGE) > 0.001
        assert control.locator("option:checked").text_content() == "<b>$$y$$</b>"
        tooltip = page.locator(".bk-tooltip-row-value", has_text=HTML_LABEL).first
        hover_until_visible(figure.locator(".bk-events").first, tooltip)
        assert {TEX_LABEL, "=1+1", "@{z0}"} <= set(page.evaluate("canvasText"))
        assert all(page.locator("th", has_text=label).count() for label in MARKUP_LABELS)


def test_a_parafac2_study_report_renders_every_figure(tensor, tmp_path):
    columns = [*MARKUP_LABELS, *map(str, range(30))]
    slice_names = [*MARKUP_LABELS, *"abcdefghijklmnopqrst"]
    data = {
        name: pd.DataFrame(X, columns=columns).rename_axis("$$t$$")
        for name, X in zip(slice_names, tensor, strict=True)
    }
    study = sf.select_rank(sf.Parafac2(non_negative=True), data, [2, 3], folds=5, repeats=1)
    sf.write_report(study, tmp_path / "x.html", data=data)
    with open_report(tmp_path / "x.html") as page:
        assert page.locator("figure:has(canvas)").count() == 10
        assert {TEX_LABEL, "$$t$$", "Chosen rank: 2"} <= set(page.evaluate("canvasText"))


def test_a_posterior_report_renders_every_figure(table_posterior, tmp_path):
    sf.write_report(table_posterior, tmp_path / "x.html")
    with open_report(tmp_path / "x.html") as page:
        assert page.locator("figure:has(canvas)").count() == 3
        assert "Gibbs sampling (4 chains of 1000 draws)" in page.inner_text("body")
