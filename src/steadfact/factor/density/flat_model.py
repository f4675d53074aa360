"""A NumPyro model and its data, as a function of one flat position vector."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from hashlib import sha256
from threading import RLock
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs
from jaxtyping import Array, Float
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from steadfact.factor.density.likelihood import ModelArrays
from steadfact.factor.density.model_data import (
    LIKELIHOOD_SITE,
    ModelData,
    ModelFunction,
    RawRowsRequiredError,
    run_model,
)
from steadfact.factor.density.sites import SiteLayout, SiteSubstitution
from steadfact.factor.parameters import FactorParameters
from steadfact.numerics.typing import AnyArray, Scalar

#: Acquire it while NumPyro handlers are active: NumPyro has one handler stack for all threads.
HANDLER_LOCK = RLock()

# Bounds the memory of compiled code. Heuristic.
_MAX_COMPILED_PROBES = 64
_compiled_probes: OrderedDict[bytes, jax.stages.Compiled] = OrderedDict()


class Evaluation[ArrayT: AnyArray](NamedTuple):
    """A model's density and values at one position."""

    position: Float[ArrayT, " P"]
    log_prior: ArrayT  # Includes a custom likelihood.
    log_likelihood: Scalar  # Of `ModelData.observe`. `FlatModel.probe` does not compute it, and gives NaN.
    log_jacobian: ArrayT  # Of the map from the position to the sites' values.
    parameters: FactorParameters
    site_values: dict[str, ArrayT]  # Of the sample sites and the deterministic sites.
    lower_bounds: Float[ArrayT, " P"]
    upper_bounds: Float[ArrayT, " P"]


class ProbeResult[ArrayT: AnyArray](NamedTuple):
    """An evaluation without the likelihood, and two derivatives with respect to the position."""

    evaluation: Evaluation[ArrayT]
    log_prior_gradient: Float[ArrayT, " P"]
    parameter_vjp: Float[ArrayT, " P"]  # The product of the cotangent and the Jacobian of the parameters.


class ModelStructure(NamedTuple):
    """What a run of a model shows that does not depend on the position."""

    sites: dict[str, SiteLayout]
    has_custom_likelihood: bool
    has_learned_scale: bool


def _iterate_constant_digests(jaxpr: Jaxpr) -> Iterator[bytes]:
    """Yield a digest of each array that traced code closes over. Lowered code omits the large ones."""
    for constant in jaxpr.consts:
        is_key = jnp.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        values = np.asarray(jax.random.key_data(constant) if is_key else constant)
        yield sha256(values.tobytes()).digest()
    for subjaxpr in subjaxprs(jaxpr):
        yield from _iterate_constant_digests(subjaxpr)


class FlatModel:
    """A model as a function of unconstrained coordinates. Use it in a float64 scope.

    Instances that trace to the same code are equal, whatever their arrays, and so share compilations.
    A traced function must therefore pass its own arrays to `evaluate`, and never read `data`.

    Parameters
    ----------
    model : callable
        A NumPyro model `model(data, rank)`.
    data : ModelData
        The raw rows are loaded if the model reads them.
    rank : int
        The number of factors.
    bounds_loadings : bool
        Whether a site "W" with a bounded support stays untransformed, so that a mode can lie on a bound.

    Attributes
    ----------
    structure : ModelStructure
        The sites, and which features of `data` the model uses.
    shapes : Evaluation
        With a `jax.ShapeDtypeStruct` in place of each array.
    size : int
        The length P of a position.
    """

    def __init__(self, model: ModelFunction, data: ModelData, rank: int, *, bounds_loadings: bool) -> None:
        self.data = data
        self.rank = rank
        self._model = model
        self._bounds_loadings = bounds_loadings
        try:
            self.shapes, self.structure = self.trace_shapes(data.arrays)
        except RawRowsRequiredError:
            self.data = replace(data, arrays=data.arrays._replace(raw_rows=data.load_raw_rows()))
            self.shapes, self.structure = self.trace_shapes(self.data.arrays)
        self.size = len(self.shapes.position)

        site_shapes = {name: self.shapes.site_values[name] for name in self.sites}
        traced_probe = jax.jit(self._compute_probe).trace(
            self.shapes.position, self.data.arrays, site_shapes, self.shapes.parameters
        )
        self._lowered_probe = traced_probe.lower()
        # The identity of `model` would miss changes to the globals that it reads; the traced code does not.
        signature = (
            self.sites,
            self.shapes,
            jax.tree.structure(self.data.arrays),
            traced_probe.in_avals,
            self._lowered_probe.as_text(),
            list(_iterate_constant_digests(traced_probe.jaxpr)),
        )
        self._fingerprint = sha256(repr(signature).encode()).digest()

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FlatModel) and other._fingerprint == self._fingerprint

    @property
    def sites(self) -> dict[str, SiteLayout]:
        """The layout of each sample site, in the order of sampling."""
        return self.structure.sites

    def replace_data(self, data: ModelData) -> Self:
        """Return an equal model with other data of the same shapes and labels, without tracing again."""
        other = copy(self)
        other.data = data
        return other

    def trace_shapes(self, arrays: ModelArrays) -> tuple[Evaluation, ModelStructure]:
        """Return what `shapes` and `structure` would be for `arrays`, without computing any value."""
        structures = []

        def evaluate_origin(arrays: ModelArrays) -> Evaluation[Array]:
            evaluation, structure = self._run_substituted(arrays, None, None)
            structures.append(structure)
            return evaluation

        return jax.eval_shape(evaluate_origin, arrays), structures[0]

    def _run_substituted(
        self,
        arrays: ModelArrays,
        position: Float[AnyArray, " P"] | None,
        site_values: Mapping[str, AnyArray] | None,
    ) -> tuple[Evaluation[Array], ModelStructure]:
        substitution = SiteSubstitution(position, site_values, self._bounds_loadings)
        outputs = []

        def record_output() -> None:
            outputs.append(run_model(self._model, self.data, self.rank, arrays))

        with HANDLER_LOCK:
            substituted_model = handlers.substitute(record_output, substitute_fn=substitution)
            log_probs, trace = compute_log_probs(substituted_model, (), {}, {})
        if not substitution.layouts:
            raise ValueError("The model samples nothing: it needs numpyro.sample for W, mu and sigma.")
        structure = ModelStructure(
            sites=substitution.layouts,
            has_custom_likelihood=LIKELIHOOD_SITE not in log_probs,
            has_learned_scale=outputs[0].has_learned_scale,
        )
        log_likelihood = log_probs.pop(LIKELIHOOD_SITE, 0.0)
        evaluation = Evaluation(
            position=jnp.concatenate(substitution.coordinates, dtype=float),
            log_prior=jnp.asarray(sum(log_probs.values())),
            log_likelihood=log_likelihood,
            log_jacobian=jnp.asarray(sum(substitution.log_jacobians)),
            parameters=outputs[0].parameters,
            site_values={
                name: jnp.asarray(site["value"])
                for name, site in trace.items()
                if name in structure.sites or site["type"] == "deterministic"
            },
            lower_bounds=jnp.concatenate(substitution.lower_bounds, dtype=float),
            upper_bounds=jnp.concatenate(substitution.upper_bounds, dtype=float),
        )
        return evaluation, structure

    def evaluate(self, arrays: ModelArrays, position: Float[AnyArray, " P"]) -> Evaluation[Array]:
        """Run the model at `position`. This is for traced code; other callers use `probe`."""
        return self._run_substituted(arrays, position, None)[0]

    def compute_log_density(self, arrays: ModelArrays, position: Float[AnyArray, " P"]) -> Float[Array, ""]:
        """Return the log density of the sites' values, with no Jacobian. Its mode is the MAP."""
        evaluation = self.evaluate(arrays, position)
        return evaluation.log_prior + evaluation.log_likelihood

    def draw_prior(self, arrays: ModelArrays, key: Array) -> tuple[FactorParameters, dict[str, Array]]:
        """Return the parameters and the values of all sites for one draw from the prior."""
        with HANDLER_LOCK, handlers.trace() as trace, handlers.seed(rng_seed=key):
            output = run_model(self._model, self.data, self.rank, arrays)
        return output.parameters, {name: trace[name]["value"] for name in self.shapes.site_values}

    def _compute_probe(
        self, position: Array, arrays: ModelArrays, site_values: dict[str, Array], cotangent: FactorParameters
    ) -> ProbeResult[Array]:
        def evaluate_prior(position: Array) -> tuple[tuple[Array, FactorParameters], Evaluation[Array]]:
            evaluation, _ = self._run_substituted(arrays, position, site_values)
            # Without this output, XLA does not compile the likelihood.
            return (evaluation.log_prior, evaluation.parameters), evaluation._replace(log_likelihood=np.nan)

        _, compute_vjp, evaluation = jax.vjp(evaluate_prior, position, has_aux=True)
        (log_prior_gradient,) = compute_vjp((1.0, jax.tree.map(jnp.zeros_like, cotangent)))
        (parameter_vjp,) = compute_vjp((0.0, cotangent))
        return ProbeResult(
            evaluation=evaluation, log_prior_gradient=log_prior_gradient, parameter_vjp=parameter_vjp
        )

    def probe(
        self,
        position: Float[np.ndarray, " P"],
        *,
        site_values: Mapping[str, np.ndarray] | None = None,
        cotangent: FactorParameters | None = None,
    ) -> ProbeResult[np.ndarray]:
        """Evaluate the prior on `data`. One small compilation serves all queries that set up a solver.

        The finite entries of `site_values` override `position`, and coordinates that are NaN in both get
        their site's prior mean. `cotangent` gives `parameter_vjp`, and is zero by default.
        """
        compiled_probe = _compiled_probes.get(self._fingerprint)
        if compiled_probe is None:
            compiled_probe = self._lowered_probe.compile()
            _compiled_probes[self._fingerprint] = compiled_probe
            if len(_compiled_probes) > _MAX_COMPILED_PROBES:
                _compiled_probes.popitem(last=False)
        all_values = {name: np.full(site.shape, np.nan) for name, site in self.sites.items()}
        all_values.update(site_values or {})
        if cotangent is None:
            cotangent = jax.tree.map(lambda leaf: np.zeros(leaf.shape), self.shapes.parameters)
        return jax.tree.map(np.asarray, compiled_probe(position, self.data.arrays, all_values, cotangent))
