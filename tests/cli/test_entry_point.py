"""The command line's persistent compilation cache."""

import os
import subprocess
import sys

import pytest

from steadfact.cli.entry_point import clear_compilation_cache, enable_compilation_cache


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """Replace `os.environ` with a copy that has no JAX settings, and a temporary cache home."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    variables["XDG_CACHE_HOME"] = str(tmp_path)
    monkeypatch.setattr(os, "environ", variables)
    return variables


@pytest.fixture
def run_fit(environment, table, tmp_path):
    """Return a function that runs a fit in a new process, and returns its standard output and error."""
    table.to_csv(tmp_path / "x.csv")
    command = [sys.executable, "-m", "steadfact", "fit", tmp_path / "x.csv", "--rank", "3", "--json"]

    def run_process():
        process = subprocess.run(command, env=environment, capture_output=True, check=True)
        return process.stdout, process.stderr

    return run_process


def test_cache_is_in_xdg_cache_home_and_has_size_limit(environment, tmp_path):
    assert enable_compilation_cache() == tmp_path / "steadfact"
    assert environment["JAX_COMPILATION_CACHE_DIR"] == str(tmp_path / "steadfact")
    assert environment["JAX_COMPILATION_CACHE_MAX_SIZE"] == str(256 * 2**20)


@pytest.mark.parametrize("cache_home", ["", "relative"])
def test_cache_defaults_to_home_directory(environment, tmp_path, cache_home):
    environment.update(XDG_CACHE_HOME=cache_home, HOME=str(tmp_path), USERPROFILE=str(tmp_path))
    assert enable_compilation_cache() == tmp_path / ".cache/steadfact"


@pytest.mark.parametrize("variable", ["JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE"])
def test_user_configuration_is_unchanged(environment, variable):
    environment[variable] = "false"
    expected = dict(environment)

    assert enable_compilation_cache() is None
    assert environment == expected


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_directory_writable_by_others_is_not_used(environment, tmp_path, mode):
    (tmp_path / "steadfact").mkdir()
    (tmp_path / "steadfact").chmod(mode)

    assert enable_compilation_cache() is None
    assert "JAX_COMPILATION_CACHE_DIR" not in environment


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_directory_of_another_user_is_not_used(environment, monkeypatch):
    other_user_id = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other_user_id)

    assert enable_compilation_cache() is None


def test_failure_to_create_directory_disables_cache(environment, tmp_path):
    (tmp_path / "steadfact").touch()
    assert enable_compilation_cache() is None


def test_clearing_deletes_only_cache_entries(tmp_path):
    for name in ("a-cache", "a-atime", "b-cache", "notes"):
        (tmp_path / name).touch()

    clear_compilation_cache(tmp_path)

    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


@pytest.mark.slow
def test_entry_is_reused_and_damaged_entry_is_removed(run_fit, tmp_path):
    expected = run_fit()
    (entry,) = (tmp_path / "steadfact").glob("*-cache")
    # Release 0.5.0 wrote no access times. JAX writes one whenever it reads or creates the entry.
    (access_time,) = (tmp_path / "steadfact").glob("*-atime")
    access_time.unlink()
    modification_time = entry.stat().st_mtime_ns

    assert run_fit() == expected
    assert access_time.exists()
    assert entry.stat().st_mtime_ns == modification_time

    entry.write_bytes(entry.read_bytes()[:100])
    assert run_fit() == expected
    assert not entry.exists() or entry.stat().st_size > 100


@pytest.mark.slow
def test_least_recently_used_entries_are_evicted(environment, run_fit, tmp_path):
    entry_size = 10_000_000
    # The limit allows two of these entries and the fit's, which is smaller.
    environment["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(3 * entry_size - 1)
    directory = tmp_path / "steadfact"
    directory.mkdir(0o700)
    for name in ("release_0_5_0-cache", "old-cache", "recent-cache", "latest-cache", "notes"):
        (directory / name).write_bytes(bytes(entry_size))
    for access_time, name in enumerate(("old-atime", "recent-atime", "latest-atime"), start=1):
        (directory / name).write_bytes(access_time.to_bytes(8, "little"))

    run_fit()

    remaining = {path.name for path in directory.iterdir() if path.stat().st_size == entry_size}
    assert remaining == {"recent-cache", "latest-cache", "notes"}
