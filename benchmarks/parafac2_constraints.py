"""Compare each PARAFAC2 constraint with MatCoupLy's: objective and time, for the best of five starts.

    python benchmarks/parafac2_constraints.py [--data-seed S] [NAME ...]

Objectives are recomputed here from the factors, with none of the package's code. The tests use these
functions as independent references.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
from measure import describe_machine, time_call

import steadfact as sf
from steadfact import constraints as c
from steadfact.constraints.base import CrossSlicePenalty
from steadfact.data.simulate import shifting_peaks

SLICE_COUNT = 12
ROW_COUNT = 30
VARIABLE_COUNT = 20
RANK = 3
PEER_TOLERANCE = 1e-8
PEER_MAX_ITERATIONS = 1000

# The graph Laplacian of variables that are connected in a cycle.
NEXT_VARIABLE = np.roll(np.eye(VARIABLE_COUNT), 1, axis=0)
RING_LAPLACIAN = 2 * np.eye(VARIABLE_COUNT) - NEXT_VARIABLE - NEXT_VARIABLE.T
# From one slice to the next, a quarter of each row's value moves to the next row.
DRIFT_TRANSITION = 0.75 * np.eye(ROW_COUNT) + 0.25 * np.eye(ROW_COUNT, k=-1)
BALL = c.L2Ball(1)
RIDGE = c.Ridge(1e-3)
POSITIVE = c.NonNegative()
CONSTRAINT_SETS = {
    "non-negative": {"ABC": POSITIVE},
    "box": {"A": c.Box(0, 0.15), "B": c.Box(0, 0.4), "C": c.Box(0.02, 0.4)},
    "L1 on B": {"B": c.L1(0.003), "AC": [POSITIVE, BALL]},
    "L1 on C": {"C": c.L1(0.005), "A": [POSITIVE, BALL], "B": BALL},
    "ridge": {"ABC": RIDGE, "A": POSITIVE},
    "L2 ball": {"ABC": [POSITIVE, c.L2Ball(0.75)]},
    "simplex on B": {"B": c.Simplex(), "AC": POSITIVE},
    "simplex on A, C": {"AC": c.Simplex()},
    "smooth B": {"B": c.Smoothness(0.01), "AC": [POSITIVE, RIDGE]},
    "smooth, non-negative B": {"B": [c.Smoothness(0.1), POSITIVE], "AC": [POSITIVE, BALL]},
    "Laplacian on C": {"C": c.Smoothness(0.01, RING_LAPLACIAN), "A": [POSITIVE, BALL], "B": BALL},
    "total variation on B": {"B": c.TotalVariation(0.005), "AC": [POSITIVE, BALL]},
    "total variation on A": {"A": [c.TotalVariation(0.01), POSITIVE], "BC": [POSITIVE, BALL]},
    "unimodal B": {"B": c.Unimodal(), "ABC": POSITIVE},
    "unimodal C": {"C": c.Unimodal(), "AC": POSITIVE},
    "slice smoothness": {"B": c.SliceSmoothness(0.05), "AC": RIDGE, "A": POSITIVE},
    "linear dynamics": {"B": c.LinearDynamics(0.05, DRIFT_TRANSITION), "AC": RIDGE, "A": POSITIVE},
    "several on B": {"B": [c.Unimodal(), c.Smoothness(0.02), c.L1(0.001), POSITIVE], "AC": [POSITIVE, BALL]},
}


def compute_unit_penalty(constraint, M):
    """Return the penalty of one matrix at strength 1, or 0 for a hard constraint."""
    match constraint:
        case c.L1():
            return abs(M).sum()
        case c.Ridge():
            return (M**2).sum() / 2
        case c.TotalVariation():
            return abs(np.diff(M, axis=0)).sum()
        case c.Smoothness(laplacian=None):
            return (np.diff(M, axis=0) ** 2).sum()
        case c.Smoothness():
            return np.trace(M.T @ constraint.laplacian @ M)
    return 0


def compute_penalty(constraint, matrices):
    """Return the constraint's term in the objective. `matrices` is [A], the Bᵢ, or [C]."""
    if isinstance(constraint, CrossSlicePenalty):
        transition = getattr(constraint, "transition", np.eye(len(matrices[0])))
        differences = np.stack(matrices[1:]) - transition @ np.stack(matrices[:-1])
        return constraint.strength * (differences**2).sum()
    unit_penalty = sum(compute_unit_penalty(constraint, M) for M in matrices)
    # A hard constraint has no strength.
    return constraint.strength * unit_penalty if unit_penalty else 0


def compute_violation(constraint, M):
    """Return the largest violation of a hard constraint, which is 0 or negative if `M` is feasible."""
    match constraint:
        case c.Box():
            return max(constraint.lower - M.min(), M.max() - constraint.upper)
        case c.L2Ball():
            return np.linalg.norm(M, axis=0).max() - constraint.radius
        case c.Simplex():
            return max(-M.min(), abs(M.sum(0) - 1).max())
        case c.Unimodal():
            # An entry violates unimodality if there are larger entries both before and after it.
            prefix_max = np.maximum.accumulate(M)
            suffix_max = np.maximum.accumulate(M[::-1])[::-1]
            return (np.minimum(prefix_max, suffix_max) - M).max()
    return 0


def evaluate_factors(model, fit, X):
    """Return the objective, and the largest violation of a hard constraint or of constant BᵢᵀBᵢ."""
    A, B, C = fit.unnormalized
    objective = sum(np.nansum((Xi - Bi * a @ C.T) ** 2) for Xi, Bi, a in zip(X, B, A, strict=True)) / 2
    cross_products = np.array([Bi.T @ Bi for Bi in B])
    mean_cross_product = cross_products.mean(0)
    violation = abs(cross_products - mean_cross_product).max() / mean_cross_product.max()
    for mode, matrices in {"A": [A], "B": B, "C": [C]}.items():
        for constraint in model.constraints.get(mode, ()):
            objective += compute_penalty(constraint, matrices)
            violation = max(violation, *(compute_violation(constraint, M) for M in matrices))
    return objective, violation


def compare_fit(name, X):
    """Return the table's row for one of `CONSTRAINT_SETS`."""
    model = sf.Parafac2(constraints=CONSTRAINT_SETS[name])
    _, first_seconds = time_call(model.fit, X, RANK)
    fit, compiled_seconds = time_call(model.fit, X, RANK)
    peer_model = replace(model, solver="matcouply", tol=PEER_TOLERANCE, max_iter=PEER_MAX_ITERATIONS)
    peer_fit, peer_seconds = time_call(peer_model.fit, X, RANK)
    objective, violation = evaluate_factors(model, fit, X)
    peer_objective, _ = evaluate_factors(model, peer_fit, X)
    row = (
        f"| {name} | {objective / peer_objective:.5f} | {violation:.0e} | {first_seconds:.1f} "
        f"| {compiled_seconds:.2f} | {peer_seconds:.1f} | {peer_seconds / compiled_seconds:.0f}× |"
    )
    return row if fit.converged else f"{row} not converged"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data-seed", type=int, default=0)
    arguments = parser.parse_args()
    X, _ = shifting_peaks((SLICE_COUNT, ROW_COUNT, VARIABLE_COUNT), RANK, seed=arguments.data_seed)
    warnings.simplefilter("ignore", sf.FitWarning)
    print(describe_machine("jax", "numpy", "matcouply"))
    print("| constraint | objective ratio | breach | first call, s | compiled, s | MatCoupLy, s | speed-up |")
    for name in arguments.names or CONSTRAINT_SETS:
        print(compare_fit(name, X), flush=True)


if __name__ == "__main__":
    main()
