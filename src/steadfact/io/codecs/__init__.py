"""Codecs for the types of other libraries: labels, pandas objects and NumPyro distributions."""
