"""Factor analysis as a scikit-learn estimator."""

import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from steadfact.columns.data_frames import reject_data_frame_codes
from steadfact.data.dataset import Dataset
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import to_array
from steadfact.data.validation.scalars import validate_integer
from steadfact.factor.model import FactorAnalysis as FactorModel
from steadfact.factor.priors.prior import Prior
from steadfact.factor.rotation.target import Target
from steadfact.protocol import FitWarning

_DEFAULTS = FactorModel()
# The smallest table that supports one factor under a prior.
_MIN_ROW_COUNT = 3
_MIN_COLUMN_COUNT = 2
# The exclusive bound on a seed that is drawn from a `RandomState`, as in scikit-learn's own estimators.
_MAX_SEED = np.iinfo(np.int32).max


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`steadfact.FactorAnalysis` for pipelines and grid searches. NaN marks a missing cell.

    scikit-learn expects an estimator to fit data of any size. If maximum likelihood cannot identify
    `n_components` factors, this estimator warns and computes the MAP under `Prior()`. Factors beyond the
    rank that the prior supports are zero.

    Parameters
    ----------
    n_components : int, default 2
        The number of factors.
    prior : Prior or callable, optional
        A prior or a NumPyro model. By default, the fit is by maximum likelihood.
    rotation : str, Target or None, default "varimax"
        The rotation of the loadings.
    noise : {"diagonal", "isotropic"}, default "diagonal"
        Whether each variable has its own noise variance, or all have the same.
    starts : int, optional
        The number of starts. By default, it adapts to the data.
    min_uniqueness : float, default 1e-6
        The lower bound on each uniqueness.
    tol : float, default 1e-8
        The convergence tolerance.
    max_iter : int, default 10000
        The maximum number of iterations of each start.
    random_state : int, RandomState or None, default 0
        The seed of the starts.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Wᵀ, in the data's units.
    noise_variance_, mean_ : ndarray of shape (n_features,)
        σ² and μ, in the data's units.
    n_iter_ : int
        The iteration count of the best start.
    fit_ : FactorFit
        The full result, with its statistics and tables.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> FactorAnalysis(n_components=3).fit_transform(load_wine().data).shape
    (178, 3)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        prior: Prior | Callable[..., object] | None = None,
        rotation: str | Target | None = _DEFAULTS.rotation,
        noise: str = _DEFAULTS.noise,
        starts: int | None = _DEFAULTS.starts,
        min_uniqueness: float = _DEFAULTS.min_uniqueness,
        tol: float = _DEFAULTS.tol,
        max_iter: int = _DEFAULTS.max_iter,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.prior = prior
        self.rotation = rotation
        self.noise = noise
        self.starts = starts
        self.min_uniqueness = min_uniqueness
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate_rows(self, X: DataLike, **options: int) -> Float[np.ndarray, "n D"]:
        if np.ma.isMaskedArray(X):
            # scikit-learn would discard the mask and use the masked values.
            X = to_array(X, "X")
        return validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", **options)

    def _choose_model_and_rank(self, data: DataLike) -> tuple[FactorModel, int]:
        """Return the identifiable model and rank that are closest to the estimator's parameters."""
        rank = validate_integer("n_components", self.n_components, 1)
        model = FactorModel(**{field.name: getattr(self, field.name) for field in fields(FactorModel)})
        limit = model.rank_limit(data)
        if rank <= limit.rank:
            return model, rank
        if model.prior is None and not model.isotropic:
            model = replace(model, prior=Prior())
        supported_rank = min(rank, model.rank_limit(data).rank)
        if not supported_rank:
            # Fitting rank 1 then raises the model's error, which gives the reason.
            return model, 1
        qualifier = "" if model.prior is None else " under a prior"
        warnings.warn(
            f"n_components={rank} is too high: {limit.reason}. Fitted {supported_rank} factor(s){qualifier} "
            "instead; any others are zero.",
            FitWarning,
            stacklevel=3,
        )
        return model, supported_rank

    def _choose_seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return self.random_state
        return check_random_state(self.random_state).randint(_MAX_SEED)

    def _pad_factors(self, values: Float[np.ndarray, "n L"]) -> Float[np.ndarray, "n n_components"]:
        return np.pad(values, ((0, 0), (0, self._n_features_out - self.fit_.rank)))

    def fit(self, X: DataLike, y: object = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n_samples, n_features)
            The rows, with NaN or a mask for missing cells.
        y : None
            Ignored.

        Returns
        -------
        FactorAnalysis
            This estimator.
        """
        rows = self._validate_rows(
            X, ensure_min_samples=_MIN_ROW_COUNT, ensure_min_features=_MIN_COLUMN_COUNT
        )
        data: DataLike = rows
        # Priors and targets may refer to the columns by label.
        if isinstance(X, pd.DataFrame):
            data = pd.DataFrame(rows, X.index, X.columns, copy=False)
        elif hasattr(self, "feature_names_in_"):
            data = pd.DataFrame(rows, columns=self.feature_names_in_, copy=False)
        if isinstance(data, pd.DataFrame):
            reject_data_frame_codes(data)
            # scikit-learn's attributes have an entry for every feature, so no column may become a covariate.
            data = Dataset(data=data, covariates=pd.DataFrame(index=data.index))
        model, rank = self._choose_model_and_rank(data)
        self.fit_ = model.fit(data, rank, seed=self._choose_seed())
        self._n_features_out = self.n_components
        self.components_ = self._pad_factors(self.fit_.loadings).T
        self.noise_variance_ = self.fit_.noise_variance
        self.mean_ = self.fit_.mean
        self.n_iter_ = self.fit_.iterations
        return self

    def transform(self, X: DataLike) -> Float[np.ndarray, "n n_components"]:
        """Compute each row's expected factor scores.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n_samples, n_features)
            The rows, with NaN or a mask for missing cells.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The regression scores.
        """
        check_is_fitted(self)
        scores = self.fit_.transform(self._validate_rows(X, reset=False))
        return self._pad_factors(np.asarray(scores))

    def inverse_transform(self, X: DataLike) -> Float[np.ndarray, "n D"]:
        """Compute the expected rows for factor scores.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_components)
            The factor scores.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows, in the data's units.
        """
        check_is_fitted(self)
        return check_array(X) @ self.components_ + self.mean_

    def score_samples(self, X: DataLike) -> Float[np.ndarray, " n"]:
        """Compute the log-likelihood of each row's observed cells.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n_samples, n_features)
            The rows, with NaN or a mask for missing cells.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log densities.
        """
        check_is_fitted(self)
        return np.asarray(self.fit_.log_density(self._validate_rows(X, reset=False)))

    def score(self, X: DataLike, y: object = None) -> float:
        """Compute the mean log-likelihood of the rows.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n_samples, n_features)
            The rows, with NaN or a mask for missing cells.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of `score_samples`.
        """
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> Float[np.ndarray, "D D"]:
        """Compute the covariance matrix that the model implies.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            WΦWᵀ + Ψ.
        """
        check_is_fitted(self)
        return self.fit_.covariance()

    def get_precision(self) -> Float[np.ndarray, "D D"]:
        """Compute the inverse of the covariance matrix.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The inverse over the varying columns, and zeros for a constant column.
        """
        covariance = self.get_covariance()
        varying_block = np.ix_(self.fit_.is_varying, self.fit_.is_varying)
        precision = np.zeros_like(covariance)
        precision[varying_block] = np.linalg.inv(covariance[varying_block])
        return precision
