"""A model as a function of a flat vector: its layout, initialization, scales and symmetries."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import steadfact as sf
from steadfact.factor.density.initialization import match_parameters, validate_initial_density
from steadfact.factor.density.scaling import estimate_coordinate_scales, find_nonsmooth_coordinates
from steadfact.factor.density.symmetry import analyze_symmetry
from steadfact.factor.parameters import FactorParameters, Symmetry
from tests.factor.density.flat_models import build_flat_model

pytestmark = pytest.mark.usefixtures("_float64_scope")

D = 4
RANK = 2
TARGET = FactorParameters(
    W=np.array([[0.9, 0.2], [1.5, 0.4], [0.3, 2.0], [0.5, 3.0]]),
    mu=np.array([4.0, 5.0, 6.0, 7.0]),
    sigma=np.array([0.5, 1.0, 1.5, 2.0]),
)
ROWS = np.random.default_rng(0).normal(size=(50, D))


def create_model(loading_distribution, loading_unit=None):
    """Return a model whose site is W itself, or else W divided by `loading_unit`."""

    def sample_model(data, rank):
        distribution = loading_distribution.expand((D, rank))
        if loading_unit is None:
            W = numpyro.sample("W", distribution)
        else:
            W = loading_unit * numpyro.sample("unit_loadings", distribution)
        mu = numpyro.sample("mu", dist.Normal(0, 10).expand((D,)))
        sigma = numpyro.sample("sigma", dist.Exponential(1).expand((D,)))
        data.observe(W, mu, sigma)

    return sample_model


def initialize_model(model, target=TARGET, **options):
    """Return the flat model, its evaluation at `target`, and its coordinate scales."""
    flat_model = build_flat_model(model, ROWS, RANK, **options)
    evaluation = match_parameters(flat_model, target, allow_rotation=False)
    return flat_model, evaluation, estimate_coordinate_scales(flat_model, evaluation, len(ROWS))


def test_position_holds_the_unconstrained_sites_in_sampling_order():
    _, evaluation, _ = initialize_model(create_model(dist.Normal(0, 2)))

    assert_allclose(evaluation.position, np.concatenate([TARGET.W.ravel(), TARGET.mu, np.log(TARGET.sigma)]))
    expected_log_prior = (
        stats.norm.logpdf(TARGET.W, 0, 2).sum()
        + stats.norm.logpdf(TARGET.mu, 0, 10).sum()
        + stats.expon.logpdf(TARGET.sigma).sum()
    )
    assert evaluation.log_prior == pytest.approx(expected_log_prior)
    assert evaluation.log_jacobian == pytest.approx(np.log(TARGET.sigma).sum())


def test_equality_depends_on_the_traced_code_and_not_on_the_data():
    flat_model = build_flat_model(create_model(dist.Normal(0, 2)), ROWS, RANK)

    assert flat_model == build_flat_model(create_model(dist.Normal(0, 2)), 3 * ROWS + 1, RANK)
    assert flat_model != build_flat_model(create_model(dist.Normal(0, 3)), ROWS, RANK)


def test_initialization_inverts_a_reparameterization():
    _, evaluation, _ = initialize_model(create_model(dist.Normal(), loading_unit=1000.0))

    assert_allclose(evaluation.site_values["unit_loadings"], TARGET.W / 1000, atol=5e-5)
    assert_allclose(evaluation.parameters.sigma, TARGET.sigma)


def test_initialization_clips_to_the_bounds_of_the_loadings():
    target = TARGET._replace(W=TARGET.W * [1, -1])

    _, evaluation, _ = initialize_model(create_model(dist.HalfNormal(2)), target, bounds_loadings=True)

    assert_allclose(evaluation.parameters.W, TARGET.W * [1, 0], atol=1e-12)
    validate_initial_density(evaluation)


def test_scales_approximate_the_information_and_follow_the_units():
    flat_model, _, scales = initialize_model(create_model(dist.Normal(0, 2)))
    _, _, rescaled = initialize_model(create_model(dist.Normal(), loading_unit=1000.0))

    loadings = flat_model.sites["W"].coordinates
    assert_allclose(rescaled[loadings], scales[loadings] / 1000, rtol=0.02)
    # One row has the information Σ⁻¹ about μ.
    covariance = TARGET.W @ TARGET.W.T + np.diag(TARGET.sigma**2)
    exact_scales = np.diag(np.linalg.inv(covariance)) ** -0.5
    assert_allclose(scales[flat_model.sites["mu"].coordinates], exact_scales, rtol=0.35)


@pytest.mark.parametrize(
    ("distribution", "expected"), [(dist.Laplace(0, 2), True), (dist.Normal(0, 2), False)]
)
def test_only_laplace_loadings_are_nonsmooth(distribution, expected):
    mask = find_nonsmooth_coordinates(*initialize_model(create_model(distribution)))

    assert_array_equal(mask[: D * RANK], expected)
    assert not mask[D * RANK :].any()


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (dist.Normal(0, 2), Symmetry(rotation=True, order=True, sign=True)),
        (dist.Laplace(0, 2), Symmetry(rotation=False, order=True, sign=True)),
        (dist.Normal(1, 2), Symmetry(rotation=False, order=True, sign=False)),
        (dist.Normal(0, np.array([1.0, 2.0])), Symmetry(rotation=False, order=False, sign=True)),
    ],
    ids=["normal", "laplace", "shifted", "unequal_scales"],
)
def test_symmetry_of_the_prior_is_detected(distribution, expected):
    analysis = analyze_symmetry(*initialize_model(create_model(distribution)))

    assert analysis.symmetry == expected
    assert analysis.gauge_site == ("W" if expected.rotation else None)


def test_raw_rows_are_loaded_only_for_a_model_that_reads_them():
    def sample_with_custom_likelihood(data, rank):
        W = numpyro.sample("W", sf.blocks.normal(data, rank))
        mu = numpyro.sample("mu", sf.blocks.mean(data))
        sigma = numpyro.sample("sigma", sf.blocks.noise(data))
        numpyro.sample("rows", dist.LowRankMultivariateNormal(mu, W, sigma**2), obs=data.Y)

    custom = build_flat_model(sample_with_custom_likelihood, ROWS, RANK)
    default = build_flat_model(sf.Prior(), ROWS, RANK)

    assert_array_equal(custom.data.Y, ROWS)
    assert custom.structure.has_custom_likelihood
    assert default.data.arrays.raw_rows is None
    assert not default.structure.has_custom_likelihood


@pytest.mark.parametrize("is_nested", [False, True])
def test_models_that_differ_only_in_a_large_constant_have_their_own_density(is_nested):
    def create_weighted_model(weights):
        def compute_penalty(value):
            return (value * weights).sum()

        def sample_model(data, rank):
            create_model(dist.Normal())(data, rank)
            value = numpyro.sample("value", dist.Normal())
            numpyro.factor("penalty", (jax.jit(compute_penalty) if is_nested else compute_penalty)(value))

        return sample_model

    for weights in np.random.default_rng(0).normal(size=(2, 1000)):
        flat_model = build_flat_model(create_weighted_model(weights), ROWS, RANK)

        gradient = flat_model.probe(np.zeros(flat_model.size)).log_prior_gradient

        assert gradient[-1] == pytest.approx(weights.sum())
