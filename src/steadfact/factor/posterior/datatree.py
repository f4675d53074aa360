"""A posterior as labeled xarray objects, for ArviZ and for netCDF files."""

from collections.abc import Collection
from importlib.metadata import version

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.data.dataset import unwrap_dataset
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import freeze_array
from steadfact.data.validation.scalars import validate_choice, validate_integer
from steadfact.factor.parameters import FactorParameters
from steadfact.factor.posterior import predictive, text
from steadfact.factor.posterior.draws import BYTES_PER_ENTRY, MAX_BYTES, Draws, validate_entry_count
from steadfact.factor.posterior.posterior_data import SAMPLE_DIMENSIONS, PosteriorData
from steadfact.factor.posterior.site_transforms import infer_site_dimensions
from steadfact.factor.sufficient_statistics import RowSubset

OPTIONAL_GROUPS = ("prior", "prior_predictive", "posterior_predictive", "scores", "log_likelihood")

_PARAMETER_DIMENSIONS = {
    "W": ("feature", "factor"),
    "mu": ("feature",),
    "sigma": ("feature",),
    "Phi": ("factor", "other_factor"),
}
# A variable cannot have the name of a dimension that it does not index.
_DIMENSION_NAMES = (*SAMPLE_DIMENSIONS, "row", "feature", "factor", "other_factor")
# Unless `draws=` is set, the chains are thinned until the arrays with a row dimension fit in this size,
_DEFAULT_MAX_BYTES = MAX_BYTES // 2
# but not below this many draws in each chain, which is also the minimum of `sample`.
_MIN_DRAW_COUNT = 10


def _to_coordinate(labels: pd.Index) -> NDArray:
    """Convert labels to a type that netCDF supports: numbers, dates without a time zone, or text."""
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM":
        return labels.to_numpy()
    return np.array([str(label) for label in labels], object)


def _get_training_rows(posterior: PosteriorData) -> tuple[Float[np.ndarray, "n columns"], pd.Index]:
    """Return the raw rows and their labels."""
    training_data = posterior.map.training_data
    if not isinstance(training_data, RowSubset):
        raise ValueError("This needs the rows, and the posterior comes from a covariance matrix.")
    Y = training_data.Y
    return Y, pd.RangeIndex(len(Y)) if posterior.row_labels is None else posterior.row_labels


def _validate_normal_likelihood(posterior: PosteriorData) -> None:
    if posterior.has_custom_likelihood:
        raise ValueError(
            "Predictions, scores and LOO need the likelihood of data.observe, and this model has its own. "
            "Record what you need with numpyro.deterministic."
        )


def _thin_draws(
    posterior: PosteriorData, requested_count: int | None, entries_per_draw: int
) -> tuple[Draws, NDArray[np.intp]]:
    """Return evenly spaced draws and their indices, for a result with `entries_per_draw` in each draw."""
    chain_count, draw_count = posterior.sample_shape
    if requested_count is None:
        bytes_per_draw = BYTES_PER_ENTRY * chain_count * max(entries_per_draw, 1)
        max_count = max(_DEFAULT_MAX_BYTES // bytes_per_draw, _MIN_DRAW_COUNT)
    else:
        max_count = validate_integer("draws", requested_count, 1)
    thinned_count = min(draw_count, max_count)
    validate_entry_count(chain_count * thinned_count * entries_per_draw, "The result", "Reduce draws=")
    draw_indices = np.arange(thinned_count) * draw_count // thinned_count
    if thinned_count == draw_count:
        return posterior.draws, draw_indices
    return jax.tree.map(lambda values: values[:, draw_indices], posterior.draws), draw_indices


def _insert_constant_columns(
    values: NDArray, axis: int, is_varying: NDArray[np.bool_], fill_value: float | NDArray
) -> NDArray:
    """Expand `axis` from the varying columns to all columns. `fill_value` may have an entry for each."""
    if is_varying.all():
        return values
    expanded = np.full((*np.delete(values.shape, axis), len(is_varying)), fill_value)
    expanded[..., is_varying] = np.moveaxis(values, axis, -1)
    return np.moveaxis(expanded, -1, axis)


def _expand_parameters(posterior: PosteriorData, parameters: FactorParameters) -> FactorParameters:
    """Add the constant columns, which have W = 0, σ = 0, and their value as μ."""

    def expand_features(values: NDArray, fill_value: float | NDArray) -> NDArray:
        return _insert_constant_columns(values, len(SAMPLE_DIMENSIONS), posterior.is_varying, fill_value)

    return parameters._replace(
        W=expand_features(np.asarray(parameters.W), 0.0),
        mu=expand_features(np.asarray(parameters.mu), posterior.map.mean),
        sigma=expand_features(np.asarray(parameters.sigma), 0.0),
    )


def _choose_variable_names(site_names: Collection[str]) -> dict[str, str]:
    """Map each site to a unique name that a DataTree allows. NumPyro's scopes put "/" in site names."""
    variable_names = {name: name for name in site_names if "/" not in name and name not in _DIMENSION_NAMES}
    for site_name in sorted(set(site_names) - variable_names.keys()):
        variable_name = site_name.replace("/", ".")
        while variable_name in _DIMENSION_NAMES or variable_name in variable_names.values():
            variable_name += "_"
        variable_names[site_name] = variable_name
    return variable_names


def _build_parameter_variables(posterior: PosteriorData, draws: Draws) -> dict[str, xr.Variable]:
    """Return the variables of the group "posterior" or "prior"."""
    variables: dict[str, xr.Variable] = {}
    for name, values in _expand_parameters(posterior, draws.parameters)._asdict().items():
        if values is not None and (name != "mu" or posterior.map.has_mean):
            variables[name] = xr.Variable((*SAMPLE_DIMENSIONS, *_PARAMETER_DIMENSIONS[name]), values)
    variable_names = _choose_variable_names(posterior.site_transforms)
    for site_name, values in draws.sites.items():
        name = variable_names[site_name]
        transform = posterior.site_transforms[site_name]
        inferred = infer_site_dimensions(values.shape[2:], transform, posterior.map)
        site_dimensions = [dimension or f"{name}_dim_{axis}" for axis, dimension in enumerate(inferred)]
        dimensions = (*SAMPLE_DIMENSIONS, *site_dimensions)
        if "feature" in dimensions:
            values = _insert_constant_columns(
                values, dimensions.index("feature"), posterior.is_varying, np.nan
            )
        variables[name] = xr.Variable(dimensions, values)
    return variables


def _build_log_likelihood_variable(posterior: PosteriorData, parameters: FactorParameters) -> xr.Variable:
    """Return the terms of the likelihood. Dependent rows are summed by group or in blocks, and tempered."""
    Y, _ = _get_training_rows(posterior)
    Y = Y[:, posterior.is_varying]
    if posterior.groups is None and not posterior.is_tempered:
        return xr.Variable((*SAMPLE_DIMENSIONS, "row"), predictive.compute_row_log_likelihoods(Y, parameters))
    Y = np.delete(Y, list(posterior.empty_row_indices), 0)
    effective_count = posterior.effective_size.row_count
    if posterior.groups is None:
        dimension = "block"
        starts = np.arange(effective_count) * len(Y) // effective_count
    else:
        dimension = "group"
        row_order = np.argsort(posterior.groups.codes, kind="stable")
        Y = Y[row_order]
        _, starts = np.unique(posterior.groups.codes[row_order], return_index=True)
    sums = np.add.reduceat(predictive.compute_row_log_likelihoods(Y, parameters), starts, 2)
    return xr.Variable((*SAMPLE_DIMENSIONS, dimension), sums * effective_count / len(Y))


def _build_groups(
    posterior: PosteriorData, draws: Draws, optional_groups: Collection[str], seed: int
) -> dict[str, dict[str, xr.Variable]]:
    groups = {
        "posterior": _build_parameter_variables(posterior, draws),
        "sample_stats": {
            name: xr.Variable(SAMPLE_DIMENSIONS, values) for name, values in draws.statistics.items()
        },
    }
    if isinstance(posterior.map.training_data, RowSubset):
        groups["observed_data"] = {"Y": xr.Variable(("row", "feature"), posterior.map.training_data.Y)}

    predictive_parameters = {"posterior_predictive": draws.parameters}
    if "prior" in optional_groups or "prior_predictive" in optional_groups:
        # This module imports NumPyro, which a Gibbs posterior otherwise does not need.
        from steadfact.factor.posterior.prior_draws import draw_prior

        prior_draws = draw_prior(posterior, draws.parameters.W.shape[:2], seed)
        groups["prior"] = _build_parameter_variables(posterior, prior_draws)
        predictive_parameters["prior_predictive"] = prior_draws.parameters
    for name, parameters in predictive_parameters.items():
        if name in optional_groups:
            Y, _ = _get_training_rows(posterior)
            simulated = predictive.simulate_rows(len(Y), _expand_parameters(posterior, parameters), seed)
            groups[name] = {"Y": xr.Variable((*SAMPLE_DIMENSIONS, "row", "feature"), simulated)}
    if "scores" in optional_groups:
        Y, _ = _get_training_rows(posterior)
        z = predictive.draw_scores(Y[:, posterior.is_varying], draws.parameters, seed)
        groups["posterior"]["z"] = xr.Variable((*SAMPLE_DIMENSIONS, "row", "factor"), z)
    if "log_likelihood" in optional_groups:
        groups["log_likelihood"] = {"Y": _build_log_likelihood_variable(posterior, draws.parameters)}
    return groups


def _build_attributes(posterior: PosteriorData) -> dict[str, str | int]:
    return {
        "inference_library": "steadfact",
        "inference_library_version": version("steadfact"),
        "sampler": posterior.sampler_name,
        "converged": int(posterior.is_converged),
        "verdict": text.format_convergence_message(posterior),
        "effective_rows": posterior.effective_size.row_count,
        "description": "\n".join(text.format_headline(posterior)),
    }


def build_datatree(
    posterior: PosteriorData, optional_groups: Collection[str], draw_count: int | None, seed: int
) -> xr.DataTree:
    """Implement `Posterior.idata_with`."""
    fit = posterior.map
    seed = validate_integer("seed", seed, 0)
    for group in optional_groups:
        validate_choice("each group", group, OPTIONAL_GROUPS)
    row_groups = set(optional_groups) - {"prior"}
    if row_groups:
        _validate_normal_likelihood(posterior)
    row_labels: pd.Index = pd.RangeIndex(0)
    if row_groups or isinstance(fit.training_data, RowSubset):
        _, row_labels = _get_training_rows(posterior)
    entries_per_row = {"scores": fit.rank, "log_likelihood": 1}
    entries_per_draw = len(row_labels) * sum(
        entries_per_row.get(group, len(fit.mean)) for group in row_groups
    )
    draws, draw_indices = _thin_draws(posterior, draw_count, entries_per_draw)

    factor_names = np.array(fit.factor_names, object)
    coordinates = {
        "chain": np.arange(posterior.sample_shape[0]),
        "draw": draw_indices,
        "row": _to_coordinate(row_labels),
        "feature": _to_coordinate(posterior.feature_labels),
        "factor": factor_names,
        "other_factor": factor_names,
    }
    attributes = _build_attributes(posterior)
    datasets = {"/": xr.Dataset(attrs=attributes)}
    for group, variables in _build_groups(posterior, draws, optional_groups, seed).items():
        if variables:
            dataset = xr.Dataset(variables, attrs=attributes)
            group_coordinates = {name: labels for name, labels in coordinates.items() if name in dataset.dims}
            datasets[group] = dataset.assign_coords(group_coordinates)
    if "log_likelihood" in optional_groups and "row" in datasets["log_likelihood"].dims:
        # As observations, empty rows would inflate the standard error of LOO.
        nonempty_rows = np.delete(range(len(row_labels)), list(posterior.empty_row_indices))
        datasets["log_likelihood"] = datasets["log_likelihood"].isel(row=nonempty_rows)
    return xr.DataTree.from_dict(datasets)


def freeze_datatree(tree: xr.DataTree) -> xr.DataTree:
    """Make the data variables read-only, so that shallow copies of `tree` cannot change it."""
    for node in tree.subtree:
        for variable in node.data_vars.values():
            freeze_array(variable.data)
    return tree


def build_score_array(
    posterior: PosteriorData, data: DataLike | None, draw_count: int | None, seed: int
) -> xr.DataArray:
    """Implement `Posterior.scores`."""
    _validate_normal_likelihood(posterior)
    fit = posterior.map
    if data is None:
        Y, row_labels = _get_training_rows(posterior)
    else:
        Y = fit.to_model_matrix(data)
        data = unwrap_dataset(data)
        row_labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(Y))
    draws, draw_indices = _thin_draws(posterior, draw_count, len(Y) * fit.rank)
    seed = validate_integer("seed", seed, 0)
    z = predictive.draw_scores(Y[:, posterior.is_varying], draws.parameters, seed)
    coordinates = {
        "chain": np.arange(len(z)),
        "draw": draw_indices,
        "row": _to_coordinate(row_labels),
        "factor": fit.factor_names,
    }
    return xr.DataArray(z, coords=coordinates, dims=tuple(coordinates), name="z")
