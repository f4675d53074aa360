"""Building blocks for a NumPyro model `model(data, rank)`. All values are in the data's units.

`normal`, `ard`, `horseshoe`, `mean` and `noise` return distributions. `pattern`, `triangular`, `orthogonal`
and `correlation` sample their own sites and return the value. D is the number of varying columns, and s is
a column's standard deviation.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from steadfact.data.labels import format_labels
from steadfact.factor.priors.defaults import LEARNED_LOADING_SCALE, compute_ard_loading_scale
from steadfact.factor.priors.distributions import GriddedHorseshoe, MatrixT

if TYPE_CHECKING:
    from steadfact.factor.density.model_data import ModelData


def _can_expand(distribution: dist.Distribution, shape: tuple[int, ...]) -> bool:
    """Return whether broadcasting the batch axes of `distribution` gives samples of `shape`."""
    sample_shape = distribution.shape()
    if len(sample_shape) > len(shape):
        return False
    batch_ndim = len(shape) - len(distribution.event_shape)
    size_pairs = zip(reversed(sample_shape), reversed(shape), strict=False)
    is_broadcastable = all(size in (1, expected_size) for size, expected_size in size_pairs)
    return is_broadcastable and distribution.event_shape == shape[batch_ndim:]


def site(
    name: str,
    prior: dist.Distribution | Callable[..., object],
    data: "ModelData",
    rank: int,
) -> Array:
    """Sample W, mu or sigma from a distribution that is broadcast to the parameter's shape.

    Parameters
    ----------
    name : {"W", "mu", "sigma"}
        The name of the site.
    prior : Distribution or callable
        The distribution, or a function `prior(data, rank)` that returns it.
    data : ModelData
        The model's first argument.
    rank : int
        The number of factors.

    Returns
    -------
    Array
        The value of the site.
    """
    D = len(data.variables)
    shape = {"W": (D, rank), "mu": (D,), "sigma": () if data.isotropic else (D,)}[name]
    distribution = prior if isinstance(prior, dist.Distribution) else prior(data, rank)
    if not isinstance(distribution, dist.Distribution):
        raise ValueError(f"The function for {name} must return a NumPyro distribution; got {distribution!r}.")
    if not _can_expand(distribution, shape):
        raise ValueError(
            f"The distribution for {name} has shape {distribution.shape()}, which does not broadcast to "
            f"{shape}. The data have {D} varying columns; constant columns are excluded."
        )
    batch_shape = shape[: len(shape) - len(distribution.event_shape)]
    return jnp.asarray(numpyro.sample(name, distribution.expand(batch_shape)))


def normal(data: "ModelData", rank: int) -> dist.Distribution:
    """Return `Prior`'s distribution for W, which is invariant under orthogonal rotations.

    Parameters
    ----------
    data : ModelData
        The model's first argument.
    rank : int
        The number of factors.

    Returns
    -------
    Distribution
        Over D × `rank` matrices. It is normal, except in a posterior with too few rows for a fixed loading
        scale, where it is `ARD`'s matrix t distribution.
    """
    if data.learn_scale:
        return MatrixT(LEARNED_LOADING_SCALE * data.scale, rank)
    return dist.Normal(0.0, data.prior.loading_scale[:, None]).expand((len(data.variables), rank))


def ard(data: "ModelData", rank: int, scale: ArrayLike | None = None) -> dist.Distribution:
    """Return `ARD`'s distribution for W.

    Parameters
    ----------
    data : ModelData
        The model's first argument.
    rank : int
        The number of factors.
    scale : float or array of shape (D,), optional
        `ARD`'s `loading_scale`. The default is s / √n.

    Returns
    -------
    Distribution
        Over D × `rank` matrices.
    """
    if scale is None:
        scale = data.scale * compute_ard_loading_scale(data.n)
    return MatrixT(scale * jnp.ones(len(data.variables)), rank)


def horseshoe(
    data: "ModelData", rank: int, slab: ArrayLike | None = None, sparsity: ArrayLike | None = None
) -> dist.Distribution:
    """Return `Horseshoe`'s distribution for W.

    Parameters
    ----------
    data : ModelData
        The model's first argument.
    rank : int
        The number of factors.
    slab : float or array of shape (D,), optional
        The largest prior standard deviation of a loading. The default is s.
    sparsity : float, optional
        The half-Cauchy scale of each factor's τ, below 1. The default is 1 / (D n √n).

    Returns
    -------
    Distribution
        Over D × `rank` matrices.
    """
    D = len(data.variables)
    row_scales = (data.scale if slab is None else slab) * jnp.ones(D)
    if sparsity is None:
        # With a larger value, a surplus factor loads on one variable, which is equivalent to noise.
        sparsity = data.n**-1.5 / D
    # The spike is half as wide as the standard error of a zero loading.
    return GriddedHorseshoe(row_scales, rank, sparsity, spike=data.n**-0.5 / 2)


def mean(data: "ModelData") -> dist.Distribution:
    """Return `Prior`'s distribution for μ.

    Parameters
    ----------
    data : ModelData
        The model's first argument.

    Returns
    -------
    Distribution
        Normal, with shape (D,).
    """
    return dist.Normal(data.prior.mean_location, data.prior.mean_scale)


def noise(data: "ModelData") -> dist.Distribution:
    """Return `Prior`'s distribution for σ, whose square is inverse-gamma.

    Parameters
    ----------
    data : ModelData
        The model's first argument.

    Returns
    -------
    Distribution
        With shape (D,), or scalar for isotropic noise.
    """
    index = 0 if data.isotropic else slice(None)
    variance = dist.InverseGamma(data.prior.noise_shape[index], data.prior.noise_scale[index])
    return dist.TransformedDistribution(variance, dist.transforms.PowerTransform(0.5))


def _sample_unrestricted_loadings(data: ModelData, rank: int) -> Float[Array, "D L"]:
    """Sample from `normal`. The site "free" holds the loadings divided by each row's scale."""
    D = len(data.variables)
    if data.learn_scale:
        standard_distribution: dist.Distribution = MatrixT(jnp.ones(D), rank)
        row_scales = LEARNED_LOADING_SCALE * data.scale[:, None]
    else:
        standard_distribution = dist.Normal().expand((D, rank))
        row_scales = data.prior.loading_scale[:, None]
    return jnp.asarray(numpyro.sample("free", standard_distribution) * row_scales)


def _record_loadings(W: Float[Array, "D L"]) -> Float[Array, "D L"]:
    return jnp.asarray(numpyro.deterministic("W", W))


def pattern(data: "ModelData", rank: int, factors: Sequence[Iterable[Hashable]]) -> Float[Array, "D L"]:
    """Sample W with `normal` loadings for the variables that each factor lists, and zeros elsewhere.

    Parameters
    ----------
    data : ModelData
        The model's first argument.
    rank : int
        The number of factors, which must equal `len(factors)`.
    factors : sequence of sequences
        The labels of each factor's variables.

    Returns
    -------
    Array of shape (D, rank)
        The loadings, which are also recorded as the site "W".
    """
    if len(factors) != rank:
        raise ValueError(f"The pattern has {len(factors)} factor(s), so it cannot be fitted at rank {rank}.")
    free_mask = np.zeros((len(data.variables), rank))
    for factor_index, labels in enumerate(factors):
        free_mask[data.positions(labels), factor_index] = 1
    return _record_loadings(_sample_unrestricted_loadings(data, rank) * free_mask)


def triangular(
    data: "ModelData", rank: int, anchors: Iterable[Hashable] | None = None
) -> Float[Array, "D L"]:
    """Sample W with lower-triangular anchor rows, a half-normal diagonal, and `normal` loadings elsewhere.

    Parameters
    ----------
    data : ModelData
        The model's first argument.
    rank : int
        The number of factors.
    anchors : sequence, optional
        The label of one variable for each factor. The default is `data.anchors(rank)`.

    Returns
    -------
    Array of shape (D, rank)
        The loadings, which are also recorded as the site "W".
    """
    labels = list(data.anchors(rank) if anchors is None else anchors)
    anchor_rows = data.positions(labels)
    if len(set(anchor_rows)) != rank or len(anchor_rows) != rank:
        raise ValueError(
            f"Rank {rank} needs {rank} different anchors that vary; got {format_labels(labels)}."
        )
    free_mask = np.ones((len(data.variables), rank))
    free_mask[anchor_rows] = np.tri(rank)
    W = _sample_unrestricted_loadings(data, rank) * free_mask
    # Reflecting the columns lets a sampler cross zero, which mixes better than a positivity constraint.
    signs = jnp.where(W[anchor_rows, np.arange(rank)] < 0, -1, 1)
    return _record_loadings(W * signs)


def orthogonal(data: "ModelData", rank: int) -> Float[Array, "D L"]:
    """Sample `normal` loadings and rotate them to their principal axes, so the columns are orthogonal.

    Parameters
    ----------
    data : ModelData
        The model's first argument.
    rank : int
        The number of factors.

    Returns
    -------
    Array of shape (D, rank)
        The loadings in order of decreasing norm, which are also recorded as the site "W".
    """
    W = _sample_unrestricted_loadings(data, rank)
    # The likelihood is invariant under rotation, so its gradient need not pass through the eigenvectors.
    eigenvectors = jnp.linalg.eigh(jax.lax.stop_gradient(W.T @ W)).eigenvectors[:, ::-1]
    signs = jnp.where(eigenvectors.diagonal() < 0, -1, 1)
    return _record_loadings(W @ (eigenvectors * signs))


def correlation(rank: int, concentration: float = 1.0) -> Float[Array, "L L"] | None:
    """Sample the factor correlation matrix Φ from the LKJ prior, as the site "Phi".

    Parameters
    ----------
    rank : int
        The number of factors.
    concentration : float, default 1.0
        At 1, the prior is uniform over correlation matrices. Larger values favor the identity.

    Returns
    -------
    Array of shape (rank, rank) or None
        Φ, or None if `rank` is 1.
    """
    if rank == 1:
        return None
    return jnp.asarray(numpyro.sample("Phi", dist.LKJ(rank, concentration)))
