"""The container for posterior and prior draws, and the limit on their memory."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from steadfact.factor.parameters import FactorParameters

_BYTES_PER_GIB = 2**30
#: The limit for one set of draws. A larger request raises an error before memory is allocated.
MAX_BYTES = 2 * _BYTES_PER_GIB
#: The size of a float64.
BYTES_PER_ENTRY = 8


class Draws(NamedTuple):
    """Arrays whose leading axes are (chain, draw)."""

    parameters: FactorParameters  # Over the varying columns, in the data's units.
    sites: dict[str, np.ndarray]  # The model's other sample sites and deterministic sites.
    statistics: dict[str, np.ndarray]  # The sampler's, under ArviZ's names.


def validate_entry_count(entry_count: float, description: str, remedy: str) -> None:
    """Raise `ValueError` if `entry_count` float64 values exceed `MAX_BYTES`."""
    byte_count = BYTES_PER_ENTRY * entry_count
    if byte_count > MAX_BYTES:
        raise ValueError(
            f"{description} would take {byte_count / _BYTES_PER_GIB:.1f} GiB; "
            f"the limit is {MAX_BYTES // _BYTES_PER_GIB} GiB. {remedy}."
        )


def compute_variable_std(parameters: FactorParameters) -> Float[np.ndarray, "chain draw D"]:
    """Return the square root of the diagonal of WΦWᵀ + Ψ for each draw."""
    W = parameters.W
    W_Phi = W if parameters.Phi is None else W @ parameters.Phi
    return np.sqrt(np.einsum("...l,...l->...", W, W_Phi) + parameters.sigma**2)
