import jax
import pytest


@pytest.fixture
def _float64_scope():
    with jax.enable_x64(True):
        yield
