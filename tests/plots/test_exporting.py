from xml.etree import ElementTree

import pytest
from PIL import Image

import steadfact as sf
from steadfact.cli.provenance import is_steadfact_output
from tests.plots.browser import require_chromium


@pytest.mark.slow
def test_export_writes_svg_and_png_and_restores_the_figure(table, table_study, tmp_path):
    require_chromium()
    markup_covariate = {"$$x$$": ["<img src=x onerror=alert(1)>", "$$x$$"] * 200}
    figure = sf.plots.scores(table_study, table.assign(**markup_covariate))

    sf.plots.export(figure, tmp_path / "x.svg")
    svg = ElementTree.parse(tmp_path / "x.svg")
    assert {"F1", "F2", "$$x$$"} <= {element.text for element in svg.iterfind(".//{*}text")}
    assert len(svg.findall(".//{*}path")) > 400
    assert not svg.findall(".//{*}image")

    sf.plots.export(figure, tmp_path / "x.png", scale=2)
    assert Image.open(tmp_path / "x.png").width > 1200
    assert is_steadfact_output(tmp_path / "x.svg")
    assert is_steadfact_output(tmp_path / "x.png")
    # The color control and the toolbar are back.
    assert len(figure.children) == 2
    assert figure.children[1].toolbar_location is not None


def test_export_rejects_other_extensions(table_study):
    with pytest.raises(ValueError, match=r"\.svg or \.png"):
        sf.plots.export(sf.plots.loadings(table_study), "x.pdf")
