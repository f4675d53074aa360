import os
import subprocess
import sys
import webbrowser
from pathlib import Path
from unittest.mock import Mock

import pytest
from bokeh.io import output_file, reset_output
from bokeh.plotting import figure

import steadfact as sf

SCRIPT = """
from bokeh.plotting import figure
import steadfact as sf

for title in ("first_title", "second_title"):
    plot = figure(title=title)
    plot.line([1, 2], [3, 4])
    print(sf.plots.show(plot, browser="none"))
"""


@pytest.fixture
def plot():
    panel = figure(title="planted_title")
    panel.line([1, 2], [3, 4])
    return panel


def test_show_leaves_the_page_beside_the_script_unchanged(tmp_path):
    (tmp_path / "analysis.py").write_text(SCRIPT)
    (tmp_path / "analysis.html").write_text("report")
    environment = os.environ | {"TMPDIR": str(tmp_path)}

    output = subprocess.check_output([sys.executable, tmp_path / "analysis.py"], env=environment, text=True)

    assert (tmp_path / "analysis.html").read_text() == "report"
    first_path, second_path = map(Path, output.splitlines())
    assert b"first_title" in first_path.read_bytes()
    assert b"second_title" in second_path.read_bytes()
    assert os.name == "nt" or first_path.stat().st_mode & 0o077 == 0


def test_show_opens_the_page_in_the_browser(plot, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", Mock())
    monkeypatch.delenv("BOKEH_BROWSER", raising=False)

    path = sf.plots.show(plot)

    webbrowser.open.assert_called_once_with(path.as_uri(), new=2)


def test_show_uses_the_destination_of_output_file(plot, tmp_path):
    output_file(tmp_path / "x.html")
    try:
        sf.plots.show(plot, browser="none")
    finally:
        reset_output()

    assert b"planted_title" in (tmp_path / "x.html").read_bytes()
