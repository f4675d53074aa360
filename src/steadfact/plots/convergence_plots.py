"""The convergence of MCMC chains, of PARAFAC2's starts and of EM."""

from functools import singledispatch

import numpy as np
import pandas as pd
from bokeh.models import ColumnDataSource, LayoutDOM, Legend, PrintfTickFormatter, Range1d
from bokeh.plotting import figure
from jaxtyping import Float
from scipy.stats import rankdata

from steadfact.factor.convergence_trace import trace_log_likelihood
from steadfact.factor.posterior.diagnostics import to_chain_series
from steadfact.factor.posterior.result import Posterior
from steadfact.factor.result import FactorFit
from steadfact.mcmc.convergence_statistics import compute_r_hat_and_ess
from steadfact.parafac2.result import Parafac2Fit
from steadfact.plots import style
from steadfact.plots.labels import shorten_label
from steadfact.plots.validation import get_point_estimate, raise_unsupported_fit
from steadfact.results.base import Result

_TRACED_PARAMETERS = ("W", "mu", "sigma")
# A longer trace is subsampled. The rank histogram counts every draw.
_MAX_TRACE_DRAWS = 2000
_RANK_BIN_COUNT = 20
# The rank histogram's y axis reaches three times the uniform level, or just above the highest bin.
_MIN_RANK_AXIS_END = 3 / _RANK_BIN_COUNT
_RANK_AXIS_FACTOR = 1.05
_CHAIN_FRAME_HEIGHT = 120
# The number of legend entries that fit beside a frame of that height.
_MAX_LEGEND_CHAINS = 6
# The axis of the starts' excess objective reaches at least 1%, so that rounding error looks negligible.
_MIN_EXCESS_AXIS_END = 1
_EXCESS_AXIS_MARGIN = 0.05
_PARAFAC2_FRAME_HEIGHT = 200


def convergence(result: Result) -> LayoutDOM:
    """Plot the convergence of a sampler or a solver.

    Parameters
    ----------
    result : Posterior, Parafac2Fit, FactorFit or Study
        A posterior shows the trace and the rank histogram of the entry of W, μ and σ with the highest R-hat.
        PARAFAC2 shows the objective of the best start, and where each start ended. A factor analysis runs
        one EM start again and shows its log-likelihood. A study is shown at its chosen rank.

    Returns
    -------
    bokeh.models.LayoutDOM
        Panels named "W trace", "W ranks" and so on for a posterior. A fit has a panel named "history".
    """
    return _plot_convergence(result)


@singledispatch
def _plot_convergence(result: object) -> LayoutDOM:
    fit = get_point_estimate(result, "convergence")
    if fit is result:
        raise_unsupported_fit(fit, "convergence", FactorFit, Parafac2Fit)
    return _plot_convergence(fit)


@_plot_convergence.register(Posterior)
def _plot_chains(posterior: Posterior) -> LayoutDOM:
    panels: list[figure] = []
    for quantity in posterior.list_quantities():
        if quantity.name not in _TRACED_PARAMETERS:
            continue
        series = to_chain_series(quantity.draws)
        # An entry that the prior fixes has no R-hat.
        varying_indices = np.flatnonzero(np.ptp(series, axis=(1, 2)))
        if varying_indices.size == 0:
            continue
        r_hat, ess = compute_r_hat_and_ess(series[varying_indices])
        worst = int(np.argmax(r_hat))
        flat_index = varying_indices[worst]
        entry_index = np.unravel_index(flat_index, quantity.draws.shape[2:])
        entry_label = ", ".join(
            shorten_label(axis_labels[int(index)])
            for axis_labels, index in zip(quantity.labels, entry_index, strict=True)
        )
        title = f"{quantity.name}[{entry_label}]: R-hat {r_hat[worst]:.3f}, bulk ESS {ess[worst]:.0f}"
        is_first_row = not panels
        panels.append(_draw_traces(quantity.name, title, series[flat_index]))
        panels.append(_draw_rank_histograms(quantity.name, series[flat_index], has_legend=is_first_row))
    return style.arrange_panels(panels, 2)


def _draw_traces(name: str, title: str, draws: Float[np.ndarray, "chain draw"]) -> figure:
    panel = style.create_panel(
        f"{name} trace", title=title, x_label="draw", frame_width=480, frame_height=_CHAIN_FRAME_HEIGHT
    )
    draw_indices = style.select_evenly_spaced(draws.shape[1], _MAX_TRACE_DRAWS)
    for chain, chain_draws in enumerate(draws):
        panel.line(draw_indices, chain_draws[draw_indices], color=style.get_color(chain), alpha=0.6)
    return panel


def _draw_rank_histograms(name: str, draws: Float[np.ndarray, "chain draw"], *, has_legend: bool) -> figure:
    panel = style.create_panel(
        f"{name} ranks",
        title="Level when the chains agree",
        x_label="rank among all draws",
        y_label="share",
        y_range=Range1d(0, _MIN_RANK_AXIS_END),
        frame_width=190,
        frame_height=_CHAIN_FRAME_HEIGHT,
    )
    fractional_ranks = rankdata(draws).reshape(draws.shape) / draws.size
    legend_items = []
    for chain, chain_ranks in enumerate(fractional_ranks):
        counts, edges = np.histogram(chain_ranks, _RANK_BIN_COUNT, (0, 1))
        # A step glyph needs a value at the last edge too.
        fractions = np.append(counts, counts[-1]) / counts.sum()
        panel.y_range.end = max(panel.y_range.end, _RANK_AXIS_FACTOR * fractions.max())
        steps = panel.step(edges, fractions, mode="after", color=style.get_color(chain))
        legend_items.append((f"chain {chain}", [steps]))
    if has_legend:
        legend = Legend(
            items=legend_items[:_MAX_LEGEND_CHAINS],
            label_text_font_size=style.SMALL_FONT_SIZE,
            border_line_alpha=0,
            spacing=0,
            padding=0,
        )
        panel.add_layout(legend, "right")
    return panel


@_plot_convergence.register(Parafac2Fit)
def _plot_parafac2_convergence(fit: Parafac2Fit) -> LayoutDOM:
    diagnostics = fit.diagnostics
    if diagnostics.starts.empty:
        raise ValueError("This fit came from another library, so it has no record of its convergence.")
    panels = [
        _draw_loss_history(diagnostics.loss_history),
        _draw_starts(diagnostics.starts, diagnostics.starts_at_best),
    ]
    return style.arrange_panels(panels, 2)


def _draw_loss_history(loss_history: pd.Series) -> figure:
    panel = style.create_panel(
        "history",
        title="The best start",
        x_label="iteration",
        y_label="objective",
        frame_width=style.HALF_PAGE_FRAME_WIDTH,
        frame_height=_PARAFAC2_FRAME_HEIGHT,
    )
    panel.yaxis.formatter = PrintfTickFormatter(format="%.5g")
    iterations = loss_history.index.to_numpy()
    panel.line(iterations, loss_history.to_numpy(), color=style.COLORS[0], line_width=2)
    panel.scatter(iterations, loss_history.to_numpy(), color=style.COLORS[0], size=4)
    return panel


def _draw_starts(starts: pd.DataFrame, best_count: int) -> figure:
    panel = style.create_panel(
        "starts",
        title=f"{best_count} of {len(starts)} starts reached the best",
        x_label="iterations",
        y_label="above the best start (%)",
        frame_width=style.HALF_PAGE_FRAME_WIDTH,
        frame_height=_PARAFAC2_FRAME_HEIGHT,
    )
    objectives = starts["objective"].to_numpy()
    best_objective = starts["objective"][starts["at_best"]].min()
    # An exact fit has no relative excess. Dividing by infinity gives 0, or NaN for a non-finite objective.
    excess_percent = 100 * (objectives / best_objective - 1) if best_objective else objectives / np.inf
    columns = {
        "iterations": starts["iterations"].to_numpy(),
        "excess": excess_percent,
        "status": list(starts["status"]),
        "colour": [style.COLORS[0] if is_best else style.COLORS[1] for is_best in starts["at_best"]],
    }
    source = ColumnDataSource(columns)
    markers = panel.scatter("iterations", "excess", source=source, color="colour", size=8, alpha=0.7)
    style.add_tooltips(panel, [markers], {"status": "@status"})
    if np.isfinite(excess_percent).any() and np.nanmax(abs(excess_percent)) < _MIN_EXCESS_AXIS_END:
        axis_start = min(np.nanmin(excess_percent), 0) - _EXCESS_AXIS_MARGIN
        panel.y_range = Range1d(axis_start, _MIN_EXCESS_AXIS_END)
    return panel


@_plot_convergence.register(FactorFit)
def _plot_em_convergence(fit: FactorFit) -> figure:
    trace = trace_log_likelihood(fit)
    iterations = trace.index.to_numpy()
    panel = style.create_panel(
        "history",
        title="One start, stopped early; the fit is dashed",
        x_label="iterations allowed",
        y_label="log-likelihood",
        frame_width=520,
        frame_height=260,
    )
    panel.line(iterations, trace.to_numpy(), color=style.COLORS[0], line_width=2, name="climb")
    panel.scatter(iterations, trace.to_numpy(), color=style.COLORS[0], size=5)
    final_level = [fit.log_likelihood, fit.log_likelihood]
    panel.line(iterations[[0, -1]], final_level, color=style.GRAY, line_dash="dashed")
    panel.yaxis.formatter.use_scientific = False
    return panel
