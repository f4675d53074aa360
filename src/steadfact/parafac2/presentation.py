"""A PARAFAC2 fit as text, tables, JSON values and labeled arrays."""

from dataclasses import replace

import numpy as np
import pandas as pd

from steadfact.constraints import NonNegative
from steadfact.parafac2.constraint_set import has_penalty
from steadfact.parafac2.solution import Parafac2Solution
from steadfact.protocol import Status
from steadfact.results.anonymization import remove_row_labels
from steadfact.results.formatting import JsonObject, format_count, name_index_levels, to_json_labels
from steadfact.results.state import Variable


def _describe_constraints(fit: Parafac2Solution) -> str:
    clauses = []
    if fit.non_negative:
        clauses.append(f"non-negative {', '.join(fit.non_negative)}")
    for constraint_set in fit.constraint_sets:
        names = [repr(item) for item in constraint_set.constraints if not isinstance(item, NonNegative)]
        if names:
            clauses.append(f"{', '.join(names)} on {constraint_set.mode}")
    return "; ".join(clauses) or "unconstrained"


def format_headline(fit: Parafac2Solution) -> list[str]:
    """Return the lines that are printed above the table of C."""
    size = f"rank {fit.rank}, of {len(fit.A)} slices with {len(fit.C)} columns"
    lines = [
        f"PARAFAC2 ({_describe_constraints(fit)}), {size}",
        f"Relative error {fit.relative_error:.5g}; {fit.status.explanation}",
        repr(fit.diagnostics),
        "Weights: " + ", ".join(f"{weight:.4g}" for weight in fit.weights),
        *fit.preprocess.format_lines(),
    ]
    if fit.degenerate and fit.status != Status.DEGENERATE:
        lines.append(f"It {Status.DEGENERATE.explanation}.")
    zero_count = int((fit.weights == 0).sum())
    if zero_count:
        lines.append(
            f"{zero_count} component(s) are zero: try a lower rank, weaker penalties, or more starts."
        )
    unobserved_count = int((~fit.is_row_observed).sum())
    if unobserved_count:
        lines.append(
            f"{unobserved_count} row(s) were never observed. Their values, and in part their slices' rows of "
            "A, rest on the constraints and on the rows beside them."
        )
    return lines


def describe_estimation(fit: Parafac2Solution) -> str:
    """Return the sentences on the model and its estimation for the methods paragraph."""
    model = f"PARAFAC2 model with {format_count(fit.rank, 'component')}"
    slices = format_count(len(fit.A), "slice")
    if len(fit.A) < fit.total_slice_count:
        slices += f" (a subset of {fit.total_slice_count})"
    data = f"{slices} of {len(fit.C)} variables"
    explained = f"It explains {fit.diagnostics.explained_variance:.1%} of the observed sum of squares."
    if fit.model is None:
        return f"An existing {model} was applied to {data}. {explained}"

    method = "penalised least squares" if has_penalty(fit.constraint_sets) else "least squares"
    if fit.model.solver == "matcouply":
        method += " with MatCoupLy's solver"
    if fit.seed is None:
        starts = "from given factors"
    else:
        starts = f"keeping the best of {format_count(len(fit.diagnostics.starts), 'start')}"
    return (
        f"A {model} ({_describe_constraints(fit)}) was fitted to {data} by {method}, {starts}. "
        f"The fit {fit.status.explanation}. {explained}"
    )


@remove_row_labels.register(Parafac2Solution)
def _remove_slice_and_row_labels(fit: Parafac2Solution) -> Parafac2Solution:  # type: ignore[misc]
    labels = fit.labels._replace(slices=None, rows=(None,) * len(fit.labels.rows))
    diagnostics = replace(fit.diagnostics, _slice_labels=None)
    return replace(fit, labels=labels, diagnostics=diagnostics)


def create_export_tables(fit: Parafac2Solution) -> dict[str, pd.DataFrame]:
    """Return the tables that `write_tables` writes, with a name for every index level."""
    A, B, C = fit.frames()
    slice_level_names = ["slice"] * A.index.nlevels
    return {
        "A": name_index_levels(A, "slice"),
        "B": name_index_levels(B, *slice_level_names, "row"),
        "C": name_index_levels(C, "variable"),
        "weights": fit.component_table(),
        "fit_by_slice": name_index_levels(fit.diagnostics.slices.set_axis(A.index), "slice"),
        "fit_by_variable": name_index_levels(fit.diagnostics.variables, "variable"),
    }


def create_main_arrays(fit: Parafac2Solution) -> dict[str, Variable]:
    """Return the normalized factors and their labels, for the root of a saved file."""
    arrays = {
        "weights": Variable(("component",), fit.weights),
        "A": Variable(("slice", "component"), fit.A),
        "B": Variable(("row", "component"), np.vstack(fit.B)),
        "C": Variable(("feature", "component"), fit.C),
        "rows_in_slice": Variable(("slice",), fit.stacked_factors.row_counts.copy()),
    }
    if fit.variables is not None:
        arrays["feature"] = Variable(("feature",), fit.variables.to_numpy(object))
    if fit.labels.slices is not None:
        arrays["slice"] = Variable(("slice",), fit.labels.slices.to_numpy(object))
    return arrays


def to_json_object(fit: Parafac2Solution) -> JsonObject:
    """Return the fit as values that `json.dumps` accepts."""
    return {
        "model": "parafac2",
        "rank": fit.rank,
        "relative_error": fit.relative_error,
        "objective": fit.objective,
        "converged": fit.converged,
        "degenerate": fit.degenerate,
        "iterations": fit.iterations,
        "non_negative": fit.non_negative,
        "variables": to_json_labels(fit.variables),
        "slices": to_json_labels(fit.labels.slices),
        "weights": fit.weights.tolist(),
        "A": fit.A.tolist(),
        "B": [matrix.tolist() for matrix in fit.B],
        "C": fit.C.tolist(),
        "diagnostics": fit.diagnostics.to_dict(),
    }
