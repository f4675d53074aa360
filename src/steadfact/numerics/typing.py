"""Array types for code that handles NumPy arrays on the host and JAX arrays inside kernels."""

from typing import Any

import jax
import numpy as np

#: For jaxtyping's annotations, as in `Float[AnyArray, "D L"]`.
AnyArray = jax.Array | np.ndarray
#: A zero-dimensional value: a Python or NumPy number on the host, and an array inside a kernel.
type Scalar = jax.Array | np.ndarray | np.floating | float
#: Arrays in nested tuples, lists and dicts, whose structure only the caller knows.
type PyTree = Any
