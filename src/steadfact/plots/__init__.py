"""Bokeh figures. Each plot function returns a figure or a layout of figures, to show, restyle or export."""

from steadfact.plots.convergence_plots import convergence
from steadfact.plots.display import show
from steadfact.plots.exporting import export
from steadfact.plots.factor_loadings import loadings
from steadfact.plots.factor_scores import scores
from steadfact.plots.heatmaps import reconstruction
from steadfact.plots.map_comparison import map_vs_posterior
from steadfact.plots.parafac2_diagnostics import diagnostics
from steadfact.plots.parafac2_factors import amounts, profiles
from steadfact.plots.rank_evidence import held_out, scree
from steadfact.plots.study import components, replicability

__all__ = [
    "amounts",
    "components",
    "convergence",
    "diagnostics",
    "export",
    "held_out",
    "loadings",
    "map_vs_posterior",
    "profiles",
    "reconstruction",
    "replicability",
    "scores",
    "scree",
    "show",
]
