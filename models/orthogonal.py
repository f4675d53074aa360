"""Loadings with orthogonal columns in the data's units, in order of decreasing norm."""

import numpyro

from steadfact import blocks


def model(data, rank):
    W = blocks.orthogonal(data, rank)
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    data.observe(W, mu, sigma)
