"""The settings of a model for a subset of the columns: those that refer to single variables are selected."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfact.factor.parameters import Hyperparameters
from steadfact.factor.priors.prior import Prior, validate_entry_count
from steadfact.factor.priors.structured_priors import Pattern, Triangular
from steadfact.factor.rotation.target import Target, align_target
from steadfact.factor.settings import FactorSettings
from steadfact.protocol import UnitIndices

# For each site, the axis of its value that holds the variables.
_VARIABLE_AXIS_BY_SITE = {"W": -2, "mu": -1, "sigma": -1}


def _remove_labels(labels: Iterable[Hashable], excluded_labels: set[Hashable]) -> list[Hashable]:
    """Return the other labels. Those that the data lack remain, so that the fit reports them."""
    return [label for label in labels if label not in excluded_labels]


def _reject_variable_distributions(prior: Prior) -> None:
    """Raise ValueError for a distribution with a variable axis, because it cannot be indexed."""
    for site_name, axis in _VARIABLE_AXIS_BY_SITE.items():
        distribution = getattr(prior, site_name)
        shape = distribution.shape() if hasattr(distribution, "log_prob") else ()
        if len(shape) >= -axis and shape[axis] > 1:
            raise ValueError(
                f"The distribution for {site_name} has parameters for each variable, and mode= splits the "
                "columns. Pass a function (data, rank) that builds it for the labels in data.variables."
            )


def _select_hyperparameters(
    prior: Prior, keep: UnitIndices, column_count: int, excluded_labels: set[Hashable]
) -> dict[str, object]:
    """Return the subset's value of each hyperparameter that is given by index or by label."""
    changes: dict[str, object] = {}
    for name in Hyperparameters._fields:
        specification = getattr(prior, name)
        if isinstance(specification, dict):
            labels = _remove_labels(specification, excluded_labels)
            changes[name] = {label: specification[label] for label in labels}
        elif isinstance(specification, tuple):
            validate_entry_count(name, specification, column_count)
            changes[name] = np.take(specification, keep)
    return changes


def _select_anchors(
    anchors: Iterable[Hashable], columns: pd.Index, excluded_labels: set[Hashable]
) -> Iterable[Hashable] | None:
    """Return `anchors`, or None for the default ones if the subset lacks one."""
    # Anchors determine only the axes, which the comparison of subsets ignores.
    if excluded_labels.intersection(anchors) and set(anchors) <= set(columns):
        return None
    return _remove_labels(anchors, excluded_labels)


def _select_prior(prior: Prior, keep: UnitIndices, columns: pd.Index) -> Prior:
    _reject_variable_distributions(prior)
    excluded_labels = set(columns) - set(columns[keep])
    changes = _select_hyperparameters(prior, keep, len(columns), excluded_labels)
    if isinstance(prior, Triangular) and prior.anchors is not None:
        changes["anchors"] = _select_anchors(prior.anchors, columns, excluded_labels)
    if not isinstance(prior, Pattern):
        return replace(prior, **changes) if changes else prior  # type: ignore[arg-type]
    factors = {
        name: _remove_labels(labels, excluded_labels)
        for name, labels in prior._resolve_labels(columns).items()
    }
    try:
        return replace(prior, factors=factors, _row_count=None, **changes)  # type: ignore[arg-type]
    except ValueError as error:
        raise _create_subset_error("pattern", error) from None


def _select_target(target: Target, keep: UnitIndices, columns: pd.Index, has_labels: bool) -> Target:
    loadings = align_target(target, len(columns), columns if has_labels else None)[keep]
    table = pd.DataFrame(loadings, columns[keep], getattr(target.loadings, "columns", None))
    try:
        return replace(target, loadings=table)
    except ValueError as error:
        raise _create_subset_error("target", error) from None


def _create_subset_error(setting_name: str, error: ValueError) -> ValueError:
    return ValueError(
        f"mode= splits the columns, and one subset keeps too little of the {setting_name}. {error} "
        "Raise folds=, or split the rows."
    )


def select_model_columns(
    model: FactorSettings, keep: UnitIndices, columns: pd.Index, has_labels: bool
) -> FactorSettings:
    """Return the model for the variables `columns[keep]`. Without labels, `columns` holds the indices."""
    if isinstance(model.prior, Prior):
        model = replace(model, prior=_select_prior(model.prior, keep, columns))
    if isinstance(model.rotation, Target):
        model = replace(model, rotation=_select_target(model.rotation, keep, columns, has_labels))
    return model
