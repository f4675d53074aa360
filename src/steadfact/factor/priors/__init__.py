"""Priors on the parameters of factor analysis."""
