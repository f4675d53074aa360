"""The manual's Python examples run, and its index and links are complete."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

import steadfact as sf
from steadfact.cli.app import app

ROOT = Path(__file__).parents[2]
PAGE_PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def read_page(path):
    return path.read_text(encoding="utf-8")


def extract_python_code(path):
    return "\n".join(re.findall(r"```python\n(.*?)```", read_page(path), re.DOTALL))


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_page(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize("path", list(filter(extract_python_code, PAGE_PATHS)), ids=lambda path: path.name)
def test_examples_run_and_converge(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}

    exec(extract_python_code(path), namespace)

    result = namespace.get("posterior") or namespace.get("fit") or namespace["study"].fit
    assert result.converged


def test_every_public_name_is_in_the_index():
    index = read_page(ROOT / "docs/api.md")

    assert [name for name in sf.__all__ if f"`{name}`" not in index] == []


def test_every_command_line_option_is_documented():
    manual = "".join(map(read_page, ROOT.glob("docs/*.md")))
    names = {option.opts[0] for command in get_command(app).commands.values() for option in command.params}

    assert [name for name in names if name.startswith("--") and name not in manual] == []


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: str(path.relative_to(ROOT)))
def test_relative_links_resolve(path):
    prose = re.sub(r"```.*?```", "", read_page(path), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
        target_path = path.parent / target if target else path

        assert target_path.exists(), target
        assert not anchor or anchor in list_anchors(target_path), anchor
