"""The regularized horseshoe: most loadings, and all those of a surplus factor, are near zero."""

import numpyro

from steadfact import blocks


def model(data, rank):
    W = numpyro.sample("W", blocks.horseshoe(data, rank, slab=data.scale))
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    data.observe(W, mu, sigma)
