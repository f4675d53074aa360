import pytest

from tests.parafac2.support import NON_NEGATIVE


@pytest.fixture(scope="session")
def rank_two_fit(tensor):
    return NON_NEGATIVE.fit(tensor, rank=2)


@pytest.fixture(scope="session")
def rank_three_fit(tensor):
    """One component more than the data have, so the starts end in different optima."""
    return NON_NEGATIVE.fit(tensor, rank=3)
