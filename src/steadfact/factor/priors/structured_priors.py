"""Priors that shrink W or restrict its structure. Each also takes the arguments of `Prior`."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, override

import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from steadfact.data.labels import format_labels
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import to_matrix
from steadfact.factor.priors.defaults import compute_ard_loading_scale
from steadfact.factor.priors.prior import SAVED_PRIOR_FIELDS, Prior
from steadfact.results.state import State, register_saved_type

if TYPE_CHECKING:
    from steadfact.factor.density.model_data import ModelData

# A factor with one variable cannot be distinguished from that variable's noise.
_MIN_VARIABLES_PER_FACTOR = 2


@register_saved_type("ard_prior", fields=SAVED_PRIOR_FIELDS)
@dataclass(frozen=True, kw_only=True)
class ARD(Prior):
    """Automatic relevance determination: the data set each factor's size, and surplus factors are zero.

    Row d of W is Normal(0, loading_scale[d]² Λ), and Λ⁻¹ ~ Wishart(L + 1, I) is integrated out. The prior
    is invariant under orthogonal rotations.

    Parameters
    ----------
    loading_scale : float, array_like or mapping, optional
        The size of a surplus factor's loadings. The default is the column's standard deviation over √n.
    mean_location, mean_scale, noise_shape, noise_scale : float, array_like or mapping, optional
        As for `Prior`.
    W : None
        Not allowed, because this class is the prior on W.
    mu, sigma : Distribution or callable, optional
        As for `Prior`.
    """

    _overrides_loadings = True

    @override
    def _compute_default_loading_scale(self, row_count: int, variable_count: int) -> float:
        return float(compute_ard_loading_scale(row_count))

    @override
    def _sample_loadings(self, data: ModelData, rank: int) -> Float[Array, "D L"]:
        from steadfact.factor.priors import blocks

        return blocks.site("W", blocks.ard(data, rank, data.prior.loading_scale), data, rank)


@register_saved_type("horseshoe_prior", fields=SAVED_PRIOR_FIELDS)
@dataclass(frozen=True, kw_only=True)
class Horseshoe(Prior):
    """The regularized horseshoe: most loadings, and all those of a surplus factor, are near zero.

    Each loading and each factor has a half-Cauchy scale, and these are integrated out. The prior determines
    the rotation, up to the factors' order and signs.

    Parameters
    ----------
    loading_scale : float, array_like or mapping, optional
        The slab, which bounds the product of the two scales. The default is the column's standard deviation.
    mean_location, mean_scale, noise_shape, noise_scale : float, array_like or mapping, optional
        As for `Prior`.
    W : None
        Not allowed, because this class is the prior on W.
    mu, sigma : Distribution or callable, optional
        As for `Prior`.
    """

    _overrides_loadings = True

    @override
    def _compute_default_loading_scale(self, row_count: int, variable_count: int) -> float:
        return 1.0

    @override
    def _sample_loadings(self, data: ModelData, rank: int) -> Float[Array, "D L"]:
        from steadfact.factor.priors import blocks

        return blocks.site("W", blocks.horseshoe(data, rank, data.prior.loading_scale), data, rank)


@register_saved_type("orthogonal_prior", fields=SAVED_PRIOR_FIELDS)
@dataclass(frozen=True, kw_only=True)
class Orthogonal(Prior):
    """Loadings with orthogonal columns in the data's units, in order of decreasing norm.

    WWᵀ has the same distribution as under `Prior`.

    Parameters
    ----------
    loading_scale, mean_location, mean_scale, noise_shape, noise_scale : float, array_like or mapping
        As for `Prior`.
    W : None
        Not allowed, because this class is the prior on W.
    mu, sigma : Distribution or callable, optional
        As for `Prior`.
    """

    _overrides_loadings = True

    @override
    def _sample_loadings(self, data: ModelData, rank: int) -> Float[Array, "D L"]:
        from steadfact.factor.priors import blocks

        return blocks.orthogonal(data, rank)


@register_saved_type("triangular_prior", fields=(*SAVED_PRIOR_FIELDS, "anchors"))
@dataclass(frozen=True, kw_only=True)
class Triangular(Prior):
    """Loadings whose anchor rows are lower-triangular, with a positive diagonal.

    The other loadings have the same distribution as under `Prior`.

    Parameters
    ----------
    loading_scale, mean_location, mean_scale, noise_shape, noise_scale : float, array_like or mapping
        As for `Prior`.
    W : None
        Not allowed, because this class is the prior on W.
    mu, sigma : Distribution or callable, optional
        As for `Prior`.
    anchors : sequence, optional
        The label of one variable for each factor. By default, pivoted QR of the loadings selects the
        variables that best distinguish the factors.

    Examples
    --------
    >>> Triangular(anchors=["x1", "x4"]).anchors
    ('x1', 'x4')
    """

    anchors: Iterable[Hashable] | None = None
    _overrides_loadings = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.anchors is None:
            return
        if np.asarray(self.anchors).ndim < 1:
            raise ValueError(f"anchors must list a variable for each factor; got {self.anchors!r}.")
        object.__setattr__(self, "anchors", tuple(self.anchors))

    @override
    def _sample_loadings(self, data: ModelData, rank: int) -> Float[Array, "D L"]:
        from steadfact.factor.priors import blocks

        return blocks.triangular(data, rank, self.anchors)


def _parse_pattern(factors: DataLike) -> dict[Hashable, tuple[Hashable, ...]]:
    """Return the labels of each factor's variables. For an array, both kinds of label are indices."""
    if isinstance(factors, Mapping):
        if any(isinstance(labels, str) or not np.iterable(labels) for labels in factors.values()):
            raise ValueError(f"The pattern must give a list of variables for each factor; got {factors!r}.")
        return {name: tuple(labels) for name, labels in factors.items()}
    free_mask = to_matrix(factors, "the pattern")
    if not np.isin(free_mask, (0, 1)).all():
        raise ValueError("The pattern must hold 1 (or True) for a free loading and 0 for a zero one.")
    table = factors if isinstance(factors, pd.DataFrame) else pd.DataFrame(free_mask)
    if table.columns.has_duplicates:
        raise ValueError(f"The pattern's factors need different names; got {format_labels(table.columns)}.")
    return {name: tuple(table.index[column > 0]) for name, column in zip(table, free_mask.T, strict=True)}


def _validate_pattern(labels_by_factor: dict[Hashable, tuple[Hashable, ...]]) -> None:
    label_sets = {name: frozenset(labels) for name, labels in labels_by_factor.items()}
    small_factors = [name for name, labels in label_sets.items() if len(labels) < _MIN_VARIABLES_PER_FACTOR]
    if small_factors:
        raise ValueError(
            f"Each factor of the pattern needs two variables or more; {format_labels(small_factors)} do not."
        )
    if len(set(label_sets.values())) < len(label_sets):
        raise ValueError("Two factors of the pattern have the same variables, so they are not identified.")


@register_saved_type("pattern_prior")
@dataclass(frozen=True)
class Pattern(Prior):
    """Confirmatory factor analysis: loadings outside a pattern are zero.

    The other loadings have the same distribution as under `Prior`.

    Parameters
    ----------
    factors : mapping, array_like or DataFrame
        A mapping from each factor's name to its variables' labels, or a variables × factors table with 1
        for a free loading and 0 for a zero one. The attribute is always such a mapping.
    loading_scale, mean_location, mean_scale, noise_shape, noise_scale : float, array_like or mapping
        As for `Prior`.
    W : None
        Not allowed, because this class is the prior on W.
    mu, sigma : Distribution or callable, optional
        As for `Prior`.
    correlated : bool, default True
        Whether the factors may correlate. Φ is then uniform over correlation matrices.
    _row_count : int, optional
        Internal. The number of rows of an array `factors`, whose variables are matched by index. It is an
        argument so that `dataclasses.replace` preserves it.

    Examples
    --------
    >>> Pattern({"size": ["height", "weight"]}).factors
    {'size': ('height', 'weight')}
    """

    factors: DataLike
    correlated: bool = field(default=True, kw_only=True)
    _row_count: int | None = field(default=None, kw_only=True, repr=False)
    _overrides_loadings = True

    def __post_init__(self) -> None:
        super().__post_init__()
        labels_by_factor = _parse_pattern(self.factors)
        _validate_pattern(labels_by_factor)
        if not isinstance(self.factors, Mapping | pd.DataFrame):
            object.__setattr__(self, "_row_count", len(self.factors))
        object.__setattr__(self, "factors", labels_by_factor)

    @override
    def _sample_loadings(self, data: ModelData, rank: int) -> Float[Array, "D L"]:
        from steadfact.factor.priors import blocks

        return blocks.pattern(data, rank, list(self._resolve_labels(data.columns).values()))

    def _resolve_labels(self, columns: pd.Index) -> dict[Hashable, Iterable[Hashable]]:
        """Return the labels of each factor's variables. An array's row indices become those of `columns`."""
        if self._row_count is None:
            return dict(self.factors)
        if self._row_count != len(columns):
            raise ValueError(f"The pattern has {self._row_count} rows for {len(columns)} variables.")
        return {name: columns[list(indices)] for name, indices in self.factors.items()}

    @override
    def _sample_correlation(self, rank: int) -> Float[Array, "L L"] | None:
        from steadfact.factor.priors import blocks

        return blocks.correlation(rank) if self.correlated else None

    def to_state(self) -> State:
        """Return the state that `save` writes.

        Returns
        -------
        dict
            The constructor's arguments.
        """
        state = {name: getattr(self, name) for name in SAVED_PRIOR_FIELDS}
        return state | {"factors": self.factors, "correlated": self.correlated, "row_count": self._row_count}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a saved pattern.

        Parameters
        ----------
        state : dict
            The result of `to_state`.

        Returns
        -------
        Pattern
            The prior.
        """
        arguments = {name: state[name] for name in SAVED_PRIOR_FIELDS}
        return cls(
            state["factors"], correlated=state["correlated"], _row_count=state["row_count"], **arguments
        )
