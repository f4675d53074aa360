"""Loadings whose anchor rows are lower-triangular, with a positive diagonal."""

import numpyro

from steadfact import blocks


def model(data, rank):
    # Anchors with small or collinear loadings identify the rotation poorly. Or list the labels: ["x1", "x4"].
    W = blocks.triangular(data, rank, anchors=data.anchors(rank))
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    data.observe(W, mu, sigma)
