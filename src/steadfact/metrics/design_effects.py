"""Design effects: the factors by which dependence between rows multiplies the variance of a mean.

Rows are in groups if there are `codes`, and otherwise in time.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import fft

from steadfact.numerics.chunking import choose_chunk_size, iterate_chunks

# The entries of the groups' scatter matrices that are held at once: 1 MB, which stays in a CPU's cache.
_MAX_CHUNK_ENTRIES = 2**17
# Up to this size, products of rows give the squared scatter matrices faster than the matrices do. Measured.
_MAX_SMALL_GROUP_SIZE = 8
# A longer series is cut, by under 6%, to a length that is up to 10 times faster to transform.
_MAX_EXACT_LENGTH = 4096
# Prevents division by zero for a constant product.
_MIN_VARIANCE = 1e-100
# 1 would make the variances unbiased. With 3, a χ² test also keeps its level at 5 groups, in simulation.
_CENTERING_EXPONENT = 3


class EffectMoments(NamedTuple):
    """The mean and the mean square of several design effects."""

    mean: float
    mean_square: float

    def multiply(self, factor: float) -> EffectMoments:
        """Return the moments of the design effects times `factor`."""
        return EffectMoments(mean=self.mean * factor, mean_square=self.mean_square * factor**2)


class ProductVariances(NamedTuple):
    """The variance of Σᵢ xᵢₐ xᵢᵦ for each pair of columns."""

    dependent: Float[np.ndarray, "K K"]
    independent: Float[np.ndarray, "K K"]  # the same, had the rows been independent
    # The sum of squares of each column in each of the orthogonal, nearly independent contrasts of the rows.
    contrast_squares: Float[np.ndarray, "contrast K"]

    @property
    def design_effects(self) -> Float[np.ndarray, "K K"]:
        """The design effect of each product."""
        return self.dependent / np.maximum(self.independent, _MIN_VARIANCE)

    def pool_pairs(self, first: range, second: range) -> EffectMoments:
        """Pool the products of a column in `first` with a later column in `second`."""
        first_indices, second_indices = np.nonzero(np.less.outer(first, second))
        return self._pool_products(first_indices + first.start, second_indices + second.start)

    def pool_squares(self, columns: range) -> EffectMoments:
        """Pool the squares of `columns`."""
        indices = np.array(columns, np.intp)
        return self._pool_products(indices, indices)

    def _pool_products(self, first: Int[np.ndarray, " m"], second: Int[np.ndarray, " m"]) -> EffectMoments:
        """Weight each product by its variance. The mean is at least 1."""
        weights = self.independent[first, second].clip(0)
        if not weights.sum() > _MIN_VARIANCE:
            return EffectMoments(mean=1.0, mean_square=1.0)
        effects = self.design_effects[first, second]
        mean = max(float(np.average(effects, weights=weights)), 1.0)
        mean_square = max(float(np.average(effects**2, weights=weights)), mean**2)
        return EffectMoments(mean=mean, mean_square=mean_square)


def _compute_cosine_contrasts(X: Float[np.ndarray, "n K"]) -> Float[np.ndarray, "contrast K"]:
    length = fft.prev_fast_len(len(X), real=True) if len(X) > _MAX_EXACT_LENGTH else len(X)
    return fft.dct(X[:length].astype(np.float32), axis=0, norm="ortho", overwrite_x=True)[1:]


def _compute_serial_variances(X: Float[np.ndarray, "n K"]) -> ProductVariances:
    """The cosine transform keeps Σᵢ xᵢₐ xᵢᵦ, and makes its terms nearly independent.

    Neighbouring frequencies have the same distribution, so half their squared difference estimates the
    variance of a term. Unlike a sum of autocorrelations, this needs no bandwidth.
    """
    coefficients = _compute_cosine_contrasts(X)
    squares = coefficients**2
    neighbour_products = coefficients[1:] * coefficients[:-1]
    scatter = (coefficients.T @ coefficients).astype(float)
    diagonal = np.diag(scatter)
    return ProductVariances(
        dependent=(squares.T @ squares - neighbour_products.T @ neighbour_products).astype(float).clip(0),
        independent=(np.outer(diagonal, diagonal) + scatter**2) / len(coefficients),
        contrast_squares=squares,
    )


def _sum_groups(X: Float[np.ndarray, "n K"], codes: Int[np.ndarray, " n"]) -> Float[np.ndarray, "group K"]:
    return np.column_stack([np.bincount(codes, column) for column in X.T])


def _compute_group_contrast_squares(
    X: Float[np.ndarray, "n K"], codes: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n K"]:
    """Return a contrast for each group's mean. The contrasts within groups share the remainder equally."""
    between = _sum_groups(X, codes) ** 2 / np.bincount(codes)[:, None]
    within_count = len(X) - len(between)
    within_total = (np.vecdot(X, X, axis=0) - between.sum(0)).clip(0)
    # The G centered means stand for G − 1 independent contrasts, whose products have a larger total variance.
    between *= np.sqrt(len(between) / (len(between) - 1))
    return np.vstack([between, np.tile(within_total / max(within_count, 1), (within_count, 1))])


def _sum_squared_scatters(groups: Float[np.ndarray, "group size K"]) -> Float[np.ndarray, "K K"]:
    """Return the sum over groups of the elementwise square of each group's scatter matrix."""
    group_count, size, K = groups.shape
    total = np.zeros((K, K))
    if size <= _MAX_SMALL_GROUP_SIZE:
        # (Σᵢ xᵢₐ xᵢᵦ)² = Σᵢⱼ (xᵢₐ xⱼₐ)(xᵢᵦ xⱼᵦ).
        for offset in range(size):
            products = (groups[:, offset:] * groups[:, : size - offset]).reshape(-1, K)
            total += (2 if offset else 1) * (products.T @ products)
        return total
    for chunk in iterate_chunks(group_count, choose_chunk_size(K * K, _MAX_CHUNK_ENTRIES)):
        scatters = groups[chunk].mT @ groups[chunk]
        total += np.einsum("gab,gab->ab", scatters, scatters)
    return total


def _compute_grouped_variances(X: Float[np.ndarray, "n K"], codes: Int[np.ndarray, " n"]) -> ProductVariances:
    """The cluster-robust variance, which holds for any dependence within a group."""
    n, K = X.shape
    covariance = X.T @ X / n
    sizes = np.bincount(codes)
    row_order = np.lexsort((codes, sizes[codes]))
    sorted_sizes = sizes[codes[row_order]]
    dependent = np.zeros((K, K))
    for size in np.unique(sorted_sizes):
        rows = X[row_order[sorted_sizes == size]]
        # Σ (scatter − size × covariance)² over the groups of this size.
        squared_deviations = _sum_squared_scatters(rows.reshape(-1, size, K))
        squared_deviations += size * covariance * (len(rows) * covariance - 2 * (rows.T @ rows))
        # The divisor restores the part of a group's variance that its share of `covariance` removes.
        dependent += squared_deviations / (1 - size / n)
    squares = X**2
    independent = (squares.T @ squares - n * covariance**2) * n / (n - 1)
    # Centering the columns removes one more degree of freedom from the part that the groups add.
    centering_factor = (len(sizes) / (len(sizes) - 1)) ** _CENTERING_EXPONENT
    return ProductVariances(
        dependent=independent + centering_factor * (dependent - independent),
        independent=independent,
        contrast_squares=_compute_group_contrast_squares(X, codes),
    )


def compute_product_variances(
    X: Float[np.ndarray, "n K"], codes: Int[np.ndarray, " n"] | None
) -> ProductVariances:
    """Estimate the variances of the products of centered columns. `codes` must have at least two groups."""
    centered = X - X.mean(0)
    if codes is None:
        return _compute_serial_variances(centered)
    return _compute_grouped_variances(centered, codes)


def compute_contrast_squares(
    X: Float[np.ndarray, "n K"], codes: Int[np.ndarray, " n"] | None
) -> Float[np.ndarray, "contrast K"]:
    """Return only `ProductVariances.contrast_squares`, which needs no K × K matrix."""
    centered = X - X.mean(0)
    if codes is None:
        return _compute_cosine_contrasts(centered) ** 2
    return _compute_group_contrast_squares(centered, codes)


def compute_mean_design_effect(X: Float[np.ndarray, "n K"], codes: Int[np.ndarray, " n"]) -> float:
    """Return the design effect of the column means of grouped rows, pooled over the columns."""
    n = len(X)
    centered = X - X.mean(0)
    sizes = np.bincount(codes)
    dependent = (_sum_groups(centered, codes) ** 2).sum(1) @ (1 / (1 - sizes / n))
    independent = np.vdot(centered, centered) * n / (n - 1)
    return max(float(dependent / max(independent, _MIN_VARIANCE)), 1.0)
