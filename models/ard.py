"""Automatic relevance determination: if the rank is too high, the surplus factors shrink to zero."""

import numpyro

from steadfact import blocks


def model(data, rank):
    W = numpyro.sample("W", blocks.ard(data, rank))
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    data.observe(W, mu, sigma)
