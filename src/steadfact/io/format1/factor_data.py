"""Format-1 converters for the factor analysis model, its problems and their data."""

from steadfact.io.format1.registry import SavedObject, register_converter
from steadfact.results.state import State


@register_converter("FactorAnalysis")
def convert_model(fields: State) -> SavedObject:
    names = ("prior", "rotation", "noise", "starts", "min_uniqueness", "tol", "max_iter")
    return SavedObject("factor_analysis", {name: fields[name] for name in names})


@register_converter("FactorProblem")
def convert_problem(fields: State) -> SavedObject:
    state = {
        "model": fields["model"],
        "data": fields["data"],
        "variables": fields["variables"],
        "row_labels": fields["row_labels"],
        "pipeline": fields["recipe"],
        "is_in_study": fields["in_study"],
    }
    return SavedObject("factor_problem", state)


@register_converter("TableSubsets")
def convert_subset_problem(fields: State) -> SavedObject:
    state = {"full_problem": fields["whole"], "axis": fields["axis"], "steps": fields["steps"]}
    return SavedObject("factor_subset_problem", state)


@register_converter("Subset")
def convert_row_subset(fields: State) -> SavedObject:
    state = {"data": fields["Y"], "row_indices": fields["keep"], "has_missing": fields["has_missing"]}
    return SavedObject("row_subset", state)


@register_converter("Moments")
def convert_sufficient_statistics(fields: State) -> SavedObject:
    state = {
        "row_count": fields["n"],
        "mean": fields["mean"],
        "scale": fields["scale"],
        "correlation_root": fields["rows"],
        "log_determinant": fields["log_det"],
        "observed_fraction": fields["share"],
        "incomplete_rows": fields["incomplete"],
        "has_mean": fields["has_mean"],
        "empty_rows": fields["empty_rows"],
    }
    return SavedObject("sufficient_statistics", state)


@register_converter("Rows")
def convert_weighted_rows(fields: State) -> SavedObject:
    return SavedObject("weighted_rows", {"values": fields["values"], "weights": fields["weights"]})
