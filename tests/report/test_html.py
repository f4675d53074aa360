from pathlib import Path

import numpy as np
import pytest

import steadfact as sf


def render_report(result, directory, data=None):
    sf.write_report(result, directory / "x.html", data=data)
    return (directory / "x.html").read_text(encoding="utf-8")


def test_labels_are_escaped(table, tmp_path):
    label = "<img src=x onerror=alert(1)>"
    fit = sf.FactorAnalysis().fit(table.assign(**{label: 1.0}), rank=3)
    report_body = render_report(fit, tmp_path).split("<script")[0]
    for html in report_body, fit._repr_html_():
        assert "<img" not in html
        assert html.count("&lt;img") == 2


def test_a_failed_write_leaves_the_existing_file_unchanged(table_study, tmp_path, monkeypatch):
    def write_partial_file(path, text, **_):
        path.write_bytes(b"<!DOC")
        raise OSError("No space left on device")

    (tmp_path / "x.html").write_text("old")
    monkeypatch.setattr(Path, "write_text", write_partial_file)
    with pytest.raises(OSError, match="No space"):
        sf.write_report(table_study, tmp_path / "x.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_report_states_the_prior_rotation_seed_and_versions(table, tmp_path):
    fit = sf.FactorAnalysis(prior=sf.Prior(noise_shape=2), rotation="oblimin").fit(table, 3, seed=7)
    page = render_report(fit, tmp_path)
    assert "under Prior(noise_shape=2.0)" in page
    assert "rotated by oblimin" in page
    assert "with seed 7" in page
    assert f"<td>{np.__version__}<" in page


def test_the_report_has_row_labels_only_with_data_and_never_has_free_text(table, tmp_path):
    emails = [f"p{index}@example.org" for index in range(400)]
    data = table.rename(index="person{}".format).assign(email=emails, note=None)
    # The headline lists the labels of empty rows.
    data.loc["person17", :"i"] = np.nan
    data.loc["person3", "note"] = "p17@ has left"
    fit = sf.FactorAnalysis().fit(data.loc[:, :"i"], 3)

    page_without_data = render_report(fit, tmp_path)
    assert "person17" not in page_without_data
    assert "p17@" not in page_without_data
    page_with_data = render_report(fit, tmp_path, data)
    assert "person17" in page_with_data
    assert "p17@" not in page_with_data
