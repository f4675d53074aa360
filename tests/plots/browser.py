"""What the tests that need a browser share."""

import os
import shutil

import pytest


def require_chromium():
    """Skip the test if Chromium is missing, or fail it in CI."""
    if shutil.which("chromium"):
        return
    if os.environ.get("CI"):
        pytest.fail("Chromium is not installed")
    pytest.skip("Chromium is not installed")
