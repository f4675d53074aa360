"""Horn's parallel analysis: a correlation matrix's eigenvalues, compared with those of independent noise."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from steadfact.protocol import Criterion

# The conventional quantile of the noise eigenvalues.
_NOISE_QUANTILE = 0.95
_MAX_SIMULATION_COUNT = 100
# A bound on the operations of all simulations. It gives large matrices fewer simulations, but their
# eigenvalues vary little. Heuristic.
_MAX_OPERATION_COUNT = 2e9
# The cost of drawing one normal entry, in operations. Heuristic.
_OPERATIONS_PER_ENTRY = 200


def _compute_correlation_eigenvalues(rows: Float[np.ndarray, "n D"]) -> Float[np.ndarray, " min(n,D)"]:
    """Return the eigenvalues of the correlation matrix of centered `rows`, in decreasing order."""
    normalized = rows / np.linalg.norm(rows, axis=0)
    row_count, column_count = rows.shape
    gram = normalized @ normalized.T if row_count < column_count else normalized.T @ normalized
    return np.linalg.eigvalsh(gram)[::-1]


def _simulate_noise_rows(n: int, D: int, rng: np.random.Generator) -> Float[np.ndarray, "_ D"]:
    """Return at most D rows whose cross products are distributed as those of `n` centered normal rows."""
    if n - 1 < D:
        return rng.standard_normal((n - 1, D))
    # Bartlett's decomposition of the Wishart distribution makes the cost independent of n.
    upper_triangle = np.triu(rng.standard_normal((D, D)), 1)
    return upper_triangle + np.diag(np.sqrt(rng.chisquare(n - 1 - np.arange(D))))


def _randomize_signs(
    magnitudes: Float[np.ndarray, "m D"], rng: np.random.Generator
) -> Float[np.ndarray, "m D"]:
    return np.where(rng.integers(2, size=magnitudes.shape, dtype=bool), magnitudes, -magnitudes)


def run_parallel_analysis(
    rows: Float[np.ndarray, "_ D"],
    n: int,
    ranks: Sequence[int],
    contrast_squares: Float[np.ndarray, "contrast varying"] | None = None,
) -> Criterion:
    """Return each rank's eigenvalue divided by the 95th percentile of the same eigenvalue of noise.

    `rows` have the cross products of `n` centered observations. The chosen rank is the number of leading
    ratios above 1, or None if there is none. For dependent observations, the noise has their
    `contrast_squares` with random signs, which keeps each column's dependence and removes the correlations.
    """
    rows = rows[:, rows.any(0)]
    D = rows.shape[1]
    eigenvalue_count = min(n - 1, D)
    if eigenvalue_count < 1:
        return Criterion(values={}, choice=None)
    rng = np.random.default_rng(0)
    if contrast_squares is None:
        noise_row_count = eigenvalue_count
        simulate_noise = partial(_simulate_noise_rows, n, D, rng)
    else:
        noise_row_count = len(contrast_squares)
        eigenvalue_count = min(eigenvalue_count, noise_row_count)
        simulate_noise = partial(_randomize_signs, np.sqrt(contrast_squares, dtype=float), rng)
    simulation_cost = noise_row_count * D * (eigenvalue_count + _OPERATIONS_PER_ENTRY)
    simulation_count = int(np.clip(_MAX_OPERATION_COUNT / simulation_cost, 1, _MAX_SIMULATION_COUNT))
    noise_eigenvalues = [
        _compute_correlation_eigenvalues(simulate_noise())[:eigenvalue_count] for _ in range(simulation_count)
    ]
    thresholds = np.quantile(noise_eigenvalues, _NOISE_QUANTILE, axis=0)
    eigenvalues = _compute_correlation_eigenvalues(rows)[:eigenvalue_count]
    ratios = eigenvalues / thresholds
    chosen_rank = int(np.cumprod(ratios > 1).sum())
    return Criterion(
        values={rank: float(ratios[rank - 1]) for rank in ranks if rank <= eigenvalue_count},
        choice=chosen_rank or None,
        details=pd.DataFrame(
            {"observed": eigenvalues, "noise": thresholds},
            pd.RangeIndex(1, eigenvalue_count + 1, name="component"),
        ),
    )
