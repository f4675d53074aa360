"""Format-1 converters for PARAFAC2 models and results.

`Labels` needs no converter: its attributes `slices`, `rows` and `variables` are the keys of its saved state.
"""

import numpy as np
from numpy.typing import NDArray

from steadfact.io.format1.registry import SavedObject, register_converter
from steadfact.results.state import State

# By the integer code in a table of starts.
_STATUS_NAMES = (
    "converged",
    "out_of_iterations",
    "infeasible",
    "zero",
    "non_finite",
    "unbounded",
    "degenerate",
    "imported",
)


def _convert_starts(table: NDArray) -> list[State]:
    return [
        {
            "objective": objective,
            "status": _STATUS_NAMES[int(status_code)],
            "iterations": int(iterations),
            "zero_components": int(zero_component_count),
            "at_best": bool(is_at_best),
        }
        for objective, status_code, iterations, zero_component_count, is_at_best in table.tolist()
    ]


def _index_by_mode(constraint_sets: tuple[SavedObject, ...]) -> State:
    return dict(zip("ABC", constraint_sets, strict=True))


@register_converter("Parafac2")
def convert_model(fields: State) -> SavedObject:
    names = ("non_negative", "constraints", "solver", "starts", "tol", "max_iter")
    return SavedObject("parafac2", {name: fields[name] for name in names})


@register_converter("Plan")
def convert_constraint_set(fields: State) -> SavedObject:
    state = {
        "mode": fields["name"],
        "constraints": fields["given"],
        "shrinkage": fields["shrinkage"],
        "inherited_exemptions": fields["released"],
    }
    return SavedObject("parafac2_constraint_set", state)


@register_converter("Factors")
def convert_factors(fields: State) -> SavedObject:
    state = {"A": fields["A"], "B": fields["B"], "C": fields["C"], "row_counts": fields["lengths"]}
    return SavedObject("parafac2_factors", state)


@register_converter("Diagnostics")
def convert_diagnostics(fields: State) -> SavedObject:
    state = {
        "explained_variance": fields["explained_variance"],
        "component_variance": fields["component_variance"],
        "core_consistency": fields["core_consistency"],
        "degeneracy": fields["degeneracy"],
        "residual_inner_products": fields["_pull"],
        "feasibility_gaps": fields["feasibility_gaps"],
        "slice_statistics": fields["_by_slice"],
        "variable_statistics": fields["_by_variable"],
        "slice_labels": fields["_labels"]["slices"],
        "variable_labels": fields["_labels"]["variables"],
        "objective_history": fields["_history"],
        "starts": _convert_starts(fields["_starts"]),
    }
    return SavedObject("parafac2_diagnostics", state)


@register_converter("Parafac2Fit")
def convert_fit(fields: State) -> SavedObject:
    state = {
        "weights": fields["weights"],
        "relative_error": fields["relative_error"],
        "objective": fields["objective"],
        "diagnostics": fields["diagnostics"],
        "slice_index": fields["slice_index"],
        "total_slice_count": fields["_n_slices"],
        "labels": fields["labels"],
        "pipeline": fields["preprocess"],
        "status": fields["status"].lower(),
        "iterations": fields["iterations"],
        "unnormalized_factors": fields["_factors"],
        "is_row_observed": fields["_observed"],
        "constraint_sets": _index_by_mode(fields["_plans"]),
        "model": fields["model"],
        "seed": fields["seed"],
    }
    return SavedObject("parafac2_fit", state)


@register_converter("Parafac2Problem")
def convert_problem(fields: State) -> SavedObject:
    # Only studies saved their problem, and they have no `init`.
    state = {
        "model": fields["model"],
        "stacked_slices": np.concatenate(fields["slices"]),
        "row_counts": np.array([len(matrix) for matrix in fields["slices"]]),
        "labels": fields["labels"],
        "constraint_sets": _index_by_mode(fields["plans"]),
        "pipeline": fields["recipe"],
    }
    return SavedObject("parafac2_problem", state)


@register_converter("SliceSubsets")
def convert_subset_problem(fields: State) -> SavedObject:
    state = {"full_problem": fields["whole"], "axis": fields["axis"], "steps": fields["steps"]}
    return SavedObject("parafac2_subset_problem", state)
