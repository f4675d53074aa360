import pytest

import steadfact as sf
from tests.plots.inspection import get_glyph_data


def test_the_em_trace_increases_to_the_log_likelihood_of_the_fit(table):
    fit = sf.FactorAnalysis().fit(table, 3)
    trace = get_glyph_data(sf.plots.convergence(fit), "climb")["y"]
    assert trace[0] < trace[-1]
    assert trace[-1] == pytest.approx(fit.log_likelihood)
