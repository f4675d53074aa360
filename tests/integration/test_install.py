"""The package works once installed, outside its checkout."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert process.returncode == 0, process.stderr
    return process


def assert_demo_runs(*command, **options):
    process = run_command(*command, "demo", **options)
    rank_lines = [line for line in process.stdout.splitlines() if "Chosen" in line]
    assert rank_lines == ["Chosen rank: 4", "Chosen rank: 2"]
    assert "Warning" not in process.stderr


def build_wheel(output_directory):
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", output_directory, ROOT)
    return next(output_directory.glob("steadfact-*.whl"))


def test_the_wheel_runs_the_demo(tmp_path):
    """This environment's libraries are reused, so that CI downloads nothing."""
    site_directory = tmp_path / "site"
    wheel_path = build_wheel(tmp_path)
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site_directory, wheel_path)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site_directory)}}

    process = run_command(sys.executable, "-c", "import steadfact; print(steadfact.__file__)", **options)

    assert process.stdout.startswith(str(site_directory))
    assert_demo_runs(sys.executable, "-m", "steadfact", **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("get_source", [build_wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_a_fresh_environment_runs_the_demo(tmp_path, get_source):
    venv.create(tmp_path / "env", with_pip=True)
    script_directory = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")

    run_command(script_directory / "python", "-m", "pip", "install", "--no-compile", get_source(tmp_path))

    assert_demo_runs(script_directory / "steadfact", cwd=tmp_path)
