"""The workloads of everything.py: each public feature, with the fastest peer that does the same job.

A feature's function takes the name of a size and a seed, makes the input, and returns the calls to time.
Seeds of different parity also give different tolerances or strengths, which must not cause a compilation.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from factor_analysis import TableSize, simulate_table
from parafac2_fits import START_COUNT, compute_relative_error, fit_peer, simulate_slices

import steadfact as sf
from steadfact import constraints

TABLE_SIZES = {
    "small": TableSize(row_count=1500, variable_count=30, rank=4),
    "large": TableSize(row_count=30_000, variable_count=150, rank=8),
    "wide": TableSize(row_count=150, variable_count=12_000, rank=6),
}
TENSOR_SHAPES_AND_RANKS = {"small": ((20, 30, 25), 3), "large": ((120, 100, 150), 4)}
TABLE_MISSING_FRACTION = 0.05
TENSOR_MISSING_FRACTION = 0.1
# A study of these data has this many subsets, each with three quarters of the rows or slices.
STUDY_SUBSET_COUNT = 20
PARAFAC2_START_COUNT = 5

#: By (feature name, size name), a function from a seed to a `Workload`. The order is that of the table.
FEATURES = {}


class BenchmarkData(NamedTuple):
    data: np.ndarray
    rank: int
    label: str


class Workload(NamedTuple):
    label: str  # describes the input
    run: Callable
    run_peer: Callable | None = None
    peer_name: str = ""
    peer_call_count: float = 1  # the number of calls of `run_peer` that the same job would need
    compare_results: Callable | None = None  # from our result and the peer's to a remark on their quality


def register_feature(name, size_names=("small", "large"), **keywords):
    """Add the decorated function to `FEATURES` for each size, to be called with these `keywords`."""

    def register_function(function):
        for size_name in size_names:
            FEATURES[name, size_name] = partial(function, size_name, **keywords)
        return function

    return register_function


def make_table(size, seed, missing_fraction=0.0):
    Y = simulate_table(size, "graded", seed, missing_fraction)
    label = f"{size.row_count} × {size.variable_count}, rank {size.rank}"
    return BenchmarkData(data=Y, rank=size.rank, label=label)


def make_tensor(size_name, seed):
    shape, rank = TENSOR_SHAPES_AND_RANKS[size_name]
    label = f"{' × '.join(map(str, shape))}, rank {rank}"
    return BenchmarkData(data=simulate_slices(shape, rank, seed), rank=rank, label=label)


def select_subset(data):
    """Return as many rows or slices as one subset of a study has."""
    return data[: 3 * len(data) // 4]


def create_sklearn_model(rank, **options):
    from sklearn.decomposition import FactorAnalysis

    return FactorAnalysis(rank, **options)


def format_chosen_rank(study, peer_fits):
    return f"chose {study.rank}"


@register_feature("factor analysis, varimax", TABLE_SIZES)
def prepare_factor_analysis(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    model = sf.FactorAnalysis(tol=1e-8 / (1 + seed % 2))
    return Workload(
        label,
        run=lambda: model.fit(Y, rank, seed=seed),
        run_peer=lambda: create_sklearn_model(rank, rotation="varimax").fit(Y),
        peer_name="scikit-learn",
        compare_results=lambda fit, peer: f"log-likelihood {fit.log_likelihood - peer.loglike_[-1]:+z.2f}",
    )


@register_feature("the same, 5% missing")
def prepare_incomplete_factor_analysis(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed, TABLE_MISSING_FRACTION)
    return Workload(label, run=lambda: sf.FactorAnalysis().fit(Y, rank, seed=seed))


@register_feature("MAP, oblimin")
def prepare_conjugate_map(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    model = sf.FactorAnalysis(prior=sf.Prior(loading_scale=1 + seed % 2), rotation="oblimin")
    return Workload(label, run=lambda: model.fit(Y, rank))


@register_feature("MAP under ARD")
def prepare_ard_map(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    return Workload(label, run=lambda: sf.FactorAnalysis(prior=sf.ARD(noise_shape=1 + seed % 2)).fit(Y, rank))


def prepare_row_method(size_name, seed, *, method, peer_method):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    fit = sf.FactorAnalysis().fit(Y, rank)
    # The time of the peer's method does not depend on the quality of its fit.
    peer_fit = create_sklearn_model(rank, max_iter=2).fit(Y[:200])
    return Workload(
        label,
        run=partial(getattr(fit, method), Y),
        run_peer=partial(getattr(peer_fit, peer_method), Y),
        peer_name="scikit-learn",
    )


register_feature("factor scores", method="transform", peer_method="transform")(prepare_row_method)
register_feature("log density of rows", method="log_density", peer_method="score_samples")(prepare_row_method)


@register_feature("fit statistics, 5% missing")
def prepare_fit_statistics(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed, TABLE_MISSING_FRACTION)
    fit = sf.FactorAnalysis().fit(Y, rank)
    # A copy of the fit has no cached statistics.
    return Workload(label, run=lambda: replace(fit).statistics)


@register_feature("factor study, to 2 above the rank")
def prepare_factor_study(size_name, seed):
    Y, true_rank, label = make_table(TABLE_SIZES[size_name], seed)
    ranks = range(1, true_rank + 3)
    subset = select_subset(Y)
    return Workload(
        label,
        run=lambda: sf.select_rank(sf.FactorAnalysis(), Y, ranks, seed=seed),
        run_peer=lambda: [create_sklearn_model(rank, rotation="varimax").fit(subset) for rank in ranks],
        peer_name="scikit-learn",
        peer_call_count=STUDY_SUBSET_COUNT,
        compare_results=format_chosen_rank,
    )


@register_feature("posterior")
def prepare_posterior(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    return Workload(label, run=lambda: sf.sample(sf.FactorAnalysis(), Y, rank, seed=seed))


@register_feature("posterior by NUTS", ["small"])
def prepare_nuts_posterior(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    return Workload(label, run=lambda: sf.sample(sf.FactorAnalysis(), Y, rank, sampler="nuts", seed=seed))


@register_feature("prior and posterior predictions, LOO", ["small"])
def prepare_predictions(size_name, seed):
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    posterior = sf.sample(sf.FactorAnalysis(), Y, rank, seed=seed)

    def compute_predictions_and_loo():
        predictions = posterior.idata_with("prior_predictive", "posterior_predictive", draws=50, seed=seed)
        return predictions, posterior.loo()

    return Workload(label, run=compute_predictions_and_loo)


def prepare_parafac2(size_name, seed, *, modes, missing_fraction=0):
    """`modes` are the non-negative ones."""
    X, rank, label = make_tensor(size_name, seed)
    X[np.random.default_rng(seed).random(X.shape) < missing_fraction] = np.nan
    model = sf.Parafac2(non_negative=modes, tol=1e-6 * (1 - seed % 2 / 100))

    def compare_errors(fit, reconstruct_peer):
        return f"error × {fit.relative_error / compute_relative_error(X, reconstruct_peer()):.5f}"

    return Workload(
        label,
        run=lambda: model.fit(X, rank, seed=seed),
        run_peer=lambda: fit_peer(list(X), rank, modes, seed=0),
        peer_name="MatCoupLy" if modes else "TensorLy",
        peer_call_count=START_COUNT,
        compare_results=compare_errors,
    )


register_feature("PARAFAC2", modes="")(prepare_parafac2)
register_feature("PARAFAC2, non-negative", modes="ABC")(prepare_parafac2)
register_feature("the same, 10% missing", modes="ABC", missing_fraction=TENSOR_MISSING_FRACTION)(
    prepare_parafac2
)


@register_feature("PARAFAC2, penalised")
def prepare_penalized_parafac2(size_name, seed):
    X, rank, label = make_tensor(size_name, seed)
    penalties = {"B": constraints.L1(0.05 + seed % 2 / 100), "AC": constraints.L2Ball(1)}
    create_model = partial(sf.Parafac2, non_negative=True, constraints=penalties)

    def run_peer():
        return create_model(solver="matcouply", starts=1).fit(X, rank)

    return Workload(
        label,
        run=lambda: create_model().fit(X, rank),
        # The peer takes minutes on the large input.
        run_peer=run_peer if size_name == "small" else None,
        peer_name="MatCoupLy",
        peer_call_count=PARAFAC2_START_COUNT,
        compare_results=lambda fit, peer_fit: f"objective × {fit.objective / peer_fit.objective:.5f}",
    )


@register_feature("PARAFAC2, new slices")
def prepare_parafac2_transform(size_name, seed):
    X, rank, label = make_tensor(size_name, seed)
    fit = sf.Parafac2(non_negative=True, starts=1).fit(X, rank)
    return Workload(label, run=lambda: fit.transform(X))


@register_feature("PARAFAC2 study, to 1 above the rank", ["small"])
def prepare_parafac2_study(size_name, seed):
    X, true_rank, label = make_tensor(size_name, seed)
    ranks = range(1, true_rank + 2)
    return Workload(
        label,
        run=lambda: sf.select_rank(sf.Parafac2(non_negative=True), X, ranks, seed=seed),
        run_peer=lambda: [fit_peer(list(select_subset(X)), rank, "ABC", seed=0) for rank in ranks],
        peer_name="MatCoupLy",
        peer_call_count=STUDY_SUBSET_COUNT * PARAFAC2_START_COUNT,
        compare_results=format_chosen_rank,
    )


@register_feature("factor match score")
def prepare_factor_match_score(size_name, seed):
    from tensorly.metrics import congruence_coefficient

    size = TABLE_SIZES[size_name]
    first, second = np.random.default_rng(seed).normal(size=(2, size.row_count, size.rank))
    return Workload(
        f"{size.row_count} × {size.rank}",
        run=partial(sf.factor_match_score, first, second),
        run_peer=partial(congruence_coefficient, first, second),
        peer_name="TensorLy",
    )


def prepare_study_output(size_name, seed, *, write_output):
    """Run a study, and create a directory in the current one for `write_output` to write into."""
    Y, rank, label = make_table(TABLE_SIZES[size_name], seed)
    study = sf.select_rank(sf.FactorAnalysis(), Y, [rank])
    output_directory = Path(str(seed))
    output_directory.mkdir()
    return Workload(label, run=partial(write_output, study, Y, output_directory))


def save_and_load_study(study, Y, output_directory):
    sf.save(study, output_directory / "x.nc")
    return sf.load(output_directory / "x.nc")


def write_study_report(study, Y, output_directory):
    sf.write_report(study, output_directory / "x.html", data=Y)


def write_study_tables(study, Y, output_directory):
    sf.write_tables(study, output_directory, data=Y)


register_feature("save and load a study", write_output=save_and_load_study)(prepare_study_output)
register_feature("report, with the data", write_output=write_study_report)(prepare_study_output)
register_feature("tables, with scores", write_output=write_study_tables)(prepare_study_output)
