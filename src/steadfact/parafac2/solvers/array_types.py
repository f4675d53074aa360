"""Array types of the solvers' kernels. Runs are batched along the last axis."""

from typing import cast

import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

#: One factor matrix. For mode B, the rows are those of all tiles, including the padding.
type FactorRows = Float[Array, "rows R batch"]
#: The Bᵢ, or any matrix with one row for each row of the data, in tiles.
type TiledFactor = Float[Array, "tiles tile_rows R batch"]
type SliceMatrices = Float[Array, "I R R batch"]
type SquareMatrix = Float[Array, "R R batch"]
type PerComponent = Float[Array, "R batch"]
type PerRun = Float[Array, " batch"]
type RunFlags = Bool[Array, " batch"]
#: 1 for the slices that a run fits, and 0 for those that its subset excludes.
type SliceMask = Float[Array, "I batch"]
#: The same for the rows of a factor matrix, with 0 for padding too.
type RowMask = Float[Array, "#rows 1 #batch"]


def to_state_leaf(value: ArrayLike, dtype: type = float) -> Array:
    """Return `value` as a NumPy array for one run's initial state, typed as the kernels receive it.

    The batch solver adds the batch axis and moves the state to the device.
    """
    return cast(Array, np.asarray(value, dtype))
