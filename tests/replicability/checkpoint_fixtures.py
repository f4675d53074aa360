"""The studies whose checkpoints are in tests/saved, as `<name>-<format>.checkpoint`.

`python -m tests.replicability.checkpoint_fixtures` writes the files that are missing for the current format.
Keep the old files: steadfact 0.5.0 wrote those of format 1. Do not edit or rename the models' functions and
classes, because the files hold digests of them, and format 1 includes their comments and formatting.
"""

import json
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import steadfact as sf
from steadfact import blocks, constraints
from steadfact.protocol import Factor, RankLimit, Run, Splitting, Status

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
LOADING_SCALE = 2.0


def make_integer_data(*shape):
    """Return data whose digest, also after centering, is the same on every machine."""
    cells = np.arange(np.prod(shape)).reshape(shape)
    return cells**2 % 11 + cells // shape[-1]


def double_values(values):
    return 2 * values


def sample_scaled_model(data, rank):
    W = numpyro.sample("W", dist.Normal(0, LOADING_SCALE).expand([len(data.columns), rank]).to_event(2))
    data.observe(W, numpyro.sample("mu", blocks.mean(data)), numpyro.sample("sigma", blocks.noise(data)))


class UpperBound(constraints.Constraint):
    def __init__(self, bound):
        self.bound = bound

    def prox(self, values, weight):
        return jnp.minimum(values, self.bound)


@dataclass
class MeanFit:
    mean: np.ndarray
    converged = True

    def components(self):
        return {"fms": [Factor(self.mean[:, None])]}


@dataclass
class MeanModel:
    """A custom model whose only component is the column mean."""

    rows: np.ndarray | None = None
    splitting = Splitting("rows", folds=4, repeats=2)

    @property
    def n_units(self):
        return len(self.rows)

    def prepare(self, data, preprocess):
        return MeanModel(preprocess(data))

    def rank_limit(self, keep):
        return RankLimit(1, "there is one mean")

    def solve(self, jobs):
        for job_index, job in enumerate(jobs):
            yield job_index, Run({"mean": self.rows[job.keep].mean(0)}, 0.0, Status.CONVERGED)

    def result(self, job, run):
        return MeanFit(run.params["mean"])


TABLE = make_integer_data(40, 6)
SLICES = make_integer_data(4, 5, 4)
BUILT_IN_CONSTRAINTS = {
    "A": [constraints.Box(0, 1000), constraints.Ridge(0.01)],
    "B": constraints.Smoothness(0.1, np.diag([1.0, 2, 2, 2, 1])),
    "C": constraints.L2Ball(2),
}
STUDY_ARGUMENTS = {
    "table": {"model": sf.FactorAnalysis(), "data": TABLE},
    "slices": {"model": sf.Parafac2(non_negative=True), "data": SLICES},
    "prior": {"model": sf.FactorAnalysis(prior=sf.Prior(loading_scale={0: 2}), tol=1e-7), "data": TABLE},
    "pattern": {"model": sf.FactorAnalysis(prior=sf.Pattern(np.ones((6, 1))), starts=1), "data": TABLE},
    "preprocess": {"model": sf.FactorAnalysis(), "data": TABLE, "preprocess": [double_values, "center"]},
    "constraints": {"model": sf.Parafac2(constraints=BUILT_IN_CONSTRAINTS, starts=2), "data": SLICES},
    "function-prior": {"model": sf.FactorAnalysis(prior=sample_scaled_model, starts=1), "data": TABLE},
    "block-prior": {"model": sf.FactorAnalysis(prior=sf.Prior(W=blocks.normal), starts=1), "data": TABLE},
    "custom-constraint": {
        "model": sf.Parafac2(non_negative="AB", constraints={"C": UpperBound(50.0)}, starts=2),
        "data": SLICES,
    },
    "custom-model": {"model": MeanModel(), "data": TABLE, "preprocess": double_values},
}


def run_fixture_study(name, checkpoint_path):
    return sf.select_rank(
        **STUDY_ARGUMENTS[name], ranks=[1], folds=2, repeats=1, blocks=1, checkpoint=checkpoint_path
    )


def write_missing_fixtures():
    warnings.simplefilter("ignore", sf.FitWarning)
    for name in STUDY_ARGUMENTS:
        with TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, "study.checkpoint")
            run_fixture_study(name, path)
            format_version = json.loads(path.read_bytes().partition(b"\n")[0])["version"]
            fixture_path = SAVED_DIRECTORY / f"{name}-{format_version}.checkpoint"
            if not fixture_path.exists():
                shutil.copy(path, fixture_path)


if __name__ == "__main__":
    write_missing_fixtures()
