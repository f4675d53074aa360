"""Whether the informed covariances determine the loadings and factor correlations of a `Pattern`."""

from itertools import chain

import numpy as np
import pandas as pd
from jaxtyping import Bool

from steadfact.data.labels import format_labels
from steadfact.factor.identifiability import format_columns
from steadfact.factor.information import Indeterminacy, ModelStructure, build_structure, find_indeterminacy
from steadfact.factor.informed_pairs import PairGraph, find_connected_columns
from steadfact.factor.priors.structured_priors import Pattern
from steadfact.numerics.threading import limit_blas_threads

# The largest information matrix: 200 MB, and a few seconds to factorize.
_MAX_PARAMETER_COUNT = 5000


def _build_structure(
    pattern: Pattern, graph: PairGraph, is_free: Bool[np.ndarray, "D L"], isotropic: bool
) -> ModelStructure:
    # The user's own prior on σ can take the place of the data, as that of a known reliability does.
    has_known_noise = isotropic or pattern.noise_shape is not None or pattern.sigma is not None
    return build_structure(graph, is_free, is_correlated=pattern.correlated, has_known_noise=has_known_noise)


def _describe_remedy(
    pattern: Pattern, structure: ModelStructure, indeterminacy: Indeterminacy, labels: pd.Index
) -> str:
    """Return the cause and the remedy, for the most specific kind of indeterminacy."""
    columns = structure.graph.columns
    if not structure.is_free.any(0).all():
        return "All the variables of a factor are constant. Remove that factor."
    if indeterminacy.has_free_covariance.any():
        names = format_columns(columns[indeterminacy.has_free_covariance], labels)
        return (
            f"Some pairs of the columns {names} never vary together in the same rows. Fit each group by "
            "itself, or add rows that observe both."
        )
    if indeterminacy.has_free_communality.any():
        names = format_columns(columns[indeterminacy.has_free_communality], labels)
        can_correlate = not pattern.correlated and len(pattern.factors) > 1
        alternative = ", or pass correlated=True" if can_correlate else ""
        return (
            f"The loadings of {names} cannot be separated from their noise. Give each factor three "
            f"variables of its own that vary{alternative}."
        )
    alternative = "Pass correlated=False, as for a bifactor model, or give" if pattern.correlated else "Give"
    return f"They can be rotated without changing the fit. {alternative} each factor variables of its own."


def _build_free_mask(pattern: Pattern, graph: PairGraph, labels: pd.Index) -> Bool[np.ndarray, "D L"]:
    varying_labels = labels[graph.columns]
    members = pattern._resolve_labels(labels).values()
    return np.column_stack([varying_labels.isin(list(factor_labels)) for factor_labels in members])


def validate_pattern_signs(
    pattern: Pattern, graph: PairGraph, labels: pd.Index, is_correlated: Bool[np.ndarray, "L L"]
) -> None:
    """Raise ValueError if a factor's sign can be changed for only some of its variables.

    A factor has one sign if informed pairs connect its variables, or if it is correlated with a factor that
    has one sign and is informed with all of them.
    """
    members = [np.unique(graph.class_indices[mask]) for mask in _build_free_mask(pattern, graph, labels).T]

    def select_pairs(first_factor: int, second_factor: int) -> Bool[np.ndarray, "_ _"]:
        return graph.is_informed[np.ix_(members[first_factor], members[second_factor])]

    factors = range(len(members))
    has_one_sign = [bool(find_connected_columns(select_pairs(factor, factor)).all()) for factor in factors]
    pending_factors = [factor for factor in factors if has_one_sign[factor]]
    while pending_factors:
        reference = pending_factors.pop()
        for factor in np.flatnonzero(is_correlated[reference]).tolist():
            if not has_one_sign[factor] and select_pairs(factor, reference).any(1).all():
                has_one_sign[factor] = True
                pending_factors.append(factor)
    names = [name for name, is_linked in zip(pattern.factors, has_one_sign, strict=True) if not is_linked]
    if names:
        raise ValueError(
            f"The pattern is not identified: the variables of factor(s) {format_labels(names)} fall into "
            "groups that no row or factor correlation links, so their relative signs are arbitrary. Fit each "
            "group by itself, or give each factor a variable that both groups observe."
        )


@limit_blas_threads()
def validate_pattern(pattern: Pattern, graph: PairGraph, labels: pd.Index, *, isotropic: bool) -> None:
    """Raise ValueError unless `graph` locally identifies `pattern`. `labels` includes constant columns."""
    is_free = _build_free_mask(pattern, graph, labels)
    structure = _build_structure(pattern, graph, is_free, isotropic)
    if structure.parameter_count > _MAX_PARAMETER_COUNT:
        # Identification by all pairs is a necessary condition, and needs fewer columns.
        structure = _build_structure(pattern, PairGraph.create_complete(graph.columns), is_free, isotropic)
    if not 0 < structure.parameter_count <= _MAX_PARAMETER_COUNT:
        return

    indeterminacy = find_indeterminacy(structure)
    is_unidentified = indeterminacy.has_free_loadings | indeterminacy.has_free_correlation
    if is_unidentified.any():
        names = [name for name, is_named in zip(pattern.factors, is_unidentified, strict=True) if is_named]
        raise ValueError(
            f"The pattern is not identified: the data cannot determine the factor(s) {format_labels(names)}. "
            f"{_describe_remedy(pattern, structure, indeterminacy, labels)}"
        )


def validate_complete_pattern(pattern: Pattern, *, isotropic: bool) -> None:
    """Raise ValueError if not even complete data would identify `pattern`."""
    if pattern._row_count is not None:
        # Its variables are indices, and an error should name the data's labels.
        return
    labels = pd.Index(list(dict.fromkeys(chain.from_iterable(pattern.factors.values()))))
    validate_pattern(pattern, PairGraph.create_complete(np.arange(len(labels))), labels, isotropic=isotropic)
