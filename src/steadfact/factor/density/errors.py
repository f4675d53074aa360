"""Errors that callers catch without importing NumPyro."""


class LatentRowSitesError(ValueError):
    """The model samples a site for each row, so the mode of its density is not the MAP."""
