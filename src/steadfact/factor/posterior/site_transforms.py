"""How a model's additional sites transform with the factors, and what their dimensions are."""

from collections.abc import Sequence
from enum import Enum

import numpy as np
from jaxtyping import Float

from steadfact.factor.result import FactorFit

# Tolerances for comparing a predicted value with the model's. They allow for rounding.
_RELATIVE_TOLERANCE = 1e-7
_TOLERANCE_OF_MAXIMUM = 1e-9


class SiteTransform(Enum):
    """What a site's value x becomes when W becomes WA. The values are stored in saved files."""

    INVARIANT = "invariant"  # x
    LOADINGS = "loadings"  # xA
    SIZES = "sizes"  # x|A|, where A is a signed permutation
    COVARIANCE = "covariance"  # AᵀxA
    SCORES = "scores"  # xA⁻ᵀ
    UNKNOWN = "unknown"


def transform_site(
    transform: SiteTransform, value: np.ndarray, A: Float[np.ndarray, "... L L"]
) -> np.ndarray:
    """Apply `transform` to `value`, which begins with the same batch axes as `A`."""
    match transform:
        case SiteTransform.INVARIANT:
            return value
        case SiteTransform.COVARIANCE:
            return A.mT @ value @ A
        case SiteTransform.SIZES:
            A = abs(A)
        case SiteTransform.SCORES:
            A = np.linalg.pinv(A).mT
    return (value.reshape(*A.shape[:-2], -1, A.shape[-1]) @ A).reshape(value.shape)


def infer_site_transform(value: np.ndarray, trials: Sequence[tuple[np.ndarray, np.ndarray]]) -> SiteTransform:
    """Return the first transform that explains all `trials`: pairs of an orthogonal A and the new value."""
    candidates = [SiteTransform.INVARIANT]
    if trials:
        first_matrix, _ = trials[0]
        if value.shape[-1:] == first_matrix.shape[-1:]:
            candidates += [SiteTransform.LOADINGS, SiteTransform.SIZES]
        if value.shape == first_matrix.shape:
            candidates.append(SiteTransform.COVARIANCE)
    tolerance = _TOLERANCE_OF_MAXIMUM * abs(value).max(initial=0)
    for candidate in candidates:
        if all(
            np.allclose(transform_site(candidate, value, A), new_value, _RELATIVE_TOLERANCE, tolerance)
            for A, new_value in trials
        ):
            return candidate
    return SiteTransform.UNKNOWN


def infer_site_dimensions(
    shape: tuple[int, ...], transform: SiteTransform, fit: FactorFit
) -> list[str | None]:
    """Name each axis of a site from its length or the site's transform. None marks an unknown axis."""
    if transform is SiteTransform.COVARIANCE:
        return ["factor", "other_factor"]
    names_by_length = {fit.n + len(fit.empty_rows): "row", int(np.count_nonzero(fit.scale)): "feature"}
    dimensions = [names_by_length.get(length) if shape.count(length) == 1 else None for length in shape]
    if transform not in (SiteTransform.INVARIANT, SiteTransform.UNKNOWN):
        dimensions[-1] = "factor"
    return dimensions
