"""The function `sample`: choice of the sampler, retries, alignment and convergence checks."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from steadfact.columns.data_frames import classify_data_frame
from steadfact.data.groups import Groups
from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_choice, validate_integer
from steadfact.factor.model import FactorAnalysis
from steadfact.factor.posterior.alignment import align_draws
from steadfact.factor.posterior.diagnostics import MIN_ESS, ConvergenceDiagnostics, diagnose_draws
from steadfact.factor.posterior.draws import Draws, validate_entry_count
from steadfact.factor.posterior.gibbs import GibbsSampler, find_unsupported_reason
from steadfact.factor.posterior.learned_scale import find_learned_scale_map
from steadfact.factor.posterior.point_estimates import build_custom_likelihood_fit, estimate_marginal_modes
from steadfact.factor.posterior.posterior_data import PosteriorData
from steadfact.factor.posterior.result import Posterior
from steadfact.factor.posterior.sampler_inputs import Sampler, SamplerInputs, build_sampler_inputs
from steadfact.factor.priors.prior import Prior
from steadfact.factor.row_dependence import drop_empty_rows, parse_row_dependence
from steadfact.numerics.threading import limit_blas_threads
from steadfact.protocol import FitWarning
from steadfact.results.progress import create_progress_bar

SAMPLERS = ("auto", "gibbs", "nuts", "svi")

_MIN_DRAW_COUNT = 10
# Every chain has its own warm-up, whose time and memory the limit on the draws does not bound. Heuristic.
_MAX_CHAIN_COUNT = 1000
# With more sweeps for each draw, "auto" uses NUTS, which is then faster. Heuristic.
_MAX_GIBBS_SWEEPS = 150
# A run that fails the checks is repeated at most this often, with this multiple of the steps. Heuristic.
_MAX_RETRIES = 2
_RETRY_STEP_MULTIPLIER = 3
# A run that fails at this many sweeps or gradients for each draw is not repeated. Heuristic.
_MAX_EVALUATIONS_PER_DRAW = 200
# With fewer draws in total, even independent draws can fail the checks, so thinning is increased only if
# the ESS is below a fraction of the draws. Both are heuristic.
_MIN_RELIABLE_DRAW_COUNT = 2.5 * MIN_ESS
_MIN_ESS_FRACTION = 0.3


class _SamplingRun(NamedTuple):
    draws: Draws  # Aligned.
    diagnostics: ConvergenceDiagnostics | None  # None for SVI.
    steps_per_draw: int


def _create_sampler(inputs: SamplerInputs, name: str, draw_count: int, rng: np.random.Generator) -> Sampler:
    """Return a sampler that has warmed up."""
    if name in ("auto", "gibbs"):
        unsupported_reason = find_unsupported_reason(inputs)
        if unsupported_reason is None:
            sampler = GibbsSampler(inputs, rng)
            if name == "gibbs" or sampler.initial_steps_per_draw <= _MAX_GIBBS_SWEEPS:
                return sampler
        elif name == "gibbs":
            raise ValueError(
                f"The Gibbs sampler cannot be used here: {unsupported_reason}. Use sampler='nuts'."
            )

    # These modules import NumPyro, which the Gibbs sampler does not need.
    from steadfact.factor.posterior.log_density import prepare_density
    from steadfact.factor.posterior.nuts import NutsSampler
    from steadfact.factor.posterior.svi import SviSampler
    from steadfact.factor.posterior.variational_start import prepare_latent_row_density

    prepare = prepare_latent_row_density if inputs.has_latent_row_sites else prepare_density
    prepared = prepare(inputs, rng)
    validate_entry_count(inputs.chain_count * draw_count * len(prepared.scales), "The draws", "Reduce draws=")
    return SviSampler(prepared, rng) if name == "svi" else NutsSampler(prepared, rng)


def _run_sampler(sampler: Sampler, draw_count: int, steps_per_draw: int, progress_bar: tqdm) -> _SamplingRun:
    progress_bar.reset()
    draws = sampler.collect_draws(draw_count, steps_per_draw, progress_bar.update)
    if not all(np.isfinite(values).all() for values in jax.tree.leaves(draws.parameters)):
        raise ValueError("The sampler reached non-finite numbers. Check the prior against the data's units.")
    properties = sampler.model_properties
    draws = align_draws(draws, properties.reference_fit, properties.symmetry, properties.site_transforms)
    diagnostics = None if sampler.name == "svi" else diagnose_draws(draws, properties.row_sites)
    return _SamplingRun(draws=draws, diagnostics=diagnostics, steps_per_draw=steps_per_draw)


def _needs_more_steps(diagnostics: ConvergenceDiagnostics, total_draw_count: int) -> bool:
    """Return whether R-hat or ESS failed for a reason that more thinning can remove."""
    if not diagnostics.list_mixing_failures():
        return False
    is_autocorrelated = diagnostics.table["ess_bulk"].min() < _MIN_ESS_FRACTION * total_draw_count
    return is_autocorrelated or total_draw_count >= _MIN_RELIABLE_DRAW_COUNT


def _sample_with_retries(
    inputs: SamplerInputs, sampler: Sampler, draw_count: int, progress_bar: tqdm
) -> _SamplingRun:
    """Return the last run. One that fails the checks serves as warm-up for the next."""
    run = _run_sampler(sampler, draw_count, sampler.initial_steps_per_draw, progress_bar)
    for _ in range(_MAX_RETRIES):
        if run.diagnostics is None or not run.diagnostics.list_failed_checks():
            break
        evaluations_per_draw = run.steps_per_draw * np.mean(run.draws.statistics.get("n_steps", 1))
        if evaluations_per_draw > _MAX_EVALUATIONS_PER_DRAW:
            break
        has_smaller_steps = run.diagnostics.divergence_count > 0 and sampler.increase_target_acceptance()
        steps_per_draw = run.steps_per_draw
        if _needs_more_steps(run.diagnostics, inputs.chain_count * draw_count):
            steps_per_draw *= _RETRY_STEP_MULTIPLIER
        elif not has_smaller_steps:
            break
        progress_bar.set_description("Sampling again, for longer")
        del run  # Frees the draws before the next ones are allocated.
        run = _run_sampler(sampler, draw_count, steps_per_draw, progress_bar)
    return run


def _build_posterior(
    model: FactorAnalysis, inputs: SamplerInputs, sampler: Sampler, run: _SamplingRun
) -> Posterior:
    properties = sampler.model_properties
    fit = properties.reference_fit
    has_fallback_map = fit.model.prior is not model.prior
    has_fixed_scale_map = False
    fixed_scale_fit = None
    if inputs.has_latent_row_sites:
        modes = estimate_marginal_modes(run.draws.parameters)
        fit = build_custom_likelihood_fit(inputs, modes, properties.symmetry, rotate=False)
    elif properties.has_learned_scale:
        learned_scale_map = None if has_fallback_map else find_learned_scale_map(inputs)
        has_fixed_scale_map = learned_scale_map is None
        if learned_scale_map is not None:
            fixed_scale_fit = fit
            fit = learned_scale_map
    dependence = drop_empty_rows(inputs.problem.row_dependence, inputs.statistics.empty_rows)
    data = PosteriorData(
        model=model,
        seed=inputs.job.seed,
        map=fit,
        fixed_scale_fit=fixed_scale_fit,
        row_labels=inputs.problem.row_labels,
        empty_row_indices=inputs.statistics.empty_rows,
        draws=run.draws,
        site_transforms=properties.site_transforms,
        diagnostics=run.diagnostics,
        sampler_name=sampler.name,
        steps_per_draw=run.steps_per_draw,
        mode_count=len(inputs.modes),
        effective_size=properties.effective_size,
        groups=dependence if isinstance(dependence, Groups) else None,
        has_dependent_rows=inputs.is_tempered,
        has_custom_likelihood=properties.has_custom_likelihood,
        has_learned_scale=properties.has_learned_scale,
        has_fallback_map=has_fallback_map,
        has_fixed_scale_map=has_fixed_scale_map,
        marginalized_sites=properties.row_sites if inputs.has_latent_row_sites else (),
    )
    return Posterior(data)


def sample(
    model: FactorAnalysis,
    data: DataLike,
    rank: int,
    *,
    chains: int = 4,
    draws: int = 1000,
    sampler: str = "auto",
    groups: DataLike = None,
    rows: str = "auto",
    n: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Posterior:
    """Draw from the posterior of a factor analysis, and align the draws with its MAP.

    Parameters
    ----------
    model : FactorAnalysis
        A model with no prior gets `Prior()`.
    data : array_like, DataFrame or Dataset
        Rows × variables, with NaN for a missing cell. With `n`, a covariance matrix.
    rank : int
        The number of factors.
    chains : int, default 4
        The number of chains, at most 1000.
    draws : int, default 1000
        The number of draws in each chain, at least 10. The warm-up and the thinning adapt to the data.
    sampler : {"auto", "gibbs", "nuts", "svi"}, default "auto"
        "gibbs" supports `Prior` and `ARD`, "nuts" supports any model, and "auto" chooses between them.
        "svi" gives a normal approximation.
    groups : array_like or str, optional
        A group label for each row, or the name of a covariate, column or index level. The likelihood is
        tempered for any dependence within a group. The default is a repeating subject identifier.
    rows : {"auto", "independent"}, default "auto"
        Without `groups`, "auto" tempers the likelihood for a repeating subject identifier, or else for rows
        in time. "independent" never does.
    n : int, optional
        The number of rows that the covariance matrix `data` was computed from.
    seed : int, default 0
        The same seed gives the same draws on one machine.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown in a terminal or notebook.

    Returns
    -------
    Posterior
        The draws, the MAP and the convergence checks.

    Warns
    -----
    FitWarning
        If the convergence checks still fail after the run has been repeated with more steps.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> sample(FactorAnalysis(prior=Prior()), load_wine().data, rank=2).idata.posterior["W"].shape
    (4, 1000, 13, 2)
    """
    if not isinstance(model, FactorAnalysis):
        raise ValueError(f"The first argument must be a FactorAnalysis(...); got {model!r}.")
    chain_count = validate_integer("chains", chains, 1, maximum=_MAX_CHAIN_COUNT)
    draw_count = validate_integer("draws", draws, _MIN_DRAW_COUNT)
    validate_choice("sampler", sampler, SAMPLERS)
    if n is not None and groups is not None:
        raise ValueError("groups= needs raw rows, but with n= the data are a covariance matrix.")
    if n is None:
        data = classify_data_frame(data, [groups])
    data, dependence = parse_row_dependence(data, groups, rows)
    if sampler in ("nuts", "svi"):
        # Importing NumPyro invalidates JAX's compiled functions, so it is imported before the MAP is fitted.
        import numpyro  # noqa: F401
    if model.prior is None:
        model = replace(model, prior=Prior())
    problem = (
        model.prepare_rows(data).declare_dependence(dependence)
        if n is None
        else model.prepare_covariance(data, n)
    )
    with (
        create_progress_bar(progress, draw_count, "Warming up", "draw") as progress_bar,
        limit_blas_threads(),
    ):
        inputs = build_sampler_inputs(
            problem,
            rank,
            chain_count=chain_count,
            draw_count=draw_count,
            seed=seed,
        )
        with jax.enable_x64(True):
            selected_sampler = _create_sampler(inputs, sampler, draw_count, np.random.default_rng(seed))
            progress_bar.set_description("Sampling")
            run = _sample_with_retries(inputs, selected_sampler, draw_count, progress_bar)
        posterior = _build_posterior(model, inputs, selected_sampler, run)
    if not (posterior.converged or posterior.approximate):
        warnings.warn(posterior.verdict, FitWarning, stacklevel=2)
    return posterior
