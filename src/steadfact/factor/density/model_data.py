"""The `data` argument of a NumPyro model `model(data, rank)`."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.typing import ArrayLike
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.data.labels import format_labels
from steadfact.factor.density.likelihood import ModelArrays, compute_log_likelihood
from steadfact.factor.parameters import FactorParameters, Hyperparameters
from steadfact.numerics.typing import AnyArray, Scalar

#: The site that `ModelData.observe` adds. A model without it has a custom likelihood.
LIKELIHOOD_SITE = "steadfact/likelihood"
#: The site of the rows' factor scores, which `ModelData.observe` samples if `latent=True`.
SCORES_SITE = "z"


class RawRowsRequiredError(Exception):
    """The model read `data.Y`, but `ModelArrays.raw_rows` is None. `FlatModel` then loads the rows."""


@dataclass(eq=False, repr=False, kw_only=True)
class ModelData:
    """The `data` of `model(data, rank)`. Constant columns are excluded, and D counts the others.

    The model is traced, so `n`, `mean`, `scale`, `prior` and `Y` hold JAX values. Each run of the model
    receives a new instance.

    Attributes
    ----------
    columns : Index
        The labels of all columns, including the constant ones. For an array, their positions.
    isotropic : bool
        Whether all variables share one σ.
    anchors : callable
        Maps a rank to the labels of the variables that best distinguish that many factors.
    """

    columns: pd.Index
    isotropic: bool
    anchors: Callable[[int], pd.Index]

    # The remaining fields are for steadfact, not for models.
    arrays: ModelArrays
    is_varying: NDArray[np.bool_]  # For each of `columns`.
    load_raw_rows: Callable[[], NDArray]
    needs_learned_scale: bool = False
    allows_latent_scores: bool = False  # Whether `observe(latent=True)` samples z.

    # What the model did during one run. `run_model` returns it.
    _observed_parameters: FactorParameters | None = field(default=None, init=False)
    _has_learned_scale: bool = field(default=False, init=False)

    @property
    def n(self) -> Scalar:
        """The number of rows."""
        return self.arrays.n

    @property
    def mean(self) -> Float[AnyArray, " D"]:
        """The mean of each variable."""
        return self.arrays.mean

    @property
    def scale(self) -> Float[AnyArray, " D"]:
        """The standard deviation of each variable."""
        return self.arrays.scale

    @property
    def prior(self) -> Hyperparameters:
        """The settings of `Prior`, with an entry for each variable."""
        return self.arrays.prior

    @property
    def variables(self) -> pd.Index:
        """The labels of the D varying columns."""
        return self.columns[self.is_varying]

    @property
    def learn_scale(self) -> bool:
        """Whether the rows are too few for a posterior under a fixed loading scale."""
        self._has_learned_scale = self.needs_learned_scale
        return self.needs_learned_scale

    @property
    def Y(self) -> Float[AnyArray, "n D"]:
        """The raw rows, with NaN for a missing cell, for a model with a custom likelihood."""
        if self.arrays.raw_rows is None:
            raise RawRowsRequiredError
        return self.arrays.raw_rows

    def positions(self, labels: Iterable[Hashable]) -> NDArray[np.intp]:
        """Return the indices of labeled columns in `variables`.

        Parameters
        ----------
        labels : iterable
            Labels from `columns`.

        Returns
        -------
        ndarray of int
            An index for each label, except for those of constant columns.
        """
        labels = list(labels)
        if self.columns.has_duplicates:
            raise ValueError("The prior names variables, and the data's names repeat. Make them unique.")
        unknown_labels = [label for label in labels if label not in self.columns]
        if unknown_labels:
            raise ValueError(f"The prior names {format_labels(unknown_labels)}, which the data do not have.")
        indices = self.variables.get_indexer(pd.Index(labels))
        return indices[indices >= 0]

    def observe(
        self,
        W: ArrayLike,
        mu: ArrayLike,
        sigma: ArrayLike,
        correlation: ArrayLike | None = None,
        *,
        latent: bool = False,
    ) -> None:
        """Add the likelihood of rows y ~ Normal(W z + mu, sigma), with z ~ Normal(0, `correlation`).

        z is integrated out, so on complete data the cost does not grow with n.

        Parameters
        ----------
        W : array of shape (D, rank)
            The loadings.
        mu, sigma : float or array of shape (D,)
            The means and the noise standard deviations.
        correlation : array of shape (rank, rank), optional
            The covariance of z. By default, the identity.
        latent : bool, default False
            Whether a posterior samples a site "z" with a row for each data row. It is ignored for the MAP,
            for tempered rows and for a covariance matrix.
        """
        if self._observed_parameters is not None:
            raise ValueError("The model calls data.observe twice, which would count the data twice.")
        parameters = FactorParameters.from_model_values(W, mu, sigma, correlation, len(self.variables))
        self._observed_parameters = parameters
        if latent and self.allows_latent_scores:
            _observe_with_latent_scores(self.Y, parameters.to_uncorrelated())
        else:
            numpyro.factor(LIKELIHOOD_SITE, compute_log_likelihood(self.arrays, parameters))


def _observe_with_latent_scores(Y: Float[AnyArray, "n D"], parameters: FactorParameters) -> None:
    is_observed = ~jnp.isnan(Y)
    z = numpyro.sample(SCORES_SITE, dist.Normal().expand((len(Y), parameters.W.shape[1])))
    cell_distribution = dist.Normal(z @ parameters.W.T + parameters.mu, parameters.sigma).mask(is_observed)
    numpyro.sample(LIKELIHOOD_SITE, cell_distribution, obs=jnp.where(is_observed, Y, parameters.mu))


#: A NumPyro model. Its return value is ignored.
type ModelFunction = Callable[[ModelData, int], object]


class ModelOutput(NamedTuple):
    """The result of one run of a model."""

    parameters: FactorParameters  # The arguments of `observe`, or else the sites with the fields' names.
    has_learned_scale: bool  # Whether the model read `learn_scale`, and it was true.


def run_model(model: ModelFunction, data: ModelData, rank: int, arrays: ModelArrays) -> ModelOutput:
    """Run `model` under the active NumPyro handlers, on a copy of `data` that holds `arrays`."""
    data = replace(data, arrays=arrays)
    with numpyro.handlers.trace() as sites:
        model(data, rank)
    parameters = data._observed_parameters
    if parameters is None:
        missing_sites = [name for name in ("W", "mu", "sigma") if name not in sites]
        if missing_sites:
            raise ValueError(
                f"The model neither calls data.observe(W, mu, sigma) nor has the sites {missing_sites}."
            )
        if arrays.raw_rows is None:
            raise ValueError("The model ignores the data: end it with data.observe(W, mu, sigma).")
        Phi = sites["Phi"]["value"] if "Phi" in sites else None
        parameters = FactorParameters.from_model_values(
            sites["W"]["value"], sites["mu"]["value"], sites["sigma"]["value"], Phi, len(data.variables)
        )
    if parameters.W.shape[1] != rank:
        raise ValueError(f"The model's W has {parameters.W.shape[1]} column(s), and the rank is {rank}.")
    return ModelOutput(parameters=parameters, has_learned_scale=data._has_learned_scale)
