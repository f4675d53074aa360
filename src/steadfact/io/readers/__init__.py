"""Readers that convert data files to a `Dataset`."""
