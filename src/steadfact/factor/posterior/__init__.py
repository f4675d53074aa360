"""Posteriors of factor analysis: samplers, alignment, diagnostics and the result."""
