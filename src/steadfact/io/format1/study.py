"""Format-1 converters for studies and preprocessing.

Tally, Judge, Pair, Job, Run, Criterion and Factor have no converter, so they arrive as dicts.
"""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from steadfact.io.format1.registry import SavedObject, register_converter
from steadfact.io.format1.selection import restore_selection
from steadfact.results.state import State


@register_converter("Affine")
def convert_affine(fields: State) -> SavedObject:
    return SavedObject("affine_transform", {"offset": fields["origin"], "scale": fields["unit"]})


@register_converter("Center")
def convert_center(fields: State) -> SavedObject:
    return SavedObject("center_step", {})


@register_converter("Scale")
def convert_scale(fields: State) -> SavedObject:
    return SavedObject("scale_step", {})


@register_converter("UnitNorm")
def convert_unit_norm(fields: State) -> SavedObject:
    return SavedObject("unit_norm_step", {})


@register_converter("CLR")
def convert_clr(fields: State) -> SavedObject:
    return SavedObject("clr_step", {"pseudocount": fields["pseudocount"]})


@register_converter("Recipe")
def convert_pipeline(fields: State) -> SavedObject:
    state = {
        "steps": fields["steps"],
        "transforms": fields["_learnt"],
        "variables": fields["_variables"],
        "is_sliced": fields["_sliced"],
    }
    return SavedObject("fitted_pipeline", state)


def _pack_index_arrays(index_arrays: list[NDArray]) -> State:
    return {"indices": np.concatenate(index_arrays), "lengths": [len(indices) for indices in index_arrays]}


@register_converter("Design")
def convert_design(fields: State) -> SavedObject:
    state = {
        "unit_count": fields["n"],
        "unit_name": fields["units"],
        "fold_count": fields["folds"],
        "repeat_count": fields["repeats"],
        "subsets": _pack_index_arrays(fields["subsets"]),
        "details": fields["details"],
        "redundancy": fields["redundancy"],
        "test_sets": None if fields["tests"] is None else _pack_index_arrays(fields["tests"]),
    }
    return SavedObject("study_design", state)


def _convert_params(runs: list[State]) -> list[State]:
    """Return a group of the kind "object", which may hold arrays too, for each parameter name."""
    values_by_name: dict[str, dict[int, object]] = defaultdict(dict)
    for job_index, run in enumerate(runs):
        for name, value in run["params"].items():
            values_by_name[name][job_index] = value
    return [
        {"name": name, "kind": "object", "job_indices": list(values), "values": list(values.values())}
        for name, values in values_by_name.items()
    ]


def _convert_runs(collector: State) -> SavedObject:
    job_indices = range(len(collector["jobs"]))
    runs = [collector["runs"][job_index] for job_index in job_indices]
    state = {
        "design": collector["design"],
        "ranks": collector["ranks"],
        "seeds": [job["seed"] for job in collector["jobs"]],
        "statuses": [run["status"].lower() for run in runs],
        "losses": [run["loss"] for run in runs],
        "iterations": [run["iterations"] for run in runs],
        "is_evicted": [job_index in collector["_let_go"] for job_index in job_indices],
        "params": _convert_params(runs),
    }
    return SavedObject("run_store", state)


def _convert_component_scores(
    pairs_by_rank_and_repeat: dict[tuple[int, int], list[State]],
) -> dict[int, NDArray]:
    rows_by_rank = defaultdict(list)
    for rank, repeat in sorted(pairs_by_rank_and_repeat):
        for pair in pairs_by_rank_and_repeat[rank, repeat]:
            scores = pair["by_component"]
            rows_by_rank[rank].append(np.full(rank, np.nan) if scores is None else scores)
    return {rank: np.array(rows) for rank, rows in rows_by_rank.items()}


@register_converter("Study")
def convert_study(fields: State) -> SavedObject:
    collector = fields["_tally"]
    state = {name: fields[name] for name in ("model", "seed", "rule", "rank", "notes", "scores", "runs")}
    state["component_scores"] = _convert_component_scores(collector["_pairs"])
    state["problem"] = collector["problem"]
    state["run_store"] = _convert_runs(collector)
    selection_inputs = {name: fields[name] for name in ("scores", "runs", "rule")}
    selection_inputs |= {"design": collector["design"], "alternative_ranks": fields.get("close", ())}
    state["selection"] = SavedObject("rank_selection", selection_inputs, factory=restore_selection)
    # Each of these cached values is missing if computing it raised ValueError.
    for old_name, name in ("fit", "fit"), ("_criteria", "criteria"):
        if old_name in fields:
            state[name] = fields[old_name]
    return SavedObject("study", state)
