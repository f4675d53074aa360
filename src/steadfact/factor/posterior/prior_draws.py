"""Draws from the prior of a posterior's model."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from steadfact.factor.density.flat_model import FlatModel
from steadfact.factor.density.likelihood import ModelArrays
from steadfact.factor.density.row_sites import find_row_sites
from steadfact.factor.posterior.draws import Draws
from steadfact.factor.posterior.log_density import PARAMETER_SITES, build_flat_model
from steadfact.factor.posterior.posterior_data import PosteriorData
from steadfact.factor.posterior.sampler_inputs import SamplerInputs
from steadfact.factor.problem import FactorProblem
from steadfact.numerics.jit_cache import jit_with_lru_cache
from steadfact.protocol import make_full_data_job


def _restore_sampler_inputs(posterior: PosteriorData) -> SamplerInputs:
    """Rebuild the inputs from the training data, because the prior's default settings depend on them."""
    fit = posterior.map
    problem = FactorProblem(posterior.model, fit.training_data, fit.variables)
    job = make_full_data_job(problem, fit.rank, posterior.seed)
    return SamplerInputs(
        problem=problem,
        job=job,
        standardized_problem=problem.standardize_jobs([job], [0])[0],
        modes=(fit,),
        effective_size=posterior.effective_size,
        chain_count=posterior.sample_shape[0],
    )


@partial(jit_with_lru_cache, static_count=2)
def _sample_model(
    flat_model: FlatModel, row_sites: frozenset[str], arrays: ModelArrays, keys: Array
) -> Draws:
    parameters, all_sites = jax.vmap(jax.vmap(partial(flat_model.draw_prior, arrays)))(keys)
    omitted_sites = PARAMETER_SITES | row_sites
    sites: dict = {name: values for name, values in all_sites.items() if name not in omitted_sites}
    return Draws(parameters=parameters, sites=sites, statistics={})


def draw_prior(posterior: PosteriorData, sample_shape: tuple[int, ...], seed: int) -> Draws:
    """Return prior draws with the leading axes `sample_shape`, (chain, draw). They are not aligned."""
    inputs = _restore_sampler_inputs(posterior)
    with jax.enable_x64(True):
        flat_model = build_flat_model(inputs)
        keys = jax.random.split(jax.random.key(seed), sample_shape)
        row_sites = frozenset(find_row_sites(flat_model))
        return jax.tree.map(np.asarray, _sample_model(flat_model, row_sites, flat_model.data.arrays, keys))
