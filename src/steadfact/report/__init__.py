"""HTML reports and figure export. A new model adds its figures with `list_figures.register`."""

from steadfact.report.figures import ReportFigure, list_figures

__all__ = ["ReportFigure", "list_figures"]
