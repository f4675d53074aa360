"""The parts "limits" and "growth" of everything.py: lower bounds on time, and scaling with the input."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from factor_analysis import TableSize, simulate_table
from features import TABLE_MISSING_FRACTION, TABLE_SIZES, make_table, make_tensor
from markdown_tables import print_header, print_row
from measure import (
    ResourceUsage,
    read_peak_megabytes,
    read_resident_megabytes,
    run_in_subprocess,
    time_adaptively,
)
from parafac2_fits import simulate_slices

import steadfact as sf

GROWTH_FACTOR = 10
SHAPE_COUNT = 200
SHAPES_PER_MEASUREMENT = 50


class LowerBound(NamedTuple):
    """The time of a fit, and of the matrix products that no implementation of it can avoid."""

    input_label: str
    fit_seconds: float
    product_description: str
    product_seconds: float


def time_matrix_products(*operand_pairs):
    """Return the seconds that NumPy takes for these products, on all cores."""
    _, seconds = time_adaptively(lambda: [left @ right for left, right in operand_pairs])
    return seconds


def time_compiled_fit(model, data, rank):
    warnings.simplefilter("ignore")
    model.fit(data, rank)
    return time_adaptively(partial(model.fit, data, rank))


def measure_factor_analysis_bound(seed):
    Y, rank, label = make_table(TABLE_SIZES["large"], seed)
    _, seconds = time_compiled_fit(sf.FactorAnalysis(), Y, rank)
    return LowerBound(
        input_label=label,
        fit_seconds=seconds,
        product_description="YᵀY",
        product_seconds=time_matrix_products((Y.T, Y)),
    )


def measure_missing_cells_bound(seed):
    Y, rank, label = make_table(TABLE_SIZES["large"], seed)
    incomplete_Y = make_table(TABLE_SIZES["large"], seed, TABLE_MISSING_FRACTION).data
    fit, seconds = time_compiled_fit(sf.FactorAnalysis(), incomplete_Y, rank)
    gram_seconds = time_matrix_products((Y.T, Y))
    # The E step sums a symmetric matrix and a vector over each row's observed cells.
    entry_count = rank * (rank + 3) // 2
    rng = np.random.default_rng(seed)
    e_step_operands = (Y, rng.random((Y.shape[1], entry_count)))
    m_step_operands = (rng.random((entry_count + rank, len(Y))), Y)
    iteration_seconds = time_matrix_products(e_step_operands, m_step_operands)
    return LowerBound(
        input_label=label,
        fit_seconds=seconds,
        product_description="YᵀY, and each iteration's sums over observed cells",
        product_seconds=gram_seconds + iteration_seconds * fit.iterations,
    )


def measure_parafac2_bound(seed):
    X, rank, label = make_tensor("large", seed)
    fit, seconds = time_compiled_fit(sf.Parafac2(non_negative=True), X, rank)
    stacked_X = X.reshape(-1, X.shape[2])
    rng = np.random.default_rng(seed)
    C = rng.random((X.shape[2], rank))
    B_transposed = rng.random((rank, len(stacked_X)))
    iteration_seconds = time_matrix_products((stacked_X, C), (B_transposed, stacked_X))
    return LowerBound(
        input_label=label,
        fit_seconds=seconds,
        product_description="XC and XᵀB for each iteration",
        product_seconds=iteration_seconds * int(fit.diagnostics.starts["iterations"].sum()),
    )


LOWER_BOUNDS = {
    "factor analysis": measure_factor_analysis_bound,
    "the same, 5% missing": measure_missing_cells_bound,
    "PARAFAC2, non-negative": measure_parafac2_bound,
}


def benchmark_lower_bounds(seed, name_filter):
    """Print every row, whatever `name_filter` is."""
    print_header("fit", "input", "compiled, s", "unavoidable products", "their seconds", "ratio")
    for name, measure_bound in LOWER_BOUNDS.items():
        bound = run_in_subprocess(measure_bound, seed)
        print_row(name, *bound, bound.fit_seconds / bound.product_seconds)


def scale_row_count(factor, seed, missing_fraction=0.0):
    size = TableSize(row_count=20_000 * factor, variable_count=100, rank=6)
    return sf.FactorAnalysis(), simulate_table(size, "graded", seed, missing_fraction), size.rank


def scale_factor_analysis_starts(factor, seed):
    size = TableSize(row_count=1500, variable_count=60, rank=6)
    return sf.FactorAnalysis(starts=8 * factor), simulate_table(size, "graded", seed), size.rank + 1


def scale_slice_count(factor, seed):
    rank = 3
    return sf.Parafac2(non_negative=True), simulate_slices((200 * factor, 30, 25), rank, seed), rank


def scale_parafac2_starts(factor, seed):
    rank = 3
    return sf.Parafac2(non_negative=True, starts=5 * factor), simulate_slices((100, 30, 25), rank, seed), rank


#: Each function takes a scale factor and a seed, and returns the model, the data and the rank.
SCALED_PROBLEMS = {
    "rows: 20,000 × 100": scale_row_count,
    "the same, 5% missing": partial(scale_row_count, missing_fraction=TABLE_MISSING_FRACTION),
    "starts: 8, factor analysis": scale_factor_analysis_starts,
    "slices: 200 × 30 × 25": scale_slice_count,
    "starts: 5, PARAFAC2": scale_parafac2_starts,
}


def measure_scaled_problem(name, factor, seed):
    warnings.simplefilter("ignore")
    model, data, rank = SCALED_PROBLEMS[name](factor, seed)
    model.fit(data, rank)
    peak_megabytes = read_peak_megabytes()
    _, seconds = time_adaptively(partial(model.fit, data, rank))
    return ResourceUsage(seconds=seconds, peak_megabytes=peak_megabytes)


def measure_memory_over_shapes(seed):
    """Return the resident MB at intervals. Each fit has a new number of variables, and so compiles."""
    warnings.simplefilter("ignore")
    megabytes = []
    for index in range(SHAPE_COUNT):
        size = TableSize(row_count=500, variable_count=8 + index, rank=2)
        sf.FactorAnalysis(starts=1).fit(simulate_table(size, "simple", seed), size.rank)
        if (index + 1) % SHAPES_PER_MEASUREMENT == 0:
            megabytes.append(read_resident_megabytes())
    return megabytes


def benchmark_growth(seed, name_filter):
    print_header("ten times the", "seconds", "then", "ratio", "peak MB", "then", "ratio")
    for name in SCALED_PROBLEMS:
        if name_filter not in name:
            continue
        base = run_in_subprocess(measure_scaled_problem, name, 1, seed)
        scaled = run_in_subprocess(measure_scaled_problem, name, GROWTH_FACTOR, seed)
        time_cells = [base.seconds, scaled.seconds, scaled.seconds / base.seconds]
        memory_cells = [
            base.peak_megabytes,
            scaled.peak_megabytes,
            scaled.peak_megabytes / base.peak_megabytes,
        ]
        print_row(name, *time_cells, *memory_cells)
    if name_filter in "shapes":
        megabytes = run_in_subprocess(measure_memory_over_shapes, seed)
        print("\nMB after 50, 100, 150 and 200 fits of different shapes:", *map(round, megabytes))
