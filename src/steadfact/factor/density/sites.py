"""The mapping between a flat position vector and the sample sites of a NumPyro model."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import IdentityTransform, Transform

from steadfact.numerics.typing import AnyArray, Scalar

# Replaces a bound that a support does not have. It stays finite under the arithmetic below.
_LARGE_BOUND = 1e200
# The density may be zero on a bound, so bounds are moved inward by a few units in the last place,
_RELATIVE_BOUND_MARGIN = 1e-15
# and by this much where the bound is zero.
_ABSOLUTE_BOUND_MARGIN = 1e-200


class SiteLayout(NamedTuple):
    """Where a sample site is in the position vector."""

    coordinates: slice
    shape: tuple[int, ...]  # Of the site's value.
    is_untransformed: bool  # Whether the coordinates equal the value.
    is_positive: bool  # Whether the support has a lower bound and no upper bound.


def _get_base_support(support: constraints.Constraint) -> constraints.Constraint:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def _compute_interior_bounds(support: constraints.Constraint) -> tuple[Scalar, Scalar]:
    lower = getattr(support, "lower_bound", -_LARGE_BOUND)
    upper = getattr(support, "upper_bound", _LARGE_BOUND)
    return (
        lower + _RELATIVE_BOUND_MARGIN * abs(lower) + _ABSOLUTE_BOUND_MARGIN,
        upper - _RELATIVE_BOUND_MARGIN * abs(upper) - _ABSOLUTE_BOUND_MARGIN,
    )


def _fill_with_prior_mean(
    coordinates: AnyArray, distribution: Distribution, transform: Transform, shape: tuple[int, ...]
) -> Array:
    """Replace NaN coordinates by those of the distribution's mean, or by 0 if it has no finite mean."""
    try:
        mean = distribution.mean
    except NotImplementedError:
        mean = jnp.nan
    mean_coordinates = transform.inv(jax.lax.stop_gradient(mean + jnp.zeros(shape)))
    defaults = jnp.where(jnp.isfinite(mean_coordinates), mean_coordinates, 0)
    return jnp.where(jnp.isnan(coordinates), defaults, coordinates)


class SiteSubstitution:
    """A `substitute_fn` for one run of a model. It reads each sample site from a position vector.

    Parameters
    ----------
    position : array of shape (P,), or None
        Unconstrained coordinates. None means zeros, for the run that determines P.
    site_values : mapping or None
        A value for each site, whose finite entries override `position`. If it is not None, entries that are
        NaN in both get the site's prior mean.
    bounds_loadings : bool
        Whether a site "W" with a bounded support stays untransformed and gets box bounds.
    """

    def __init__(
        self,
        position: Float[AnyArray, " P"] | None,
        site_values: Mapping[str, AnyArray] | None,
        bounds_loadings: bool,
    ) -> None:
        self._position = position
        self._site_values = site_values
        self._bounds_loadings = bounds_loadings
        # Each has an entry for each site that has been sampled so far.
        self.layouts: dict[str, SiteLayout] = {}
        self.coordinates: list[AnyArray] = []
        self.lower_bounds: list[Array] = []
        self.upper_bounds: list[Array] = []
        self.log_jacobians: list[Array] = []

    def __call__(self, site: Mapping[str, Any]) -> Array | None:
        """Return the value of a latent sample site, and None for any other NumPyro message."""
        if site["type"] == "param":
            raise ValueError(f"The model's {site['name']!r} is a numpyro.param. Give it a prior instead.")
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if site["fn"].support.is_discrete:
            raise ValueError(f"The model's site {site['name']!r} is discrete. Sum it out of the density.")
        return self._read_site(site["name"], site["fn"], site["kwargs"].get("sample_shape", ()))

    def _read_site(self, name: str, distribution: Distribution, sample_shape: tuple[int, ...]) -> Array:
        support = _get_base_support(distribution.support)
        has_lower_bound = hasattr(support, "lower_bound")
        has_upper_bound = hasattr(support, "upper_bound")
        has_box_bounds = self._bounds_loadings and name == "W" and (has_lower_bound or has_upper_bound)
        lower, upper = _compute_interior_bounds(support) if has_box_bounds else (-np.inf, np.inf)
        is_untransformed = bool(has_box_bounds or support == constraints.real)
        transform = IdentityTransform() if is_untransformed else biject_to(distribution.support)

        shape = distribution.shape(sample_shape)
        coordinate_shape = transform.inverse_shape(shape)
        offset = sum(map(len, self.coordinates))
        layout = SiteLayout(
            coordinates=slice(offset, offset + prod(coordinate_shape)),
            shape=shape,
            is_untransformed=is_untransformed,
            is_positive=has_lower_bound and not has_upper_bound,
        )
        coordinates: AnyArray
        if self._position is None:
            coordinates = jnp.zeros(coordinate_shape)
        else:
            coordinates = self._position[layout.coordinates].reshape(coordinate_shape)
        if self._site_values is not None:
            coordinates = _fill_with_prior_mean(coordinates, distribution, transform, shape)
            requested = transform.inv(self._site_values[name])
            if has_box_bounds:
                requested = jnp.clip(requested, lower, upper)
            # A constant shift keeps the derivative with respect to the position.
            shift = jnp.where(jnp.isfinite(requested), requested - coordinates, 0)
            coordinates += jax.lax.stop_gradient(shift)
        value = transform(coordinates)

        self.layouts.setdefault(name, layout)
        self.coordinates.append(coordinates.ravel())
        self.lower_bounds.append(jnp.full(coordinate_shape, lower).ravel())
        self.upper_bounds.append(jnp.full(coordinate_shape, upper).ravel())
        self.log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(coordinates, value)))
        return value
