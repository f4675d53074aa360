"""Thinning of steps that arrive in rounds."""

from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from steadfact.mcmc.collection import collect_draws

STEPS_PER_ROUND = 5
CHAIN_OFFSETS = np.array([0, 1000])


@pytest.mark.parametrize("steps_per_draw", [1, 3, STEPS_PER_ROUND, 12])
def test_draws_are_every_kth_step_across_rounds(steps_per_draw):
    round_starts = count(1, STEPS_PER_ROUND)
    progress_counts = []

    def run_steps():
        step_numbers = next(round_starts) + np.arange(STEPS_PER_ROUND)[:, None] + CHAIN_OFFSETS
        return {"number": step_numbers, "is_even": step_numbers[..., None] % 2 == 0}

    draws = collect_draws(run_steps, 7, steps_per_draw, progress_counts.append)

    expected = CHAIN_OFFSETS[:, None] + steps_per_draw * np.arange(1, 8)
    assert_array_equal(draws["number"], expected)
    assert_array_equal(draws["is_even"], expected[..., None] % 2 == 0, strict=True)
    assert sum(progress_counts) == 7
