"""Constraints that conflict with the data or the rank."""

import numpy as np
import pytest

import steadfact as sf
from steadfact import constraints as c

SLICES = [np.ones((4, 6)), np.ones((5, 6))]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"C": c.Fixed(np.ones(7))}, "for 7 columns, and the data have 6"),
        ({"C": c.Fixed(np.ones((6, 3)))}, "Rank 2 is too low"),
        ({"C": c.Fixed(np.ones(6)), "AB": c.Ridge(1)}, "while C grows"),
        ({"A": c.Fixed([[1, 1], [np.nan] * 2]), "BC": c.Ridge(1)}, "while A grows"),
        ({"B": c.LinearDynamics(1, np.eye(4)), "AC": c.L2Ball()}, "for 4 rows, and slice 1 has 5"),
        ({"B": c.Fixed([np.ones((4, 1))] * 2)}, "must match the slices"),
        ({"C": [c.Simplex(), c.Box(0, 0.1)]}, "No column can meet"),
        # The smallest norms are 1 / √6 = 0.408 and 0.5 √6 = 1.22.
        ({"C": [c.Simplex(), c.L2Ball(0.4)]}, "No column can meet"),
        ({"C": [c.Box(0.5), c.L2Ball(1.2)]}, "No column can meet"),
    ],
)
def test_constraints_that_conflict_with_the_data_or_rank_raise(constraints, message):
    with pytest.raises(ValueError, match=message):
        sf.Parafac2(constraints=constraints).fit(SLICES, rank=2)
