"""An explicit distribution for each parameter, in the data's units. The Laplace prior gives a sparse MAP."""

import numpyro
import numpyro.distributions as dist


def model(data, rank):
    # Scaling by each column's standard deviation makes the prior independent of the units.
    scale = data.scale
    W = numpyro.sample("W", dist.Laplace(0, 0.3 * scale[:, None]).expand((len(scale), rank)))
    mu = numpyro.sample("mu", dist.Normal(data.mean, 10 * scale))
    sigma = numpyro.sample("sigma", dist.Gamma(2, 2 / scale))
    data.observe(W, mu, sigma)
