"""The geometry of the ellipses and intervals around factor scores."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray
from scipy.special import ndtri

from steadfact.plots.style import select_evenly_spaced

_ELLIPSE_SEGMENT_COUNT = 72
# Up to this many rows, each gets an ellipse even if they overlap.
_MAX_OVERLAPPING_ELLIPSES = 20
# The limit on ellipses or intervals when the caller does not choose their number.
_MAX_OUTLINES = 60

#: The indices of the factors in one panel: (x, y), or one factor that is plotted against the rows.
type PanelFactors = tuple[int, ...]


def compute_ellipse_outlines(
    centers: Float[np.ndarray, "N 2"], covariances: Float[np.ndarray, "N 2 2"], prob: float
) -> Float[np.ndarray, "N 2 vertices"]:
    """Return closed polygons that contain `prob` of each normal distribution.

    A polygon in data units is correct at any zoom. Bokeh's ellipse glyph is rotated in screen units.
    """
    variances, eigenvectors = np.linalg.eigh(covariances)
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_SEGMENT_COUNT + 1)
    # The χ² quantile with 2 degrees of freedom is −2 log(1 − prob).
    radius = np.sqrt(-2 * np.log1p(-prob))
    circle = radius * np.array([np.cos(angles), np.sin(angles)])
    return centers[:, :, None] + eigenvectors * np.sqrt(variances.clip(0))[:, None] @ circle


class ScorePosteriors(NamedTuple):
    """The posteriors N(E, Σz) of the rows whose uncertainty may be drawn."""

    row_indices: Int[np.ndarray, " N"]  # into the data
    coordinates: Float[np.ndarray, " N"]  # on the x axis of a panel with one factor
    E: Float[np.ndarray, "N L"]
    Sigma_z: Float[np.ndarray, "N L L"]

    def select_legible_rows(self, factors: PanelFactors, prob: float) -> ScorePosteriors:
        """Select rows whose outlines barely overlap."""
        row_count = len(self.row_indices)
        if len(factors) == 2 and row_count > _MAX_OVERLAPPING_ELLIPSES:
            indices = self._find_separated_ellipses(factors, prob)
        else:
            indices = select_evenly_spaced(row_count, _MAX_OUTLINES)
        return ScorePosteriors(
            row_indices=self.row_indices[indices],
            coordinates=self.coordinates[indices],
            E=self.E[indices],
            Sigma_z=self.Sigma_z[indices],
        )

    def compute_outlines(self, factors: PanelFactors, prob: float) -> dict[str, list[NDArray]]:
        """Return the columns of a `multi_line` glyph: ellipses for two factors, and intervals for one."""
        if len(factors) == 2:
            outlines = compute_ellipse_outlines(self.E[:, factors], self._get_covariances(factors), prob)
        else:
            std = np.sqrt(self.Sigma_z[:, factors, factors])
            offsets = ndtri((1 + prob) / 2) * std * [-1, 1]
            xs = self.coordinates[:, None].repeat(2, axis=1)
            outlines = np.stack([xs, self.E[:, factors] + offsets], axis=1)
        return {"xs": list(outlines[:, 0]), "ys": list(outlines[:, 1])}

    def _get_covariances(self, factors: PanelFactors) -> Float[np.ndarray, "N 2 2"]:
        return self.Sigma_z[:, factors][:, :, factors]

    def _find_separated_ellipses(self, factors: PanelFactors, prob: float) -> NDArray[np.intp]:
        """Greedily take the first remaining row, and discard the rows whose ellipses overlap its ellipse."""
        centers = self.E[:, factors]
        covariances = self._get_covariances(factors)
        # Two equal ellipses touch at a squared distance of twice the χ² quantile, −4 log(1 − prob).
        # Three quarters of that allows a small overlap.
        min_squared_distance = -3 * np.log1p(-prob)
        is_available = np.ones(len(centers), bool)
        indices: list[int] = []
        while is_available.any() and len(indices) < _MAX_OUTLINES:
            index = int(is_available.argmax())
            indices.append(index)
            differences = (centers - centers[index])[..., None]
            precisions = np.linalg.pinv(covariances + covariances[index], hermitian=True)
            squared_distances = (differences * (precisions @ differences)).sum((1, 2))
            is_available &= squared_distances > min_squared_distance
        return np.array(indices)
