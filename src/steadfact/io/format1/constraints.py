"""Converters for the constraints of format 1."""

from functools import partial

from steadfact.io.format1.registry import SavedObject, register_converter
from steadfact.results.state import State

# By class name: the saved type, and the attributes that it stores under the same names.
_CONSTRAINT_TYPES = {
    "Box": ("box", ("lower", "upper")),
    "L1": ("l1", ("strength",)),
    "L2Ball": ("l2_ball", ("radius",)),
    "LinearDynamics": ("linear_dynamics", ("strength", "transition")),
    "NonNegative": ("non_negative", ()),
    "Ridge": ("ridge", ("strength",)),
    "Simplex": ("simplex", ()),
    "SliceSmoothness": ("slice_smoothness", ("strength",)),
    "Smoothness": ("smoothness", ("strength", "laplacian")),
    "TotalVariation": ("total_variation", ("strength",)),
    "Unimodal": ("unimodal", ()),
}


def _convert_constraint(saved_name: str, attribute_names: tuple[str, ...], fields: State) -> SavedObject:
    return SavedObject(saved_name, {name: fields[name] for name in attribute_names})


for _class_name, _saved_type in _CONSTRAINT_TYPES.items():
    register_converter(_class_name)(partial(_convert_constraint, *_saved_type))


@register_converter("Fixed")
def convert_fixed(fields: State) -> SavedObject:
    # Format 1 stored `labels` only for labelled values.
    state = {"values": fields["values"], "slice_lengths": fields["lengths"], "labels": fields.get("labels")}
    return SavedObject("fixed", state)
