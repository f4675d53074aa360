"""The prior on W, μ and σ. It is conjugate unless a distribution replaces one of its parts.

`blocks` imports NumPyro, which a conjugate fit does not need, so methods import it when they are traced.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from steadfact.data.labels import format_labels
from steadfact.data.validation.arrays import MAX_MAGNITUDE, freeze_array
from steadfact.factor.parameters import Hyperparameters
from steadfact.factor.priors import defaults
from steadfact.results.state import register_saved_type

if TYPE_CHECKING:
    from steadfact.factor.density.model_data import ModelData

#: A number, a number for each variable, or numbers for some variables by label.
type HyperparameterValue = ArrayLike | Mapping[Hashable, float] | pd.Series

#: The keys of a prior's saved state, which are also its constructor's arguments.
SAVED_PRIOR_FIELDS = (
    "loading_scale",
    "mean_location",
    "mean_scale",
    "noise_shape",
    "noise_scale",
    "W",
    "mu",
    "sigma",
)

# A distribution for a site replaces these hyperparameters.
_HYPERPARAMETERS_BY_SITE = {
    "W": ("loading_scale",),
    "mu": ("mean_location", "mean_scale"),
    "sigma": ("noise_shape", "noise_scale"),
}


def _validate_hyperparameter(
    name: str, specification: HyperparameterValue
) -> float | tuple[float, ...] | dict[Hashable, float]:
    """Return a copy of `specification` that holds Python floats."""
    items = list(specification.items()) if isinstance(specification, Mapping | pd.Series) else None
    numbers = np.asarray(specification if items is None else [number for _, number in items])
    is_location = name == "mean_location"
    lower_bound = -MAX_MAGNITUDE if is_location else 0
    is_numeric = numbers.dtype.kind in "iuf" and numbers.ndim <= 1
    if not (is_numeric and ((lower_bound < numbers) & (numbers < np.inf)).all()):
        requirement = "a finite number" if is_location else "a finite number above zero"
        raise ValueError(
            f"{name} must be {requirement}, one for each variable, or a mapping from variables to such "
            f"numbers; got {specification!r}."
        )
    floats = numbers.astype(float).tolist()
    if items is not None:
        return {label: number for (label, _), number in zip(items, floats, strict=True)}
    return tuple(floats) if numbers.ndim else floats


def validate_entry_count(name: str, values: tuple[float, ...], variable_count: int) -> None:
    """Raise ValueError unless the hyperparameter `name` has one of `values` for each variable."""
    if len(values) != variable_count:
        raise ValueError(f"The prior's {name} has {len(values)} entries for {variable_count} variables.")


def _expand_hyperparameter(
    name: str, specification: object, default: Float[np.ndarray, " D"], variables: pd.Index | None
) -> Float[np.ndarray, " D"]:
    """Return a value for each variable: that of the validated `specification`, or else the `default`."""
    values = default.copy()
    if isinstance(specification, dict):
        labels = range(len(values)) if variables is None else variables
        label_set = set(labels)
        unknown_labels = [label for label in specification if label not in label_set]
        if unknown_labels:
            raise ValueError(
                f"The prior's {name} names {format_labels(unknown_labels)}, which the data do not have."
            )
        values[:] = [specification.get(label, value) for label, value in zip(labels, default, strict=True)]
    elif specification is not None:
        if isinstance(specification, tuple):
            validate_entry_count(name, specification, len(values))
        values[:] = specification
    return freeze_array(values)


@register_saved_type("prior", fields=SAVED_PRIOR_FIELDS)
@dataclass(frozen=True, kw_only=True)
class Prior:
    """Independent priors on each variable's loadings, mean and noise.

    The distributions are::

        W[d, l] ~ Normal(0, loading_scale[d])
        μ[d]    ~ Normal(mean_location[d], mean_scale[d])
        σ[d]²   ~ InverseGamma(noise_shape[d], noise_scale[d])

    The MAP is the mode over W, μ and σ (not σ²), so the last line contributes the density
    σ^(−2·noise_shape − 1) · exp(−noise_scale / σ²). The prior is invariant under orthogonal rotations.

    Each hyperparameter is in the data's units. It is a number, a number for each variable, or a mapping
    from some variables' labels to numbers. Defaults depend on the column's mean and standard deviation s.

    Parameters
    ----------
    loading_scale : float, array_like or mapping, optional
        A standard deviation. The default is s, or s √(10 D / n) if there are fewer than 10 rows for each of
        the D variables.
    mean_location, mean_scale : float, array_like or mapping, optional
        A mean and a standard deviation. The defaults are the column's mean and 10 s.
    noise_shape, noise_scale : float, array_like or mapping, optional
        The defaults are 1 and 0.1 s². For isotropic noise, each is one number, and s is the smallest.
    W, mu, sigma : Distribution or callable, optional
        A NumPyro distribution that replaces the one above, in the data's units, or a function
        `(data, rank)` that returns one. It is broadcast to the parameter's shape.

    Examples
    --------
    >>> Prior(loading_scale={"height": 5}).loading_scale
    {'height': 5.0}
    """

    # Checkpoint digests depend on the names, order and defaults of these fields.
    loading_scale: HyperparameterValue | None = None
    mean_location: HyperparameterValue | None = None
    mean_scale: HyperparameterValue | None = None
    noise_shape: HyperparameterValue | None = None
    noise_scale: HyperparameterValue | None = None
    # NumPyro's distributions are callable too.
    W: Callable[..., object] | None = None
    mu: Callable[..., object] | None = None
    sigma: Callable[..., object] | None = None

    # True in a subclass that overrides `_sample_loadings`, where the argument `W` would have no effect.
    _overrides_loadings: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self._overrides_loadings and self.W is not None:
            raise ValueError(f"{type(self).__name__} is itself the prior on W. Use Prior(W=...) instead.")
        for site_name in _HYPERPARAMETERS_BY_SITE:
            self._validate_site(site_name)
        for name in Hyperparameters._fields:
            specification = getattr(self, name)
            if specification is not None:
                object.__setattr__(self, name, _validate_hyperparameter(name, specification))

    def _validate_site(self, site_name: str) -> None:
        distribution = getattr(self, site_name)
        if distribution is None:
            return
        if isinstance(distribution, type) or not callable(distribution):
            raise ValueError(
                f"{site_name} must be a NumPyro distribution, such as Laplace(0, 1), or a function "
                f"(data, rank) that returns one; got {distribution!r}."
            )
        for name in _HYPERPARAMETERS_BY_SITE[site_name]:
            if getattr(self, name) is not None:
                raise ValueError(f"The distribution for {site_name} replaces {name}. Pass only one of them.")

    @property
    def conjugate(self) -> bool:
        """Whether the prior is conjugate, so that EM can find the MAP."""
        return type(self) is Prior and self.W is None and self.mu is None and self.sigma is None

    def __call__(self, data: "ModelData", rank: int) -> None:
        """Run the prior and the likelihood as a NumPyro model.

        Parameters
        ----------
        data : ModelData
            The data, as every NumPyro model receives them.
        rank : int
            The number of factors.
        """
        from steadfact.factor.priors import blocks

        W = self._sample_loadings(data, rank)
        Phi = self._sample_correlation(rank)
        mu = blocks.site("mu", self.mu or blocks.mean(data), data, rank)
        sigma = blocks.site("sigma", self.sigma or blocks.noise(data), data, rank)
        data.observe(W, mu, sigma, Phi)

    def _sample_loadings(self, data: ModelData, rank: int) -> Float[Array, "D L"]:
        from steadfact.factor.priors import blocks

        return blocks.site("W", self.W or blocks.normal, data, rank)

    def _sample_correlation(self, rank: int) -> Float[Array, "L L"] | None:
        """Return Φ, or None for uncorrelated factors."""
        return None

    def _compute_default_loading_scale(self, row_count: int, variable_count: int) -> float:
        """Return the default `loading_scale`, in standard deviations."""
        return defaults.compute_normal_loading_scale(row_count, variable_count)

    def resolve_hyperparameters(
        self,
        n: int,
        mean: Float[np.ndarray, " D"],
        scale: Float[np.ndarray, " D"],
        variables: pd.Index | None,
        isotropic: bool = False,
    ) -> Hyperparameters:
        """Compute the hyperparameters for a data set, with the defaults filled in.

        Parameters
        ----------
        n : int
            The number of rows.
        mean, scale : ndarray of shape (D,)
            Each column's mean and standard deviation.
        variables : Index or None
            The column labels. If None, a mapping's keys are column indices.
        isotropic : bool, default False
            Whether all variables have the same noise variance.

        Returns
        -------
        Hyperparameters
            Read-only arrays with an entry for each variable.
        """
        noise_unit = scale
        if isotropic:
            if not all(
                isinstance(specification, float | None)
                for specification in (self.noise_shape, self.noise_scale)
            ):
                raise ValueError(
                    "Isotropic noise has one σ, so noise_shape and noise_scale must be single numbers."
                )
            noise_unit = np.full(len(scale), scale[scale > 0].min())
        varying_count = int(np.count_nonzero(scale))
        default_values = {
            "loading_scale": self._compute_default_loading_scale(n, varying_count) * scale,
            "mean_location": mean,
            "mean_scale": defaults.MEAN_SCALE * scale,
            "noise_shape": np.full(len(scale), defaults.NOISE_SHAPE),
            "noise_scale": defaults.NOISE_SCALE * noise_unit**2,
        }
        values = {
            name: _expand_hyperparameter(name, getattr(self, name), default, variables)
            for name, default in default_values.items()
        }
        return Hyperparameters(**values)
