"""Compare effective draws per second with plain NumPyro's, and large posteriors with scikit-learn's fit.

    python benchmarks/posterior.py [--seed S] [small] [large]

Both parts take about five minutes. Each sampler runs in its own process. Memory is measured on Linux only.
"""

import argparse
import resource
import statistics
from typing import NamedTuple

import numpy as np
from factor_analysis import LONG_RECORDING_SIZE, RECORDING_SIZE, TableSize, simulate_table, time_sklearn_fit
from measure import describe_machine, run_in_subprocess, time_call

import steadfact as sf

SMALL_SIZE = TableSize(row_count=1000, variable_count=25, rank=4)
LARGE_INPUTS = [
    (RECORDING_SIZE, "dense"),
    (RECORDING_SIZE, "graded"),
    (RECORDING_SIZE, "simple"),
    (LONG_RECORDING_SIZE, "simple"),
]
# The first call compiles. The medians are over the others.
SMALL_CALL_COUNT = 6
LARGE_CALL_COUNT = 4
NUMPYRO_WARMUP_COUNT = 1000
NUMPYRO_DRAW_COUNT = 1000


class SamplerTiming(NamedTuple):
    min_ess: float
    seconds: float

    @property
    def ess_per_second(self):
        return self.min_ess / self.seconds


def compute_min_ess(W, mu, sigma):
    """Return ArviZ's smallest effective sample size over the entries of WWᵀ, μ and σ."""
    from arviz_stats import ess

    covariance_entries = (W @ W.mT)[..., *np.triu_indices(W.shape[2])]
    draws = np.concatenate([covariance_entries, mu, sigma], -1, dtype=float)
    return ess(draws, chain_axis=0, draw_axis=1).min()


def time_numpyro(seed):
    """Sample the same model with NumPyro's defaults. It has one chain, as more would run in sequence."""
    import jax
    import numpyro
    import numpyro.distributions as dist

    Y = simulate_table(SMALL_SIZE, "dense", seed)
    scale = Y.std(0)
    loadings_shape = (SMALL_SIZE.variable_count, SMALL_SIZE.rank)

    def define_model():
        W = numpyro.sample("W", dist.Normal(0, scale[:, None]).expand(loadings_shape))
        mu = numpyro.sample("mu", dist.Normal(Y.mean(0), 10 * scale))
        variance = numpyro.sample("variance", dist.InverseGamma(1, 0.1 * scale**2))
        numpyro.sample("Y", dist.LowRankMultivariateNormal(mu, W, variance), obs=Y)

    def run_chain():
        mcmc = numpyro.infer.MCMC(
            numpyro.infer.NUTS(define_model),
            num_warmup=NUMPYRO_WARMUP_COUNT,
            num_samples=NUMPYRO_DRAW_COUNT,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(seed))
        return jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))

    draws, seconds = time_call(run_chain)
    return SamplerTiming(min_ess=compute_min_ess(draws["W"], draws["mu"], draws["variance"]), seconds=seconds)


def time_steadfact(size, structure, seed, sampler, call_count):
    """Return the first call's timing, the later calls' median timing, and the first call's peak MB."""
    Y = simulate_table(size, structure, seed)
    timings = []
    for call_index in range(call_count):
        posterior, seconds = time_call(
            sf.sample, sf.FactorAnalysis(), Y, size.rank, sampler=sampler, seed=call_index
        )
        assert posterior.converged
        if call_index == 0:
            peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        draws = posterior.idata.posterior
        if size.variable_count <= SMALL_SIZE.variable_count:
            min_ess = compute_min_ess(
                draws["W"].to_numpy(), draws["mu"].to_numpy(), draws["sigma"].to_numpy()
            )
        else:
            # WWᵀ has too many entries, so the library's diagnostics are used instead of ArviZ's.
            min_ess = posterior.diagnostics["ess_bulk"].min()
        timings.append(SamplerTiming(min_ess=min_ess, seconds=seconds))
    first, *later = timings
    compiled = SamplerTiming(
        min_ess=statistics.median(timing.min_ess for timing in later),
        seconds=statistics.median(timing.seconds for timing in later),
    )
    return first, compiled, peak_megabytes


def format_timing(timing):
    return f"{timing.min_ess:6.0f} {timing.seconds:7.2f} {timing.ess_per_second:7.1f}"


def benchmark_small_posterior(seed):
    size = SMALL_SIZE
    print(
        f"{size.row_count} × {size.variable_count}, rank {size.rank}: "
        "smallest ESS, seconds, ESS a second, speed-up"
    )
    peer = run_in_subprocess(time_numpyro, seed)
    print(f"{'plain NumPyro':18} {format_timing(peer)}", flush=True)
    for sampler in "auto", "nuts":
        first, compiled, _ = run_in_subprocess(time_steadfact, size, "dense", seed, sampler, SMALL_CALL_COUNT)
        for label, timing in ("first", first), ("compiled", compiled):
            speedup = timing.ess_per_second / peer.ess_per_second
            print(f"{sampler:5} {label:12} {format_timing(timing)} {speedup:6.0f}×", flush=True)


def benchmark_large_posteriors(seed):
    print(
        "Rank 10: smallest ESS, seconds (first, compiled), peak MB, scikit-learn's seconds and our multiple"
    )
    for size, structure in LARGE_INPUTS:
        first, compiled, peak_megabytes = run_in_subprocess(
            time_steadfact, size, structure, seed, "auto", LARGE_CALL_COUNT
        )
        Y = simulate_table(size, structure, seed)
        _, peer_durations = run_in_subprocess(time_sklearn_fit, Y, size.rank)
        peer_text = " ".join(
            f"{seconds:6.2f} {compiled.seconds / seconds:5.1f}×" for seconds in peer_durations
        )
        print(
            f"{size.row_count:6} × {size.variable_count} {structure:7} {compiled.min_ess:6.0f} "
            f"{first.seconds:6.2f} {compiled.seconds:6.2f} {peak_megabytes:6.0f} {peer_text}",
            flush=True,
        )


PARTS = {"small": benchmark_small_posterior, "large": benchmark_large_posteriors}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {list(PARTS)}")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    print(describe_machine("jax", "numpyro", "scikit-learn"))
    for name in arguments.parts:
        PARTS[name](arguments.seed)


if __name__ == "__main__":
    main()
