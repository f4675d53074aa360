"""The loadings of a fit or a posterior."""

from collections.abc import Mapping
from functools import singledispatch

import numpy as np
import pandas as pd
from bokeh.models import LayoutDOM

from steadfact.data.validation.scalars import validate_fraction
from steadfact.factor.posterior.result import Posterior
from steadfact.factor.result import FactorFit
from steadfact.parafac2.result import Parafac2Fit
from steadfact.plots.factor_matrix import plot_factor_matrix
from steadfact.plots.validation import get_point_estimate, raise_unsupported_fit
from steadfact.protocol import Factor, Fit
from steadfact.results.base import Result


def loadings(result: Result | Fit, *, prob: float = 0.9) -> LayoutDOM:
    """Plot the standardized loadings, or PARAFAC2's C, in a panel for each component.

    Parameters
    ----------
    result : FactorFit, Parafac2Fit, Posterior or Study
        A posterior is shown as means and intervals. The fit of any other model is shown by the first factor
        of `components()["fms"]` that has no `row_ids`.
    prob : float, default 0.9
        The probability of a posterior's central intervals.

    Returns
    -------
    bokeh.models.LayoutDOM
        Panels named "F1" or "C1" and so on, with the glyphs "values" and, for a posterior, "intervals".
    """
    return _plot_loadings(result, prob)


def find_loading_factor(fit: object) -> Factor | None:
    """Return the first factor of `fit.components()["fms"]` that is not along the split mode, if any."""
    get_components = getattr(fit, "components", None)
    factors_by_score = get_components() if callable(get_components) else None
    # A result that is never studied may use the name `components` for something else.
    if not isinstance(factors_by_score, Mapping):
        return None
    return next((factor for factor in factors_by_score.get("fms", ()) if factor.row_ids is None), None)


def _make_variable_index(labels: pd.Index | None, variable_count: int) -> pd.Index:
    index = pd.RangeIndex(variable_count) if labels is None else labels.to_flat_index()
    return index.rename("variable")


def _tabulate_standardized_loadings(fit: FactorFit) -> pd.DataFrame:
    index = _make_variable_index(fit.variables, len(fit.mean))
    return pd.DataFrame(fit.standardized_loadings, index, fit.factor_names)


@singledispatch
def _plot_loadings(result: object, prob: float) -> LayoutDOM:
    fit = get_point_estimate(result, "loadings")
    if fit is not result:
        return _plot_loadings(fit, prob)
    factor = find_loading_factor(fit)
    if factor is None:
        raise_unsupported_fit(fit, "loadings", FactorFit, Parafac2Fit)
    variable_count, rank = factor.values.shape
    index = _make_variable_index(factor.labels, variable_count)
    component_names = [f"C{component + 1}" for component in range(rank)]
    return plot_factor_matrix(pd.DataFrame(factor.values, index, component_names), "loading")


@_plot_loadings.register(Parafac2Fit)
def _plot_parafac2_loadings(fit: Parafac2Fit, prob: float) -> LayoutDOM:
    table = fit.summary()
    return plot_factor_matrix(table.set_axis(_make_variable_index(table.index, len(table))), "loading")


@_plot_loadings.register(FactorFit)
def _plot_standardized_loadings(fit: FactorFit, prob: float) -> LayoutDOM:
    return plot_factor_matrix(_tabulate_standardized_loadings(fit), "standardized loading")


@_plot_loadings.register(Posterior)
def _plot_posterior_loadings(posterior: Posterior, prob: float) -> LayoutDOM:
    # Constant variables are not sampled.
    map_loadings = _tabulate_standardized_loadings(posterior.map)[posterior.map.is_varying]
    # The summary starts with the entries of W, in row-major order.
    summary = posterior.summary(validate_fraction("prob", prob), standardized=True).iloc[: map_loadings.size]
    mean, lower, upper = (
        summary[column].to_numpy().reshape(map_loadings.shape) for column in ("mean", "lower", "upper")
    )
    table = pd.DataFrame(mean, map_loadings.index, map_loadings.columns)
    return plot_factor_matrix(table, f"mean and {prob * 100:g}% interval", np.array([lower, upper]))
