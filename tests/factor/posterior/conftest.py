import pytest

import steadfact as sf


@pytest.fixture(scope="package")
def model():
    return sf.FactorAnalysis(prior=sf.Prior())


@pytest.fixture(scope="package")
def posterior(model, table):
    return sf.sample(model, table, 3)
