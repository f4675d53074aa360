"""The Gibbs sampler's set-up, random numbers and warm-up. `gibbs_kernel` has the sweep."""

from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Float

from steadfact.factor.em.problem import standardize_prior
from steadfact.factor.em.steps import PriorTerms
from steadfact.factor.missing_patterns import WeightedRows, compress_rows
from steadfact.factor.parameters import FactorParameters, StandardizedParameters, Symmetry
from steadfact.factor.posterior.diagnostics import compute_covariance_entries, to_chain_series
from steadfact.factor.posterior.draws import Draws
from steadfact.factor.posterior.gibbs_kernel import (
    GibbsState,
    SweepInputs,
    SweepNoise,
    SweepTrace,
    run_sweeps,
)
from steadfact.factor.posterior.sampler_inputs import ModelProperties, SamplerInputs
from steadfact.factor.priors.defaults import LEARNED_LOADING_SCALE
from steadfact.factor.priors.structured_priors import ARD
from steadfact.factor.sufficient_statistics import RowSubset
from steadfact.mcmc.collection import ProgressCallback, collect_draws
from steadfact.metrics.autocorrelation import compute_autocovariance, compute_integrated_time

# The sweeps in one compiled call are limited by the size of their random numbers, and in number. Heuristic.
_MAX_ROUND_ENTRIES = 2**20
_MAX_SWEEPS_PER_ROUND = 200
# In that size, this many data cells count as one random number. Heuristic.
_CELLS_PER_ENTRY = 10
# A warm-up run discards its first draws and measures the autocorrelation of the rest. Heuristic.
_DISCARDED_WARM_UP_DRAWS = 100
_MEASURED_WARM_UP_DRAWS = 200
# Its thinning doubles until the measured draws span this many autocorrelation times. Heuristic.
_MIN_AUTOCORRELATION_TIMES = 12
_MAX_DOUBLINGS = 6
# The variables with the smallest uniquenesses mix most slowly, and the warm-up monitors this many. Heuristic.
_MAX_MONITORED_VARIABLES = 150
# Chains start about this many posterior standard deviations from a mode, with a limit on the correlation
# scale. Both are heuristic.
_DISPERSION_STDS = 4
_MAX_DISPERSION = 0.3
# A row of a singular correlation matrix's root is zero if its entries are below this.
_ZERO_ROW_TOLERANCE = 1e-6
# These prevent a logarithm of zero and a division by zero.
_MIN_EIGENVALUE = 1e-300
_MIN_VARIANCE = 1e-30


def _compress_standardized_rows(inputs: SamplerInputs) -> WeightedRows | None:
    """Return few rows with the tempered likelihood of the data, or None if there are no such rows.

    Rows with missing cells are not compressed, because the sweep imputes each cell.
    """
    statistics = inputs.statistics
    is_varying = inputs.is_varying
    if statistics.incomplete is not None:
        if inputs.is_tempered:
            return None
        assert isinstance(inputs.problem.data, RowSubset)
        Y = np.delete(inputs.problem.data.Y[:, is_varying], list(statistics.empty_rows), 0)
        Y = (Y - statistics.mean[is_varying]) / statistics.scale[is_varying]
        has_missing = np.isnan(Y).any(1)
        complete_rows = compress_rows(Y[~has_missing])
        return WeightedRows(
            values=np.vstack([complete_rows.values, Y[has_missing]]),
            weights=np.append(complete_rows.weights, np.ones(has_missing.sum())),
        )
    n = inputs.effective_size.row_count
    rows = statistics.rows[:, is_varying]
    if len(rows) == n and statistics.has_mean and not inputs.is_tempered:
        return WeightedRows(values=rows, weights=np.ones(n))
    scatter_root = rows[abs(rows).max(1) > _ZERO_ROW_TOLERANCE] * np.sqrt(n / len(rows))
    if len(scatter_root) >= n:
        return None
    # The first row is the mean, which is zero.
    return WeightedRows(
        values=np.pad(scatter_root, ((1, 0), (0, 0))), weights=np.pad([np.sqrt(n)], (0, len(scatter_root)))
    )


def find_unsupported_reason(inputs: SamplerInputs) -> str | None:
    """Return why the Gibbs sampler cannot be used, or None if it can."""
    model = inputs.problem.model
    is_default_ard = type(model.prior) is ARD and model.prior.mu is None and model.prior.sigma is None
    if not (model.conjugate or is_default_ard):
        return "it needs Prior or ARD with no distribution swapped"
    if _compress_standardized_rows(inputs) is None:
        return "the rows count as fewer than they are, and are few or have missing cells"
    return None


def _build_prior_terms(inputs: SamplerInputs, has_learned_scale: bool) -> PriorTerms:
    """Return the terms of −2 log prior over the varying columns.

    The sweep samples μ times `mean_tempering`, so that one effective row count serves all parameters.
    """
    statistics = inputs.statistics
    n = statistics.n
    hyperparameters = inputs.problem.resolve_prior(n, statistics.mean, statistics.scale)
    assert hyperparameters is not None
    if has_learned_scale:
        hyperparameters = hyperparameters._replace(loading_scale=LEARNED_LOADING_SCALE * statistics.scale)
    terms = standardize_prior(hyperparameters, statistics, inputs.standardized_problem.isotropic)
    terms = jax.tree.map(itemgetter(inputs.is_varying), terms)
    mean_tempering = inputs.effective_size.mean_tempering
    return PriorTerms(
        loading_precision=n * terms.loading_precision,
        mean_precision=n * terms.mean_precision / mean_tempering**2,
        mean_location=terms.mean_location * mean_tempering,
        noise_count=n * terms.noise_count,
        noise_squares=n * terms.noise_squares,
    )


def _build_sweep_inputs(inputs: SamplerInputs, prior: PriorTerms, has_relevance: bool) -> SweepInputs:
    rows = _compress_standardized_rows(inputs)
    assert rows is not None
    n = inputs.effective_size.row_count
    scale = inputs.statistics.scale[inputs.is_varying]
    W = inputs.get_initial_parameters(0).W / scale[:, None]
    D, L = W.shape
    degrees_of_freedom: float = n + L + 1
    if not has_relevance:
        # The proposal then has the mean curvature that the target has at the MAP.
        eigenvalues = np.linalg.eigvalsh(W.T @ (W * prior.loading_precision[:, None]))
        degrees_of_freedom = max(np.sqrt((n - D) ** 2 + 4 * n * eigenvalues).mean(), L + 1)
    row_indices, column_indices = np.nonzero(np.isnan(rows.values))
    return SweepInputs(
        rows=WeightedRows(values=np.pad(rows.values, ((0, L), (0, 0))), weights=np.pad(rows.weights, (0, L))),
        missing_cells=(row_indices, column_indices) if row_indices.size else None,
        n=np.float64(n),
        prior=prior,
        pooling_weights=scale**2 if inputs.standardized_problem.isotropic else None,
        rescaling_degrees_of_freedom=np.float64(degrees_of_freedom),
    )


def _draw_bartlett_factors(
    rng: np.random.Generator, degrees_of_freedom: float, batch_shape: tuple[int, int], L: int
) -> Float[np.ndarray, "step chain L L"]:
    """Draw triangular B with BᵀB ~ Wishart(`degrees_of_freedom`, I). An integer may be less than L."""
    row_degrees = np.maximum(degrees_of_freedom - np.arange(L), 0)
    B = np.triu(rng.standard_normal((*batch_shape, L, L))) * (row_degrees > 0)[:, None]
    B[..., range(L), range(L)] = np.sqrt(2 * rng.standard_gamma(row_degrees / 2, (*batch_shape, L)))
    return B


def draw_sweep_noise(
    rng: np.random.Generator, inputs: SweepInputs, state: GibbsState, sweep_count: int, has_relevance: bool
) -> SweepNoise:
    """Draw the random numbers of a round. On a CPU, NumPy is several times faster at this than JAX."""
    chain_count, D, L = state.parameters.W.shape
    batch_shape = (sweep_count, chain_count)
    padded_row_count = len(inputs.rows.values)
    sigma_shape = (*batch_shape, D if inputs.pooling_weights is None else 1)

    # The order of these calls determines the draws that a seed gives.
    Z = rng.standard_normal((*batch_shape, padded_row_count, L))
    W = rng.standard_normal((*batch_shape, D, L))
    mu = rng.standard_normal((*batch_shape, D))
    imputed_values = rng.standard_normal((sweep_count, *state.imputed_values.shape))
    shift = rng.standard_normal((*batch_shape, L))
    omitted_row_count = float(inputs.n) - (padded_row_count - L)
    Z[..., -L:, :] = _draw_bartlett_factors(rng, omitted_row_count, batch_shape, L)
    return SweepNoise(
        Z=Z,
        W=W,
        mu=mu,
        imputed_values=imputed_values,
        shift=shift,
        sigma2=rng.standard_normal(sigma_shape),
        sigma2_threshold=rng.standard_exponential(sigma_shape),
        rescaling=_draw_bartlett_factors(rng, float(inputs.rescaling_degrees_of_freedom), batch_shape, L),
        rescaling_threshold=rng.standard_exponential(batch_shape),
        relevance=_draw_bartlett_factors(rng, L + 1 + D, batch_shape, L) if has_relevance else None,
    )


def _estimate_autocorrelation_time(trace: SweepTrace[np.ndarray]) -> float:
    """Return the longest within-chain autocorrelation time of quantities that do not depend on rotation."""
    nonzero_count = min(trace.W.shape[-2:])
    eigenvalues = np.linalg.eigvalsh(trace.W.mT @ trace.W)[..., -nonzero_count:].clip(_MIN_EIGENVALUE)
    quantities = [compute_covariance_entries(trace.W), np.log(trace.sigma2), trace.mu, np.log(eigenvalues)]
    autocovariances = compute_autocovariance(to_chain_series(np.concatenate(quantities, -1)))
    return compute_integrated_time(autocovariances / autocovariances[:, :1].clip(_MIN_VARIANCE)).max()


class GibbsSampler:
    """The `Sampler` for `Prior` and `ARD`. `find_unsupported_reason(inputs)` must be None."""

    name = "gibbs"

    def __init__(self, inputs: SamplerInputs, rng: np.random.Generator) -> None:
        is_ard = type(inputs.problem.model.prior) is ARD
        has_learned_scale = not is_ard and inputs.needs_learned_scale
        self.model_properties = ModelProperties(
            reference_fit=inputs.modes[0],
            symmetry=Symmetry(),
            site_transforms={},
            effective_size=inputs.effective_size,
            has_custom_likelihood=False,
            has_learned_scale=has_learned_scale,
        )
        self._rng = rng
        self._mean = inputs.statistics.mean[inputs.is_varying]
        self._scale = inputs.statistics.scale[inputs.is_varying]
        # A learned scale has the form of ARD's prior.
        self._has_relevance = is_ard or has_learned_scale
        prior = _build_prior_terms(inputs, has_learned_scale)
        self._sweep_inputs = _build_sweep_inputs(inputs, prior, self._has_relevance)

        modes = [inputs.get_initial_parameters(chain) for chain in range(inputs.chain_count)]
        chain_states = [self._draw_initial_state(mode) for mode in modes]
        self._state: GibbsState = jax.tree.map(lambda *leaves: np.stack(leaves), *chain_states)
        self._sweeps_per_round = self._choose_sweeps_per_round()
        self._pending_trace = self._dispatch_round()
        monitored_variables = np.argsort(modes[0].sigma / self._scale)[:_MAX_MONITORED_VARIABLES]
        self.initial_steps_per_draw = self._run_warm_up(monitored_variables)

    def _draw_initial_state(self, mode: FactorParameters) -> GibbsState:
        inputs = self._sweep_inputs
        dispersion = min(_DISPERSION_STDS / inputs.n**0.5, _MAX_DISPERSION)
        sigma = mode.sigma / self._scale
        W_noise = self._rng.standard_normal(mode.W.shape)
        mu_noise = self._rng.standard_normal(len(sigma))
        sigma_noise = self._rng.standard_normal(len(sigma) if inputs.pooling_weights is None else 1)
        parameters = StandardizedParameters(
            W=mode.W / self._scale[:, None] + dispersion * sigma[:, None] * W_noise,
            sigma2=(sigma * np.exp(dispersion * sigma_noise)) ** 2,
            mu=(mode.mu - self._mean) / self._scale + dispersion * mu_noise,
        )
        missing_count = 0 if inputs.missing_cells is None else len(inputs.missing_cells[0])
        return GibbsState(parameters=parameters, imputed_values=np.zeros(missing_count))

    def _choose_sweeps_per_round(self) -> int:
        chain_count, D, L = self._state.parameters.W.shape
        values = self._sweep_inputs.rows.values
        row_count = len(values) - L
        missing_count = self._state.imputed_values.shape[1]
        sweep_entries = chain_count * (values.size // _CELLS_PER_ENTRY + (row_count + D) * L + missing_count)
        return int(np.clip(_MAX_ROUND_ENTRIES // sweep_entries, 1, _MAX_SWEEPS_PER_ROUND))

    def _dispatch_round(self) -> SweepTrace:
        noise = draw_sweep_noise(
            self._rng, self._sweep_inputs, self._state, self._sweeps_per_round, self._has_relevance
        )
        self._state, trace = run_sweeps(self._sweep_inputs, self._state, noise)
        return trace

    def _run_round(self) -> SweepTrace:
        """Return the pending round. The next one runs asynchronously while the caller reads it."""
        trace = self._pending_trace
        self._pending_trace = self._dispatch_round()
        return trace

    def _run_warm_up(self, monitored_variables: np.ndarray) -> int:
        """Return the sweeps for each draw: half the longest autocorrelation time."""

        def run_monitored_round() -> SweepTrace[np.ndarray]:
            trace = jax.tree.map(np.asarray, self._run_round())
            return trace._replace(
                W=trace.W[:, :, monitored_variables],
                sigma2=trace.sigma2[:, :, monitored_variables],
                mu=trace.mu[:, :, monitored_variables],
            )

        draw_count = _DISCARDED_WARM_UP_DRAWS + _MEASURED_WARM_UP_DRAWS
        for doubling_count in range(_MAX_DOUBLINGS + 1):
            thinning = 2**doubling_count
            trace = collect_draws(run_monitored_round, draw_count, thinning)
            measured_trace = jax.tree.map(lambda values: values[:, _DISCARDED_WARM_UP_DRAWS:], trace)
            autocorrelation_time = _estimate_autocorrelation_time(measured_trace)
            if autocorrelation_time * _MIN_AUTOCORRELATION_TIMES < _MEASURED_WARM_UP_DRAWS:
                break
        return int(np.ceil(autocorrelation_time * thinning / 2))

    def collect_draws(self, draw_count: int, steps_per_draw: int, on_progress: ProgressCallback) -> Draws:
        """Advance the chains, and return their draws in the data's units."""
        trace = collect_draws(self._run_round, draw_count, steps_per_draw, on_progress)
        mean_tempering = self.model_properties.effective_size.mean_tempering
        parameters = FactorParameters(
            W=np.multiply(trace.W, self._scale[:, None], out=trace.W),
            mu=self._mean + trace.mu / mean_tempering * self._scale,
            sigma=np.sqrt(trace.sigma2) * self._scale,
        )
        statistics = {
            "acceptance_rate": trace.is_rescaling_accepted.astype(float),
            "diverging": np.zeros(trace.is_rescaling_accepted.shape, bool),
        }
        return Draws(parameters=parameters, sites={}, statistics=statistics)

    def increase_target_acceptance(self) -> bool:
        """Return False, because Gibbs sampling has no step size."""
        return False
