"""Default hyperparameters, in units of each column's standard deviation. This module imports no NumPyro."""

from steadfact.numerics.typing import Scalar

# The prior standard deviation of μ. It is wide enough to leave the estimate at the sample mean. Heuristic.
MEAN_SCALE = 10.0
# The inverse-gamma shape and scale of σ², which keep a uniqueness above its floor. Heuristic.
NOISE_SHAPE = 1.0
NOISE_SCALE = 0.1
# `ARD`'s loading scale where a posterior uses it in place of a `Prior` that would outweigh the data.
# Heuristic.
LEARNED_LOADING_SCALE = 0.7
# With fewer rows for each variable, the default normal prior on W is widened. Heuristic.
_MIN_ROWS_PER_VARIABLE = 10


def compute_normal_loading_scale(row_count: int, variable_count: int) -> float:
    """Return 1, or more for wide data, where the priors of a factor's D loadings would outweigh n rows."""
    return max(1, _MIN_ROWS_PER_VARIABLE * variable_count / row_count) ** 0.5


def compute_ard_loading_scale(row_count: Scalar) -> Scalar:
    """Return 1 / √n, which is about the standard error of a zero loading."""
    return row_count**-0.5
