"""The figures of each type of result, with their headings and captions."""

from dataclasses import dataclass
from functools import singledispatch

from bokeh.models import LayoutDOM

from steadfact import plots
from steadfact.data.typing import DataLike
from steadfact.factor.posterior.result import Posterior
from steadfact.factor.result import FactorFit
from steadfact.parafac2.result import Parafac2Fit
from steadfact.plots.factor_loadings import find_loading_factor
from steadfact.replicability.study import Study
from steadfact.results.anonymization import remove_row_labels
from steadfact.results.base import Result, validate_result

# The scores of further factors are omitted, which limits the figure to four panels.
_MAX_SCORED_FACTORS = 8


@dataclass(frozen=True)
class ReportFigure:
    """A figure of a report, with the text around it.

    Parameters
    ----------
    name : str
        The file name, without the extension, that `write_figures` uses.
    heading : str
        Plain text above the figure. HTML in it is escaped.
    figure : bokeh.models.LayoutDOM
        A Bokeh figure or layout. A report embeds BokehJS's core and widgets, but not its other bundles.
    caption : str, optional
        Plain text below the figure. HTML in it is escaped.
    """

    name: str
    heading: str
    figure: LayoutDOM
    caption: str = ""


def validate_covariates(data: DataLike | None, covariates: DataLike | None) -> None:
    """Raise ValueError for `covariates` without `data`, because such figures show no covariate."""
    if data is None and covariates is not None:
        raise ValueError(
            "covariates= needs data=, because rows and their covariates are shown only together with the "
            "data. Pass the fitted data as data=, or omit covariates=."
        )


@singledispatch
def list_figures(
    result: Result, /, data: DataLike | None = None, covariates: DataLike | None = None
) -> list[ReportFigure]:
    """Draw the figures that `write_report` and `write_figures` write for a result.

    This is a `functools.singledispatch` function. A result of an unregistered type gets the figures of its
    `point_estimate` if that is another result, and otherwise its loadings if it has `components()`.
    A study also gets the figures of its fit.

    Parameters
    ----------
    result : Result
        A fit, a study or a posterior.
    data : array_like, DataFrame or Dataset, optional
        The fitted data. Without them, no figure may show the rows, or the labels of rows or slices.
    covariates : DataFrame or dict, optional
        Further values to color the rows or slices by, as for `steadfact.plots.scores`. They need `data`.

    Returns
    -------
    list of ReportFigure
        In the order of the report. The list may be empty.

    Examples
    --------
    >>> from bokeh.plotting import figure
    >>> from steadfact.results import Result
    >>> class Spectrum(Result):
    ...     eigenvalues = [3.0, 1.0, 0.5]
    >>> @list_figures.register(Spectrum)
    ... def list_spectrum_figures(result, data=None, covariates=None):
    ...     plot = figure()
    ...     plot.line([1, 2, 3], result.eigenvalues)
    ...     return [ReportFigure("scree", "Scree plot", plot, "Eigenvalues by component.")]
    >>> [item.name for item in list_figures(Spectrum())]
    ['scree']
    """
    validate_result("list_figures", result)
    if result.point_estimate is not result:
        return _list_point_estimate_figures(result, data, covariates)
    if find_loading_factor(result) is None:
        return []
    return [ReportFigure("loadings", "Loadings", plots.loadings(result), "A panel for each component.")]


def _list_point_estimate_figures(
    result: Result, data: DataLike | None, covariates: DataLike | None
) -> list[ReportFigure]:
    fit = result.point_estimate
    return list(list_figures(fit, data, covariates)) if isinstance(fit, Result) else []


@list_figures.register(Study)
def _list_study_figures(
    study: Study, data: DataLike | None = None, covariates: DataLike | None = None
) -> list[ReportFigure]:
    caption = "Boxes span the quartiles over pairs of subsets; whiskers reach the 10th and 90th percentiles."
    figures = [ReportFigure("replicability", "Scores by rank", plots.replicability(study), caption)]
    if "held_out" in study.choices:
        caption = "A rank's gain is its rise above the highest earlier point. Filled markers replicate."
        figures.append(ReportFigure("held_out", "Held-out curve", plots.held_out(study), caption))
    if study.eigenvalues is not None:
        caption = "Parallel analysis counts the leading eigenvalues above those of noise."
        figures.append(ReportFigure("scree", "Scree plot", plots.scree(study), caption))
    if study.rank is not None:
        caption = "Each component of the fit to all the data, matched between pairs of subsets."
        figures.append(ReportFigure("components", "Scores by component", plots.components(study), caption))
    return figures + _list_point_estimate_figures(study, data, covariates)


@list_figures.register(FactorFit)
def _list_factor_fit_figures(
    fit: FactorFit, data: DataLike | None = None, covariates: DataLike | None = None
) -> list[ReportFigure]:
    return [_make_standardized_loadings_figure(fit), *_list_row_figures(fit, data, covariates)]


@list_figures.register(Posterior)
def _list_posterior_figures(
    posterior: Posterior, data: DataLike | None = None, covariates: DataLike | None = None
) -> list[ReportFigure]:
    figures = [_make_standardized_loadings_figure(posterior)]
    comparison = plots.map_vs_posterior(posterior)
    caption = "Off the dashed line, the point estimate misleads."
    figures.append(ReportFigure("map_vs_posterior", "MAP against posterior", comparison, caption))
    if not posterior.approximate:
        caption = "The entry of each parameter with the highest R-hat."
        figures.append(ReportFigure("convergence", "Convergence", plots.convergence(posterior), caption))
    return figures + _list_row_figures(posterior.point_estimate, data, covariates)


@list_figures.register(Parafac2Fit)
def _list_parafac2_figures(
    fit: Parafac2Fit, data: DataLike | None = None, covariates: DataLike | None = None
) -> list[ReportFigure]:
    validate_covariates(data, covariates)
    if data is None:
        fit = remove_row_labels(fit)
    figures = [
        ReportFigure(
            name="amounts",
            heading="A: slices",
            figure=plots.amounts(fit, data, covariates=covariates),
            caption="In units of each weight.",
        ),
        ReportFigure(
            name="profiles",
            heading="B: evolving profiles",
            figure=plots.profiles(fit, data, covariates=covariates),
            caption="A line for each slice, scaled by its amount of the component.",
        ),
        ReportFigure(
            name="loadings",
            heading="C: variables",
            figure=plots.loadings(fit),
            caption="Columns have unit norm.",
        ),
        ReportFigure(
            name="diagnostics",
            heading="Diagnostics",
            figure=plots.diagnostics(fit),
            caption="A slice or variable with both high leverage and high error distorts the model.",
        ),
    ]
    # A fit that was imported from another library has no starts.
    if not fit.diagnostics.starts.empty:
        caption = "Until a run meets its constraints, its objective can dip below the optimum."
        figures.append(ReportFigure("convergence", "Convergence", plots.convergence(fit), caption))
    if data is not None:
        figures.append(_make_reconstruction_figure(fit, data))
    return figures


def _make_standardized_loadings_figure(result: FactorFit | Posterior) -> ReportFigure:
    return ReportFigure("loadings", "Loadings", plots.loadings(result), "On the correlation scale.")


def _list_row_figures(
    fit: FactorFit, data: DataLike | None, covariates: DataLike | None
) -> list[ReportFigure]:
    """Draw the figures of a factor analysis that show the rows of `data`."""
    validate_covariates(data, covariates)
    if data is None:
        return []
    return [_make_scores_figure(fit, data, covariates), _make_reconstruction_figure(fit, data)]


def _make_scores_figure(fit: FactorFit, data: DataLike, covariates: DataLike | None) -> ReportFigure:
    factor_names = fit.factor_names[:_MAX_SCORED_FACTORS]
    if fit.rank > 1 and len(factor_names) % 2 == 1:
        # The unpaired last factor is plotted against the first.
        factor_names = [*factor_names, factor_names[0]]
    figure = plots.scores(fit, data, factor_names, covariates=covariates)
    caption = "Expected scores, and their uncertainty when the fit's parameters are taken as known."
    if fit.rank > _MAX_SCORED_FACTORS:
        caption += f" The first {_MAX_SCORED_FACTORS} factors are shown."
    return ReportFigure("scores", "Factor scores", figure, caption)


def _make_reconstruction_figure(fit: FactorFit | Parafac2Fit, data: DataLike) -> ReportFigure:
    caption = "Patterns in the residual are what the model misses. Missing cells are grey."
    return ReportFigure("reconstruction", "Reconstruction", plots.reconstruction(fit, data), caption)
