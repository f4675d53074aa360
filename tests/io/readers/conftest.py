import pytest


@pytest.fixture
def write_csv(tmp_path):
    """Return a function that writes text to a CSV file, without newline translation, and returns its path."""

    def write_text(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write_text
