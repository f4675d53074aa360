"""Factor analysis with a sampled z for each row. Its cost grows with the number of rows."""

import numpyro

from steadfact import blocks


def model(data, rank):
    W = numpyro.sample("W", blocks.normal(data, rank))
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    data.observe(W, mu, sigma, latent=True)
