"""Thinning of a Markov chain that advances several steps in each compiled call."""

from collections.abc import Callable

import jax
import numpy as np

#: Receives the number of draws that each chain has added since the previous call.
type ProgressCallback = Callable[[int], object]


def collect_draws[TreeT](
    run_steps: Callable[[], TreeT],
    draw_count: int,
    steps_per_draw: int,
    on_progress: ProgressCallback | None = None,
) -> TreeT:
    """Call `run_steps` until each chain has `draw_count` draws.

    Parameters
    ----------
    run_steps : callable
        Advances all chains and returns a pytree of arrays whose leading axes are (step, chain).
    draw_count : int
        The number of draws for each chain, at least 1.
    steps_per_draw : int
        The last step of each `steps_per_draw` consecutive steps is a draw.
    on_progress : callable, optional
        Called after each call of `run_steps` with the number of new draws.

    Returns
    -------
    pytree
        The structure that `run_steps` returns, with NumPy arrays whose leading axes are (chain, draw).
    """
    buffers: list[np.ndarray] = []
    collected_count = 0
    next_step = steps_per_draw - 1  # Relative to the first step of the next call.
    while collected_count < draw_count:
        leaves, structure = jax.tree.flatten(run_steps())
        if not buffers:
            buffers = [np.empty((leaf.shape[1], draw_count, *leaf.shape[2:]), leaf.dtype) for leaf in leaves]
        step_count = len(leaves[0])
        step_indices = np.arange(next_step, step_count, steps_per_draw)[: draw_count - collected_count]
        new_draws = slice(collected_count, collected_count + len(step_indices))
        for buffer, leaf in zip(buffers, leaves, strict=True):
            buffer[:, new_draws] = np.asarray(leaf)[step_indices].swapaxes(0, 1)
        collected_count = new_draws.stop
        next_step += len(step_indices) * steps_per_draw - step_count
        if on_progress is not None:
            on_progress(len(step_indices))
    return jax.tree.unflatten(structure, buffers)
