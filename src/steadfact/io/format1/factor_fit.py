"""Format-1 converters for factor analysis results, rotations and priors."""

from steadfact.io.format1.registry import SavedObject, register_converter
from steadfact.results.state import State


@register_converter("FactorFit")
def convert_factor_fit(fields: State) -> SavedObject:
    state = {
        "standardized_loadings": fields["standardized_loadings"],
        "uniquenesses": fields["uniquenesses"],
        "factor_correlation": fields["factor_correlation"],
        "mean": fields["mean"],
        "scale": fields["scale"],
        "is_at_floor": fields["_at_floor"],
        "variables": fields["variables"],
        "preprocess": fields["preprocess"],
        "model": fields["model"],
        "seed": fields["seed"],
        "log_likelihood": fields["log_likelihood"],
        "row_count": fields["n"],
        "missing_count": fields["n_missing"],
        "empty_rows": fields["empty_rows"],
        # These two are dicts that have the same keys in both formats.
        "hyperparameters": fields["prior"],
        "symmetry": fields["symmetry"],
        "status": fields["status"].lower(),
        "iterations": fields["iterations"],
        "has_custom_likelihood": fields["_own_likelihood"],
        "training_data": fields["_data"],
    }
    return SavedObject("factor_fit", state)


@register_converter("Target")
def convert_target(fields: State) -> SavedObject:
    return SavedObject("rotation_target", {"loadings": fields["loadings"], "oblique": fields["oblique"]})


def _select_prior_fields(fields: State) -> State:
    names = ("loading_scale", "mean_location", "mean_scale", "noise_shape", "noise_scale", "W", "mu", "sigma")
    return {name: fields[name] for name in names}


@register_converter("Prior")
def convert_prior(fields: State) -> SavedObject:
    return SavedObject("prior", _select_prior_fields(fields))


@register_converter("ARD")
def convert_ard(fields: State) -> SavedObject:
    return SavedObject("ard_prior", _select_prior_fields(fields))


@register_converter("Horseshoe")
def convert_horseshoe(fields: State) -> SavedObject:
    return SavedObject("horseshoe_prior", _select_prior_fields(fields))


@register_converter("Orthogonal")
def convert_orthogonal(fields: State) -> SavedObject:
    return SavedObject("orthogonal_prior", _select_prior_fields(fields))


@register_converter("Triangular")
def convert_triangular(fields: State) -> SavedObject:
    return SavedObject("triangular_prior", _select_prior_fields(fields) | {"anchors": fields["anchors"]})


@register_converter("Pattern")
def convert_pattern(fields: State) -> SavedObject:
    pattern = {
        "factors": fields["factors"],
        "correlated": fields["correlated"],
        "row_count": fields["_height"],
    }
    return SavedObject("pattern_prior", _select_prior_fields(fields) | pattern)
