"""Factor analysis with z integrated out: the same model as `sf.Prior()`."""

import numpyro

from steadfact import blocks


def model(data, rank):
    W = numpyro.sample("W", blocks.normal(data, rank))
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    data.observe(W, mu, sigma)
