"""Constraints and penalties for the modes of PARAFAC2.

The objective is ½ ‖X − X̂‖² plus each constraint's value, in the data's units, on the unnormalized factors.
On mode B, a constraint holds for each Bᵢ. Strengths have the same meaning as in MatCoupLy.
"""

from steadfact.constraints.base import Constraint
from steadfact.constraints.hard import Box, Fixed, L2Ball, NonNegative, Simplex, Unimodal
from steadfact.constraints.penalties import (
    L1,
    LinearDynamics,
    Ridge,
    SliceSmoothness,
    Smoothness,
    TotalVariation,
)

__all__ = [
    "L1",
    "Box",
    "Constraint",
    "Fixed",
    "L2Ball",
    "LinearDynamics",
    "NonNegative",
    "Ridge",
    "Simplex",
    "SliceSmoothness",
    "Smoothness",
    "TotalVariation",
    "Unimodal",
]
