"""Validation of scalar and array arguments."""
