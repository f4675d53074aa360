"""Data, markers and assertions that the tests of studies share."""

import numpy as np
import pandas as pd
import pytest

ignore_highest_rank_warning = pytest.mark.filterwarnings("ignore:The highest rank tried")

#: The design of the fixture `tensor_study`.
TENSOR_DESIGN = {"ranks": range(1, 4), "folds": 5, "repeats": 2}
#: Two principal components stand out.
RANK_TWO_ROWS = np.random.default_rng(0).normal(size=(200, 30)) * np.r_[9, 4, np.ones(28)]
SMALL_ROWS = np.random.default_rng(0).normal(size=(60, 5)) * [5, 3, 1, 1, 1]


def assert_studies_equal(actual, expected):
    pd.testing.assert_frame_equal(actual.scores, expected.scores, rtol=0, atol=1e-9)
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), rtol=0, atol=1e-4)
