"""The settings of a factor analysis model, and their validation."""

from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature

from steadfact.data.validation.scalars import MAX_STARTS, validate_fraction, validate_integer
from steadfact.factor.pattern_identification import validate_complete_pattern
from steadfact.factor.priors.prior import Prior
from steadfact.factor.priors.structured_priors import ARD, Horseshoe, Pattern
from steadfact.factor.rotation.rotate import ROTATIONS
from steadfact.factor.rotation.target import Target

# The lowest `min_uniqueness`. Below it, rounding error hides the sign of a uniqueness's update.
_MIN_UNIQUENESS_LIMIT = 1e-8


def _is_numpyro_model(prior: object) -> bool:
    """Return whether `prior` can be called as `prior(data, rank)` and is not a class or a distribution."""
    if isinstance(prior, type) or hasattr(prior, "log_prob") or not callable(prior):
        return False
    try:
        signature(prior, annotation_format=Format.STRING).bind("data", "rank")
    except TypeError, ValueError:
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class FactorSettings:
    """The validated fields of `FactorAnalysis`, which documents them.

    Problems and results depend on this class, and `FactorAnalysis` adds the methods that create them.
    """

    # Checkpoint digests depend on the names, order and defaults of these fields.
    prior: Prior | Callable[..., object] | None = None
    rotation: str | Target | None = "varimax"
    noise: str = "diagonal"
    starts: int | None = None
    min_uniqueness: float = 1e-6
    tol: float = 1e-8
    max_iter: int = 10_000

    def __post_init__(self) -> None:
        if not (self.prior is None or _is_numpyro_model(self.prior)):
            raise ValueError(
                "prior must be a Prior(...), a NumPyro function model(data, rank), or None for maximum "
                f"likelihood; got {self.prior!r}. A distribution for the loadings goes in Prior(W=...)."
            )
        is_named_rotation = isinstance(self.rotation, str) and self.rotation in ROTATIONS
        if not (is_named_rotation or isinstance(self.rotation, Target | None)):
            raise ValueError(f"rotation must be a Target(...) or one of {ROTATIONS}; got {self.rotation!r}.")
        if self.noise not in ("diagonal", "isotropic"):
            raise ValueError(f"noise must be 'diagonal' or 'isotropic'; got {self.noise!r}.")
        if self.starts is not None:
            validate_integer("starts", self.starts, 1, maximum=MAX_STARTS)
        validate_fraction("min_uniqueness", self.min_uniqueness, _MIN_UNIQUENESS_LIMIT)
        validate_fraction("tol", self.tol)
        validate_integer("max_iter", self.max_iter, 1)

    @property
    def isotropic(self) -> bool:
        """Whether all variables have the same noise variance."""
        return self.noise == "isotropic"

    @property
    def conjugate(self) -> bool:
        """Whether the prior is absent or conjugate, so that EM alone can fit the model."""
        return self.prior is None or (isinstance(self.prior, Prior) and self.prior.conjugate)

    @property
    def prior_name(self) -> str:
        """The name of the prior's class, or of the NumPyro function."""
        prior = self.prior or Prior()
        return type(prior).__name__ if isinstance(prior, Prior) else getattr(prior, "__name__", "a model")

    def needs_links(self, *, is_in_study: bool) -> bool:
        """Return whether forms must share a column for each factor, which is then tested before the fit.

        Parameters
        ----------
        is_in_study : bool
            Whether ranks are compared. A single fit under `ARD` or `Horseshoe` may have surplus factors.

        Returns
        -------
        bool
            False if the prior may link the forms by itself.
        """
        prior = self.prior or Prior()
        if isinstance(prior, ARD | Horseshoe):
            return is_in_study
        return isinstance(prior, Prior) and not isinstance(prior, Pattern) and prior.W is None

    def validate_rank(self, rank: int) -> None:
        """Raise ValueError if a `Pattern` prior or a `Target` rotation requires another rank.

        A `Pattern` that no data could identify has no valid rank.

        Parameters
        ----------
        rank : int
            The number of factors to fit.
        """
        if isinstance(self.prior, Pattern):
            factor_count = len(self.prior.factors)
            if factor_count != rank:
                raise ValueError(
                    f"The pattern has {factor_count} factor(s), so its only rank is {factor_count}; "
                    f"got {rank}."
                )
            validate_complete_pattern(self.prior, isotropic=self.isotropic)
        if isinstance(self.rotation, Target):
            factor_count = self.rotation.loadings.shape[1]
            if factor_count != rank:
                raise ValueError(
                    f"The target has {factor_count} factor(s), so it cannot rotate a fit of rank {rank}."
                )
