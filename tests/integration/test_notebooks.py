"""Each notebook runs from top to bottom in a fresh kernel, with its own assertions."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_plots_without_a_fit_warning(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("application/vnd.bokehjs_exec.v0+json" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if "FitWarning" in output.get("text", "")]
