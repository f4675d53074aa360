"""The standardized rows in the layout of the E step. EM and NumPyro models both use this form."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.factor.em.e_step import Expectation, compute_complete_expectation
from steadfact.factor.em.e_step_missing import choose_block_size, compute_missing_expectation
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.missing_patterns import WeightedRows
from steadfact.factor.parameters import StandardizedParameters
from steadfact.numerics.chunking import ceil_divide, halve_to_fit, iterate_chunks, round_up_size
from steadfact.numerics.threading import allocate_aligned_zeros
from steadfact.numerics.typing import AnyArray


class LikelihoodData(NamedTuple):
    """The data of one subset, on the correlation scale."""

    # Complete data: rows such that YᵀY / N is the correlation matrix.
    # Data with missing cells: blocks of weighted rows, with NaN for missing cells and for padding.
    Y: Float[AnyArray, "N D"] | Float[AnyArray, "blocks D n"]
    weights: Float[AnyArray, "blocks n"] | None  # None for complete data; the squares sum to 1
    observed_fraction: Float[AnyArray, " D"]  # the fraction of the rows that observe each variable
    variance: Float[AnyArray, " D"]  # 1, or 0 for a constant column


def compute_expectation(data: LikelihoodData, parameters: StandardizedParameters) -> Expectation:
    """Run the E step for complete rows, or the one for rows with missing cells."""
    if data.weights is None:
        return compute_complete_expectation(data.Y, data.variance, parameters)
    return compute_missing_expectation(data.Y, data.weights, data.observed_fraction, parameters)


def _pad_complete_rows(rows: NDArray, padded_row_count: int) -> NDArray:
    """Append rows of zeros, and rescale so that YᵀY / len(Y) is unchanged."""
    if len(rows) == padded_row_count:
        return rows
    Y = allocate_aligned_zeros((padded_row_count, rows.shape[1]))
    np.multiply(rows, np.sqrt(padded_row_count / len(rows)), out=Y[: len(rows)])
    return Y


def _split_into_blocks(rows: NDArray, block_size: int, block_count: int, fill_value: float) -> NDArray:
    """Reshape (n, ...) to (block_count, ..., block_size), padding with `fill_value`."""
    blocks = allocate_aligned_zeros((block_count, *rows.shape[1:], block_size))
    blocks[len(rows) // block_size :] = fill_value
    for block, chunk in zip(blocks, iterate_chunks(len(rows), block_size), strict=False):
        block[..., : chunk.stop - chunk.start] = rows[chunk].T
    return blocks


def _split_weighted_rows(rows: WeightedRows, n: int, row_capacity: int) -> tuple[NDArray, NDArray]:
    """Return the values and weights, divided by √n, in blocks that hold at least `row_capacity` rows."""
    block_size = choose_block_size(row_capacity, rows.values.shape[1])
    block_count = round_up_size(ceil_divide(row_capacity, block_size))
    Y = _split_into_blocks(rows.values, block_size, block_count, np.nan)
    Y /= np.sqrt(n)
    weights = _split_into_blocks(rows.weights, block_size, block_count, 0.0) / np.sqrt(n)
    return Y, weights


def _choose_row_capacity(problems: Mapping[int, StandardizedProblem]) -> int:
    """Return a row count that holds the weighted rows of every problem, and that similar data share."""
    max_n = 0
    max_row_count = 0
    for problem in problems.values():
        if problem.moments.incomplete is not None:
            max_n = max(max_n, problem.moments.n)
            max_row_count = max(max_row_count, len(problem.moments.incomplete.values))
    return halve_to_fit(max_n, max_row_count) if max_row_count else 0


def build_likelihood_data(
    problems: Mapping[int, StandardizedProblem], padded_row_count: int
) -> dict[int, LikelihoodData]:
    """Return the data of each problem, in shapes that let all subsets share a compilation.

    Complete rows are padded to `padded_row_count`. Problems on the same subset get the same arrays.
    """
    row_capacity = _choose_row_capacity(problems)
    data_by_subset: dict[int, LikelihoodData] = {}
    for problem in problems.values():
        statistics = problem.moments
        if id(statistics.rows) in data_by_subset:
            continue
        if statistics.incomplete is None:
            Y = _pad_complete_rows(statistics.rows, padded_row_count)
            weights = None
        else:
            Y, weights = _split_weighted_rows(statistics.incomplete, statistics.n, row_capacity)
        data_by_subset[id(statistics.rows)] = LikelihoodData(
            Y=Y, weights=weights, observed_fraction=statistics.observed_fraction, variance=problem.variance
        )
    return {key: data_by_subset[id(problem.moments.rows)] for key, problem in problems.items()}
