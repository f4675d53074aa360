"""Goodness of fit of a factor model, and the data's adequacy for one."""

from dataclasses import dataclass, fields, replace
from math import isfinite, log, nan, sqrt
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import chdtr, chdtrc, chndtrinc

from steadfact.factor.dependence_correction import DependenceCorrection, ProductCounts
from steadfact.factor.saturated import SaturatedComparison, SaturatedModel
from steadfact.factor.scaled_test import ScaledTest
from steadfact.factor.sufficient_statistics import SufficientStatistics
from steadfact.results.formatting import JsonObject

# The noncentral χ² probabilities that bound the conventional 90% interval of RMSEA.
_RMSEA_INTERVAL_PROBABILITIES = (0.95, 0.05)
# Near the smallest float64. Smaller p-values are printed as a bound, and it keeps CFI's divisor positive.
_MIN_POSITIVE_FLOAT = 1e-300

_MAP_NOTE = "These describe the MAP; their usual distributions hold only where the prior is weak."
_DETECTED_DEPENDENCE_ADVICE = " To ignore it, use rows='independent', or blocks=1 in a study."
_UNTESTABLE_NOTE = "The fit cannot be tested: it leaves no degrees of freedom, or has too few rows."
_UNOBSERVED_PAIR_NOTE = "Some variables are never observed together, so KMO is undefined."


def _to_json_value(value: object) -> object:
    if isinstance(value, tuple | pd.Series):
        return [_to_json_value(entry) for entry in value]
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    return value


def _format_chi_square_test(chi_square: float, degrees_of_freedom: int, p_value: float) -> str:
    relation = f"< {_MIN_POSITIVE_FLOAT:g}" if p_value < _MIN_POSITIVE_FLOAT else f"= {p_value:.3g}"
    return f"χ²({degrees_of_freedom}) = {chi_square:.2f}, p {relation}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FitStatistics:
    """The statistics of a factor analysis fit. A statistic that is undefined for the data is NaN.

    Parameters
    ----------
    n_parameters : int
        The number of free parameters, including the means unless the input was a covariance matrix.
    aic, bic : float
        The Akaike and Bayesian information criteria. For dependent rows, design effects raise the penalties.
    degrees_of_freedom : int
        The number of observed variances and covariances, minus the model's covariance parameters.
    _kmo_by_variable : Series
        The values that the property `kmo_by_variable` copies.
    likelihood_ratio : float
        Twice the difference in log-likelihood between the saturated model and the fit.
    chi_square, p_value : float
        The test against the saturated model. For unrestricted loadings, diagonal noise and complete data, it
        has Bartlett's correction, as in R's `factanal`. For dependent rows, it is scaled and shifted instead.
    rmsea : float
        The root mean square error of approximation.
    rmsea_interval : tuple of float
        Its 90% confidence interval.
    tli, cfi : float
        The Tucker-Lewis index and the comparative fit index.
    rms_residual : float
        The root mean square of the off-diagonal residual correlations.
    kmo : float
        The Kaiser-Meyer-Olkin measure of sampling adequacy.
    bartlett_chi_square, bartlett_p_value : float
        Bartlett's test of sphericity.
    bartlett_degrees_of_freedom : int
        The number of pairs of variables that are observed together.
    design_effect : float
        The mean of `likelihood_ratio` under the model, over `degrees_of_freedom`, if the statistics allow for
        dependent rows. Otherwise it is 1.
    notes : tuple of str
        Caveats, and the reason for each NaN.
    """

    n_parameters: int
    aic: float
    bic: float
    degrees_of_freedom: int
    _kmo_by_variable: pd.Series
    likelihood_ratio: float = nan
    chi_square: float = nan
    p_value: float = nan
    rmsea: float = nan
    rmsea_interval: tuple[float, float] = (nan, nan)
    tli: float = nan
    cfi: float = nan
    rms_residual: float = nan
    kmo: float = nan
    bartlett_chi_square: float = nan
    bartlett_degrees_of_freedom: int = 0
    bartlett_p_value: float = nan
    design_effect: float = 1.0
    notes: tuple[str, ...] = ()

    @property
    def kmo_by_variable(self) -> pd.Series:
        """A copy of each variable's Kaiser-Meyer-Olkin measure."""
        return self._kmo_by_variable.copy()

    def to_dict(self) -> JsonObject:
        """Convert the statistics to values that `json.dumps` accepts.

        Returns
        -------
        dict
            Each statistic by its attribute name, with None for NaN.
        """
        names = [field.name.removeprefix("_") for field in fields(self)]
        return {name: _to_json_value(getattr(self, name)) for name in names}

    def format_lines(self) -> list[str]:
        """Format the statistics that are defined, followed by the notes.

        Returns
        -------
        list of str
            The lines that `print` shows.
        """
        lines = [f"AIC {self.aic:.1f}, BIC {self.bic:.1f}, with {self.n_parameters} parameters"]
        if isfinite(self.p_value):
            lower, upper = self.rmsea_interval
            lines.append(_format_chi_square_test(self.chi_square, self.degrees_of_freedom, self.p_value))
            lines.append(
                f"RMSEA {self.rmsea:.3f} (90% interval {lower:.3f} to {upper:.3f}), "
                f"TLI {self.tli:.3f}, CFI {self.cfi:.3f}, RMS residual correlation {self.rms_residual:.3f}"
            )
        if isfinite(self.kmo):
            sphericity_test = _format_chi_square_test(
                self.bartlett_chi_square, self.bartlett_degrees_of_freedom, self.bartlett_p_value
            )
            lines.append(f"KMO {self.kmo:.3f}; Bartlett's test of sphericity {sphericity_test}")
        return [*lines, *self.notes]

    def __repr__(self) -> str:
        return "\n".join(self.format_lines())


class CovarianceStructure(NamedTuple):
    """The size of a factor model's covariance WΦWᵀ + Ψ."""

    rank: int
    parameter_counts: ProductCounts  # in W, Φ and Ψ
    constraint_counts: ProductCounts  # the degrees of freedom, if all pairs of variables are observed
    # Whether the noise is diagonal, and W and Φ have as many parameters as in exploratory factor analysis.
    is_exploratory: bool

    @property
    def parameter_count(self) -> int:
        """The number of free parameters in W, Φ and Ψ."""
        return sum(self.parameter_counts)


def _count_unrestricted_loadings(variable_count: int, rank: int) -> int:
    """Return the entries of W, minus the dimensions of an orthogonal rotation."""
    return variable_count * rank - rank * (rank - 1) // 2


def count_covariance_parameters(
    W: Float[np.ndarray, "column L"],
    Phi: Float[np.ndarray, "L L"],
    varying_count: int,
    *,
    isotropic: bool,
    has_structural_zeros: bool,
) -> CovarianceStructure:
    """Count the parameters of a fit. With `has_structural_zeros`, zeros in `W` and `Phi` do not count."""
    rank = W.shape[1]
    unrestricted_count = _count_unrestricted_loadings(varying_count, rank)
    loading_count = unrestricted_count
    if has_structural_zeros:
        nonzero_count = int(np.count_nonzero(W) + np.count_nonzero(np.triu(Phi, 1)))
        max_count = _count_unrestricted_loadings(int(W.any(1).sum()), int(W.any(0).sum()))
        loading_count = min(nonzero_count, max_count)
    noise_count = 1 if isotropic else varying_count

    # The constraints beyond those of an exploratory model of the nonzero factors fix entries of Φ or of W.
    is_nonzero = W.any(0)
    nonzero_rank = int(is_nonzero.sum())
    exploratory_count = _count_unrestricted_loadings(varying_count, nonzero_rank)
    extra_count = max(exploratory_count - loading_count, 0)
    zero_correlation_count = int((Phi[np.ix_(is_nonzero, is_nonzero)] == 0).sum()) // 2
    correlation_constraint_count = min(extra_count, zero_correlation_count)
    factor_moment_count = nonzero_rank * (nonzero_rank + 1) // 2 - correlation_constraint_count
    moment_count = varying_count * (varying_count + 1) // 2
    return CovarianceStructure(
        rank=rank,
        parameter_counts=ProductCounts(
            noise_noise=noise_count,
            factor_noise=loading_count - factor_moment_count,
            factor_factor=factor_moment_count,
        ),
        constraint_counts=ProductCounts(
            noise_noise=max(moment_count - exploratory_count - noise_count, 0),
            factor_noise=extra_count - correlation_constraint_count,
            factor_factor=correlation_constraint_count,
        ),
        is_exploratory=not isotropic and loading_count == unrestricted_count,
    )


def _add_sampling_adequacy(
    statistics: FitStatistics, saturated: SaturatedModel, is_varying: Bool[np.ndarray, " column"]
) -> FitStatistics:
    """Add the Kaiser-Meyer-Olkin measure, which compares correlations with partial correlations."""
    inverse = saturated.inverse_correlation
    if inverse is None:
        return replace(statistics, notes=(*statistics.notes, _UNOBSERVED_PAIR_NOTE))
    diagonal_roots = np.sqrt(np.diag(inverse))
    partial_correlation = inverse / diagonal_roots / diagonal_roots[:, None]  # up to sign
    off_diagonal_mask = 1 - np.eye(len(inverse))
    correlation_squares = (saturated.correlation**2 * off_diagonal_mask).sum(0)
    total_squares = correlation_squares + (partial_correlation**2 * off_diagonal_mask).sum(0)
    kmo_by_variable = statistics.kmo_by_variable
    with np.errstate(invalid="ignore"):
        kmo_by_variable[is_varying] = correlation_squares / total_squares
        kmo = float(correlation_squares.sum() / total_squares.sum())
    return replace(statistics, kmo=kmo, _kmo_by_variable=kmo_by_variable)


def _add_fit_indices(
    statistics: FitStatistics, null_chi_square: float, n: int, rmsea_row_count: int
) -> FitStatistics:
    """Add the p-value, RMSEA, TLI and CFI. The null model has independent variables."""
    chi_square = statistics.chi_square
    df = statistics.degrees_of_freedom
    null_df = statistics.bartlett_degrees_of_freedom

    def compute_rmsea_bound(probability: float) -> float:
        noncentrality = chndtrinc(chi_square, df, probability) if chdtr(df, chi_square) > probability else 0.0
        return float(np.sqrt(noncentrality / df / rmsea_row_count))

    lower, upper = map(compute_rmsea_bound, _RMSEA_INTERVAL_PROBABILITIES)
    excess = max(chi_square - df, 0)
    null_excess = max(null_chi_square - null_df, 0)
    return replace(
        statistics,
        p_value=float(chdtrc(df, chi_square)),
        rmsea=float(np.sqrt(max(chi_square / df / n - 1 / rmsea_row_count, 0))),
        rmsea_interval=(lower, upper),
        tli=(null_chi_square / null_df - chi_square / df) / (null_chi_square / null_df - 1),
        cfi=1 - excess / max(excess, null_excess, _MIN_POSITIVE_FLOAT),
    )


def _add_corrected_tests(
    statistics: FitStatistics, null_likelihood_ratio: float, n: int, correction: DependenceCorrection
) -> FitStatistics:
    """Add the tests and indices of dependent rows. The indices estimate the same quantities as usual."""
    null_df = statistics.bartlett_degrees_of_freedom
    df = statistics.degrees_of_freedom
    null_test = ScaledTest(null_likelihood_ratio, null_df, correction.sphericity_weights)
    test = ScaledTest(statistics.likelihood_ratio, df, correction.model_weights)
    statistics = replace(
        statistics,
        chi_square=test.chi_square if df > 0 else test.likelihood_ratio / test.weights.mean,
        bartlett_chi_square=null_test.chi_square,
        bartlett_p_value=float(chdtrc(null_df, null_test.chi_square)),
    )
    if df <= 0:
        return replace(statistics, notes=(*statistics.notes, _UNTESTABLE_NOTE))
    lower, upper = (
        sqrt(test.find_noncentrality(probability, correction.misfit_effect) / df / n)
        for probability in _RMSEA_INTERVAL_PROBABILITIES
    )
    excess = max(test.excess, 0)
    return replace(
        statistics,
        p_value=float(chdtrc(df, test.chi_square)),
        rmsea=sqrt(excess / df / n),
        rmsea_interval=(lower, upper),
        tli=1 - (test.excess / df) / (null_test.excess / null_df),
        cfi=1 - excess / max(excess, null_test.excess, _MIN_POSITIVE_FLOAT),
    )


def _add_likelihood_ratio_tests(
    statistics: FitStatistics,
    moments: SufficientStatistics,
    saturated: SaturatedModel,
    log_likelihood: float,
    structure: CovarianceStructure,
    correction: DependenceCorrection | None,
) -> FitStatistics:
    """Add the tests of the fit, and of independent variables, against the saturated model."""
    n = moments.n
    observed_fraction = moments.observed_fraction[moments.is_varying]
    D = len(observed_fraction)
    log_normalizer = observed_fraction @ np.log(2 * np.pi * moments.scale[moments.is_varying] ** 2)
    mean_deviance = -2 * log_likelihood / n - log_normalizer
    discrepancy = max(float(mean_deviance - saturated.mean_deviance), 0.0)
    null_discrepancy = max(float(observed_fraction.sum() - saturated.mean_deviance), 0.0)
    statistics = replace(statistics, likelihood_ratio=n * discrepancy)
    if correction is not None:
        return _add_corrected_tests(statistics, n * null_discrepancy, n, correction)

    # Where `factanal` and psych apply, use Bartlett's correction and n − 1 as they do. Otherwise, use n as
    # lavaan does.
    follows_psych = moments.incomplete is None and structure.is_exploratory
    sphericity_multiplier = n - 1 - (2 * D + 5) / 6
    multiplier = sphericity_multiplier - 2 * structure.rank / 3 if follows_psych else n
    bartlett_chi_square = sphericity_multiplier * null_discrepancy
    statistics = replace(
        statistics,
        chi_square=multiplier * discrepancy,
        bartlett_chi_square=bartlett_chi_square,
        bartlett_p_value=float(chdtrc(statistics.bartlett_degrees_of_freedom, bartlett_chi_square)),
    )
    if statistics.degrees_of_freedom <= 0 or multiplier <= 0:
        return replace(statistics, notes=(*statistics.notes, _UNTESTABLE_NOTE))
    return _add_fit_indices(statistics, multiplier * null_discrepancy, n, n - 1 if follows_psych else n)


def compute_penalties(
    structure: CovarianceStructure, mean_count: int, n: int, correction: DependenceCorrection | None
) -> tuple[float, float]:
    """Return the penalties of AIC and of BIC. All models have the same means, which are not corrected."""
    if correction is None:
        parameter_count = structure.parameter_count + mean_count
        return 2 * parameter_count, log(n) * parameter_count
    return correction.aic_penalty + 2 * mean_count, correction.bic_penalty + log(n) * mean_count


def _list_notes(is_map: bool, correction: DependenceCorrection | None) -> tuple[str, ...]:
    notes = [_MAP_NOTE] if is_map else []
    if correction is not None:
        advice = _DETECTED_DEPENDENCE_ADVICE if correction.is_detected else ""
        notes.append(
            f"These allow for {correction.describe_dependence()}, with a design effect of "
            f"{correction.model_weights.mean:.1f}.{advice}"
        )
    return tuple(notes)


def compute_fit_statistics(
    moments: SufficientStatistics,
    comparison: SaturatedComparison | None,
    *,
    log_likelihood: float,
    structure: CovarianceStructure,
    variables: pd.Index | None,
    is_map: bool,
    correction: DependenceCorrection | None,
) -> FitStatistics:
    """Compute the statistics. `comparison` is None if the saturated model has no estimate."""
    D = int(moments.is_varying.sum())
    mean_count = D if moments.has_mean else 0
    aic_penalty, bic_penalty = compute_penalties(structure, mean_count, moments.n, correction)
    pair_count = D * (D - 1) // 2
    rms_residual = nan
    if comparison is not None:
        residuals = comparison.residual_correlations
        pair_count -= int(np.isnan(residuals).sum()) // 2
        rms_residual = float(np.sqrt(np.nanmean(residuals[np.triu_indices(D, 1)] ** 2)))
    statistics = FitStatistics(
        n_parameters=structure.parameter_count + mean_count,
        aic=aic_penalty - 2 * log_likelihood,
        bic=bic_penalty - 2 * log_likelihood,
        degrees_of_freedom=pair_count + D - structure.parameter_count,
        _kmo_by_variable=pd.Series(np.full(len(moments.scale), nan), variables),
        rms_residual=rms_residual,
        bartlett_degrees_of_freedom=pair_count,
        design_effect=1.0 if correction is None else correction.model_weights.mean,
        notes=_list_notes(is_map, correction),
    )
    if comparison is None or not isfinite(comparison.saturated.mean_deviance) or moments.n <= D:
        rows = "rows" if moments.incomplete is None else "rows that hold some variables together"
        note = f"χ², RMSEA, TLI and KMO are undefined: too few {rows}, or the columns are collinear."
        return replace(statistics, notes=(*statistics.notes, note))
    saturated = comparison.saturated
    statistics = _add_likelihood_ratio_tests(
        statistics, moments, saturated, log_likelihood, structure, correction
    )
    return _add_sampling_adequacy(statistics, saturated, moments.is_varying)
