"""The conversion between a typed estimate and the arrays that checkpoints store."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import steadfact as sf
from steadfact.factor.estimate import FactorEstimate
from steadfact.factor.parameters import Symmetry
from steadfact.protocol import Job

# The keys of `Run.params` in checkpoint format 1.
EM_KEYS = {
    "standardized_loadings",
    "uniquenesses",
    "factor_correlation",
    "mean",
    "scale",
    "log_likelihood",
    "n",
    "n_missing",
    "empty_rows",
    "at_floor",
    "sample_mean",
    "sample_scale",
}
NUMPYRO_ARRAYS = {
    "Phi": np.eye(3),
    "symmetry": np.array([False, False, True]),
    "own_likelihood": np.array(True),
}


@pytest.fixture(scope="module")
def em_arrays(table):
    job = Job(rank=3, keep=np.arange(len(table)), seed=0)
    ((_, run),) = sf.FactorAnalysis().prepare(table).solve([job])
    return run.params


def test_em_run_has_checkpoint_format_1_keys(em_arrays):
    assert set(em_arrays) == EM_KEYS


@pytest.mark.parametrize("extra_arrays", [{}, NUMPYRO_ARRAYS], ids=["em", "numpyro"])
def test_to_arrays_inverts_from_arrays(em_arrays, extra_arrays):
    expected = em_arrays | extra_arrays
    actual = FactorEstimate.from_arrays(expected).to_arrays()
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert_array_equal(actual[name], array, strict=True, err_msg=name)


def test_from_arrays_reads_symmetry_in_format_1_order(em_arrays):
    estimate = FactorEstimate.from_arrays(em_arrays | NUMPYRO_ARRAYS)
    assert estimate.symmetry == Symmetry(rotation=False, order=False, sign=True)
    assert estimate.has_custom_likelihood
