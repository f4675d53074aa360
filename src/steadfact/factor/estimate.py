"""The estimate that a fit reports: an optimum rescaled to unit variances and rotated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.fit_identification import FittedFactors, validate_identification
from steadfact.factor.identifiability import Coverage, compute_coverage
from steadfact.factor.parameters import Optimum, Symmetry
from steadfact.factor.rotation.factor_order import sort_factors
from steadfact.factor.rotation.rotate import rotate_loadings
from steadfact.factor.settings import FactorSettings

# A prior that is not invariant under rotation accepts only these. "varimax" is the default, and is ignored.
_IGNORABLE_ROTATIONS = ("varimax", "none", None)


class FactorEstimate(NamedTuple):
    """The numbers of one fit. A `Run` holds them as `to_arrays()`."""

    standardized_loadings: Float[np.ndarray, "D L"]
    uniquenesses: Float[np.ndarray, " D"]
    factor_correlation: Float[np.ndarray, "L L"]
    mean: Float[np.ndarray, " D"]  # the model's, in the data's units
    scale: Float[np.ndarray, " D"]  # the model's standard deviations; 0 for a constant column
    sample_mean: Float[np.ndarray, " D"]
    sample_scale: Float[np.ndarray, " D"]
    log_likelihood: float
    n: int  # the number of non-empty rows
    n_missing: int  # the number of missing cells in those rows
    empty_rows: NDArray[np.intp]  # row indices
    is_at_floor: Bool[np.ndarray, " D"]  # whether each noise variance is at its lower bound
    unsorted_correlation: Float[np.ndarray, "L L"] | None  # a NumPyro model's Φ; None after EM
    symmetry: Symmetry
    has_custom_likelihood: bool
    coverage: Coverage | None = None  # for the test of identification; `to_arrays` omits it

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the value of `Run.params`. Its keys are part of the checkpoint and result formats."""
        arrays: dict[str, NDArray] = {
            "standardized_loadings": self.standardized_loadings,
            "uniquenesses": self.uniquenesses,
            "factor_correlation": self.factor_correlation,
            "mean": self.mean,
            "scale": self.scale,
            "sample_mean": self.sample_mean,
            "sample_scale": self.sample_scale,
            "log_likelihood": np.array(self.log_likelihood),
            "n": np.array(self.n),
            "n_missing": np.array(self.n_missing, float),
            "empty_rows": self.empty_rows,
            "at_floor": self.is_at_floor,
        }
        if self.unsorted_correlation is None:
            return arrays
        return arrays | {
            "Phi": self.unsorted_correlation,
            "symmetry": np.array([self.symmetry.rotation, self.symmetry.order, self.symmetry.sign]),
            "own_likelihood": np.array(self.has_custom_likelihood),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> FactorEstimate:
        """Invert `to_arrays`, without copying."""
        symmetry = Symmetry()
        if "symmetry" in arrays:
            rotation, order, sign = map(bool, arrays["symmetry"])
            symmetry = Symmetry(rotation=rotation, order=order, sign=sign)
        return cls(
            standardized_loadings=arrays["standardized_loadings"],
            uniquenesses=arrays["uniquenesses"],
            factor_correlation=arrays["factor_correlation"],
            mean=arrays["mean"],
            scale=arrays["scale"],
            sample_mean=arrays["sample_mean"],
            sample_scale=arrays["sample_scale"],
            log_likelihood=float(arrays["log_likelihood"]),
            n=int(arrays["n"]),
            n_missing=int(arrays["n_missing"]),
            empty_rows=arrays["empty_rows"],
            is_at_floor=arrays["at_floor"],
            unsorted_correlation=arrays.get("Phi"),
            symmetry=symmetry,
            has_custom_likelihood=bool(arrays.get("own_likelihood", False)),
        )


def build_estimate(problem: StandardizedProblem, optimum: Optimum) -> FactorEstimate:
    """Rescale an optimum so that the model's variances are 1. The result is not yet rotated."""
    statistics = problem.moments
    is_varying = statistics.is_varying
    W = np.asarray(optimum.parameters.W)
    sigma2 = np.where(is_varying, optimum.parameters.sigma2, 1.0)
    assert optimum.parameters.mu is not None

    if problem.m_step_prior is None:
        # Maximum likelihood on complete rows reproduces each sample variance.
        model_std = np.ones(len(W))
    else:
        structure = W if optimum.Phi is None else W @ optimum.Phi
        model_std = np.sqrt(np.einsum("dl,dl->d", W, structure) + sigma2)

    log_normalizers = np.log(2 * np.pi * statistics.scale[is_varying] ** 2)
    deviance_constant = statistics.observed_fraction[is_varying] @ log_normalizers
    return FactorEstimate(
        standardized_loadings=W / model_std[:, None],
        uniquenesses=sigma2 / model_std**2,
        factor_correlation=np.eye(problem.rank) if optimum.Phi is None else optimum.Phi,
        mean=statistics.mean + np.asarray(optimum.parameters.mu) * statistics.scale,
        scale=statistics.scale * model_std,
        sample_mean=statistics.mean,
        sample_scale=statistics.scale,
        log_likelihood=-statistics.n / 2 * (optimum.mean_deviance + deviance_constant),
        n=statistics.n,
        n_missing=round(statistics.n * (1 - statistics.observed_fraction).sum()),
        empty_rows=np.array(statistics.empty_rows, int),
        is_at_floor=problem.is_at_floor(optimum.parameters.sigma2),
        unsorted_correlation=optimum.Phi,
        symmetry=optimum.symmetry,
        has_custom_likelihood=optimum.has_custom_likelihood,
        coverage=compute_coverage(statistics),
    )


def _validate_estimate(estimate: FactorEstimate, model: FactorSettings, variables: pd.Index | None) -> None:
    """Raise ValueError if the result of `build_estimate` is not identified."""
    coverage = estimate.coverage
    assert coverage is not None
    if coverage.pair_graph is None and model.conjugate:
        return
    factors = FittedFactors(
        W=estimate.standardized_loadings,
        Phi=estimate.factor_correlation,
        sigma=np.sqrt(estimate.uniquenesses),
        symmetry=estimate.symmetry,
        coverage=coverage,
    )
    validate_identification(factors, model, variables)


def rotate_estimates(
    estimates: Sequence[FactorEstimate], model: FactorSettings, variables: pd.Index | None
) -> list[FactorEstimate]:
    """Rotate estimates of one rank in a batch, or only sort their factors if the prior fixes the rotation.

    An estimate that is not identified has no meaningful axes, and raises ValueError.
    """
    for estimate in estimates:
        _validate_estimate(estimate, model, variables)
    W = np.stack([estimate.standardized_loadings for estimate in estimates])
    uniquenesses = np.stack([estimate.uniquenesses for estimate in estimates])
    symmetry = estimates[0].symmetry
    if symmetry.rotation:
        W, Phi = rotate_loadings(
            W, uniquenesses, model.rotation, variables, use_eigenvalue_order=model.isotropic
        )
    elif model.rotation in _IGNORABLE_ROTATIONS:
        Phi = np.stack([estimate.factor_correlation for estimate in estimates])
        W, Phi = sort_factors(W, uniquenesses, Phi, symmetry)
    else:
        raise ValueError(
            f"This prior picks its own axes, which {model.rotation} would undo. Omit the rotation argument."
        )
    return [
        estimate._replace(standardized_loadings=loadings, factor_correlation=correlation)
        for estimate, loadings, correlation in zip(estimates, W, Phi, strict=True)
    ]
