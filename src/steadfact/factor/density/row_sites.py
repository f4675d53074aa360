"""Detection of the sites of a model that have entries for each row of the data."""

import re

import numpy as np

from steadfact.data.labels import format_labels
from steadfact.factor.density.errors import LatentRowSitesError
from steadfact.factor.density.flat_model import FlatModel
from steadfact.factor.parameters import FactorParameters


def _remove_digits(name: str) -> str:
    return re.sub(r"\d", "", name)


def _find_sites_by_length(flat_model: FlatModel, n: int, D: int) -> list[str]:
    """Return the sites with an axis of n entries or a multiple, or of n − 1 as a random walk's steps have."""

    def is_row_axis(length: int) -> bool:
        return length == n or (length != D and (length == n - 1 or length % n == 0))

    return [
        name
        for name, value in flat_model.shapes.site_values.items()
        if name not in FactorParameters._fields and any(map(is_row_axis, value.shape))
    ]


def find_row_sites(flat_model: FlatModel) -> list[str]:
    """Return the sample sites and deterministic sites that grow with the rows. Use it in a float64 scope."""
    arrays = flat_model.data.arrays
    if arrays.raw_rows is None:
        return []
    n, D = arrays.raw_rows.shape
    try:
        shapes, _ = flat_model.trace_shapes(arrays._replace(raw_rows=np.broadcast_to(0.0, (2 * n, D))))
    except TypeError, ValueError, IndexError, AssertionError:
        # The model fixes the row count, for example by a constant offset for each row.
        return _find_sites_by_length(flat_model, n, D)
    # A loop over the rows adds sites whose names differ from earlier ones only in the row's index.
    site_values = flat_model.shapes.site_values
    added_stems = {_remove_digits(name) for name in shapes.site_values.keys() - site_values.keys()}
    return [
        name
        for name, value in site_values.items()
        if _remove_digits(name) in added_stems or shapes.site_values[name].shape != value.shape
    ]


def validate_no_latent_row_sites(flat_model: FlatModel) -> None:
    """Raise `LatentRowSitesError` if the model samples a site that grows with the rows."""
    site_names = [name for name in find_row_sites(flat_model) if name in flat_model.sites]
    if site_names:
        raise LatentRowSitesError(
            f"The model in prior= samples a value for each row at the site(s) {format_labels(site_names)}. "
            "The joint mode over these and W inflates the loadings, and is not the MAP. Integrate them out, "
            "as data.observe(W, mu, sigma) does for normal rows, or draw the posterior with sample."
        )
