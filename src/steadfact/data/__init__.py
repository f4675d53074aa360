"""Validation and labeling of input, and example and simulated data."""
