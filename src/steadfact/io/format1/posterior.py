"""The format-1 converter for posteriors."""

from steadfact.io.format1.registry import SavedObject, register_converter
from steadfact.results.state import State

# From the member names of the enum `Motion`.
_SITE_TRANSFORMS = {
    "STILL": "invariant",
    "LOADINGS": "loadings",
    "SIZES": "sizes",
    "SQUARE": "covariance",
    "SCORES": "scores",
    "UNKNOWN": "unknown",
}


@register_converter("Posterior")
def convert_posterior(fields: State) -> SavedObject:
    """Extract the data from a format-1 posterior, which also held the sampler's inputs."""
    inputs = fields["_question"]
    problem = inputs["problem"].state
    draws = fields["_draws"]
    diagnostics = fields["_diagnosis"]
    state = {
        "model": problem["model"],
        "seed": fields["map"].state["seed"],
        "map": fields["map"],
        "row_labels": problem["row_labels"],
        "empty_row_indices": inputs["case"]["moments"].state["empty_rows"],
        "W": draws["parameters"]["W"],
        "mu": draws["parameters"]["mu"],
        "sigma": draws["parameters"]["sigma"],
        "Phi": draws["parameters"]["Phi"],
        "sites": draws["sites"],
        "site_transforms": {name: _SITE_TRANSFORMS[member] for name, member in inputs["motions"].items()},
        "sample_stats": draws["statistics"],
        "diagnostics": None if diagnostics is None else diagnostics["table"],
        "divergence_count": 0 if diagnostics is None else diagnostics["divergences"],
        "sampler": fields["sampler"],
        "steps_per_draw": fields["steps_per_draw"],
        "mode_count": len(inputs["modes"]),
        "effective_rows": inputs["worth"]["rows"],
        "effective_mean_rows": inputs["worth"]["mean_rows"],
        "has_dependent_rows": inputs["dependent"],
        "has_custom_likelihood": fields["_own_likelihood"],
        "has_learned_scale": inputs["learnt_scale"],
        # An object that a file refers to twice is converted once, so identity is preserved.
        "has_fallback_map": fields["map"].state["model"] is not problem["model"],
    }
    return SavedObject("factor_posterior", state)
