"""Short runs of benchmarks/calibration.py."""

import pytest
from calibration import BUG_FACTORS, SIGNIFICANCE_LEVEL, inject_bug, measure_coverage, run_rank_test

pytestmark = pytest.mark.slow

# The tests of a correct sampler and of an injected bug use the same data sets, so the second shows the
# power of the first.
TRIAL_COUNTS = {"gibbs": 100, "nuts": 30}


@pytest.mark.parametrize("sampler", TRIAL_COUNTS)
def test_ranks_are_uniform(sampler):
    assert run_rank_test(sampler, TRIAL_COUNTS[sampler]) > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("sampler", ["gibbs", pytest.param("nuts", marks=pytest.mark.exhaustive)])
def test_rank_test_detects_an_injected_bug(sampler):
    with inject_bug(sampler, BUG_FACTORS[sampler]):
        assert run_rank_test(sampler, TRIAL_COUNTS[sampler]) < SIGNIFICANCE_LEVEL


@pytest.mark.exhaustive
def test_intervals_have_nominal_coverage():
    coverage = measure_coverage(20, 300, draws=500)

    assert (coverage > 0.85).all()
    assert (coverage < 0.95).all()


def test_tempering_restores_coverage_for_dependent_rows():
    assert (measure_coverage(10, 1000, autocorrelation=0.8, draws=500) > 0.8).all()
    assert (measure_coverage(4, 1000, autocorrelation=0.8, draws=500, rows="independent") < 0.7).all()
