"""A custom likelihood: Student's t for complete rows, which is less sensitive to outliers."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from steadfact import blocks


def model(data, rank):
    W = numpyro.sample("W", blocks.normal(data, rank))
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    degrees_of_freedom = numpyro.sample("freedom", dist.Gamma(2, 0.1))
    scale_cholesky = jnp.linalg.cholesky(W @ W.T + jnp.eye(len(W)) * sigma**2)
    numpyro.sample("Y", dist.MultivariateStudentT(degrees_of_freedom, mu, scale_cholesky), obs=data.Y)
