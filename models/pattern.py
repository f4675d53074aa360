"""Confirmatory factor analysis: each variable loads on one factor, and the factors correlate."""

import numpy as np
import numpyro

from steadfact import blocks


def model(data, rank):
    # Adjacent columns load on one factor. Or list the labels: [["x1", "x2", "x3"], ["x4", "x5", "x6"]].
    factors = np.array_split(data.variables, rank)
    W = blocks.pattern(data, rank, factors)
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    data.observe(W, mu, sigma, blocks.correlation(rank, concentration=1))
