"""The log likelihood, the factor scores and simulated rows under each draw."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadfact.factor.em.steps import compute_cholesky
from steadfact.factor.parameters import FactorParameters, compute_uncorrelated_loadings
from steadfact.metrics.row_density import compute_log_densities, compute_row_posteriors
from steadfact.numerics.chunking import iterate_chunks
from steadfact.numerics.jit_cache import jit_with_lru_cache
from steadfact.numerics.threading import map_partitions

# A compiled call processes a chunk of rows under a chunk of draws. Both are padded to a fixed size, so that
# one compilation serves all chunks. The sizes are heuristic: a chunk of rows should fit in the CPU cache.
_MAX_CHUNK_ENTRIES = 2**16
_MIN_CHUNK_ROWS = 16
_MAX_CHUNK_ROWS = 512
_CHUNK_DRAWS = 50

# Receives the rows as columns with zeros in missing cells, their mask or None, one draw, and noise or None.
type _RowKernel = Callable[[Array, Array | None, FactorParameters, Array | None], Array]


def _compute_deviations(
    Y: Float[Array, "D n"], is_observed: Float[Array, "D n"] | None, parameters: FactorParameters
) -> Float[Array, "D n"]:
    deviations = Y - parameters.mu[:, None]
    return deviations if is_observed is None else deviations * is_observed


def _evaluate_log_densities(
    Y: Float[Array, "D n"],
    is_observed: Float[Array, "D n"] | None,
    parameters: FactorParameters,
    _: Array | None,
) -> Float[Array, " n"]:
    deviations = _compute_deviations(Y, is_observed, parameters)
    W = parameters.to_uncorrelated().W
    sigma2 = parameters.sigma**2
    posteriors = compute_row_posteriors(deviations, is_observed, W, sigma2)
    return jnp.asarray(compute_log_densities(deviations, is_observed, W, sigma2, posteriors))


def _transform_noise_to_scores(
    Y: Float[Array, "D n"],
    is_observed: Float[Array, "D n"] | None,
    parameters: FactorParameters,
    noise: Float[Array, "L n"] | None,
) -> Float[Array, "n L"]:
    assert noise is not None
    deviations = _compute_deviations(Y, is_observed, parameters)
    W = parameters.to_uncorrelated().W
    posteriors = compute_row_posteriors(deviations, is_observed, W, parameters.sigma**2)
    z = (compute_cholesky(jnp.asarray(posteriors.Sigma_z).T) * noise.T[:, None]).sum(-1) + posteriors.E.T
    return z if parameters.Phi is None else z @ compute_cholesky(jnp.asarray(parameters.Phi)).T


@partial(jit_with_lru_cache, static_count=1)
def _map_draws(
    kernel: _RowKernel, Y: Array, is_observed: Array | None, draws: FactorParameters, noise: Array | None
) -> Array:
    return jax.lax.map(lambda draw_and_noise: kernel(Y, is_observed, *draw_and_noise), (draws, noise))


def _apply_row_kernel(
    kernel: _RowKernel, Y: Float[np.ndarray, "n D"], parameters: FactorParameters, seed: int | None
) -> Float[np.ndarray, "chain draw n ..."]:
    """Apply `kernel` to each row under each draw. With a `seed`, it maps L normal variates to L values."""
    chain_count, draw_count, D, L = parameters.W.shape
    total_count = chain_count * draw_count
    flat_draws = jax.tree.map(lambda values: values.reshape(total_count, *values.shape[2:]), parameters)
    results = np.empty((total_count, len(Y)) if seed is None else (total_count, len(Y), L))

    # Complete rows have separate chunks, because they share one posterior covariance.
    has_missing = np.isnan(Y).any(1)
    chunk_size = int(np.clip(min(_MAX_CHUNK_ENTRIES // D, len(Y)), _MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS))
    row_chunks = [
        row_indices[chunk]
        for row_indices in (np.flatnonzero(~has_missing), np.flatnonzero(has_missing))
        for chunk in iterate_chunks(len(row_indices), chunk_size)
    ]

    def process_rows(row_indices: np.ndarray) -> None:
        columns = Y[np.resize(row_indices, chunk_size)].T
        is_observed = 1.0 - np.isnan(columns) if has_missing[row_indices[0]] else None
        columns = np.nan_to_num(columns)
        # Each chunk has a separate generator, so that the result does not depend on the number of threads.
        rng = None if seed is None else np.random.default_rng([seed, int(row_indices[0])])
        for chunk in iterate_chunks(total_count, _CHUNK_DRAWS):
            draw_indices = np.arange(chunk.start, chunk.stop)
            take_padded = partial(np.take, indices=np.resize(draw_indices, _CHUNK_DRAWS), axis=0)
            draws = jax.tree.map(take_padded, flat_draws)
            noise = None if rng is None else rng.standard_normal((_CHUNK_DRAWS, L, chunk_size))
            with jax.enable_x64(True):
                padded_results = np.asarray(_map_draws(kernel, columns, is_observed, draws, noise))
            results[chunk, row_indices] = padded_results[: len(draw_indices), : len(row_indices)]

    def process_partition(partition: slice) -> None:
        for row_indices in row_chunks[partition]:
            process_rows(row_indices)

    map_partitions(process_partition, len(row_chunks), results.size * D)
    return results.reshape(chain_count, draw_count, *results.shape[1:])


def compute_row_log_likelihoods(
    Y: Float[np.ndarray, "n D"], parameters: FactorParameters
) -> Float[np.ndarray, "chain draw n"]:
    """Return the log density of each row's observed cells, with z integrated out."""
    return _apply_row_kernel(_evaluate_log_densities, Y, parameters, None)


def draw_scores(
    Y: Float[np.ndarray, "n D"], parameters: FactorParameters, seed: int
) -> Float[np.ndarray, "chain draw n L"]:
    """Draw each row's z from its conditional distribution under each draw of the parameters."""
    return _apply_row_kernel(_transform_noise_to_scores, Y, parameters, seed)


def simulate_rows(
    row_count: int, parameters: FactorParameters, seed: int
) -> Float[np.ndarray, "chain draw n D"]:
    """Draw `row_count` new rows under each draw of the parameters."""
    chain_count, draw_count, D, L = parameters.W.shape
    W = compute_uncorrelated_loadings(parameters.W, parameters.Phi)
    Y = np.empty((chain_count, draw_count, row_count, D))
    indices = list(np.ndindex(chain_count, draw_count))

    def simulate_partition(partition: slice) -> None:
        for index in indices[partition]:
            rng = np.random.default_rng([seed, *index])
            means = rng.standard_normal((row_count, L)) @ W[index].T + parameters.mu[index]
            Y[index] = means + parameters.sigma[index] * rng.standard_normal((row_count, D))

    map_partitions(simulate_partition, len(indices), Y.size)
    return Y
