"""Rank selection by replicability: refit on subsets and compare the components.

This package uses models only through `steadfact.protocol`.
"""
