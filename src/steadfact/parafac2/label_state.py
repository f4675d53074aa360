"""The saved state of `SliceLabels`."""

import pandas as pd

from steadfact.data.slices import SliceLabels
from steadfact.results.state import State


def _is_identical(first: pd.Index | None, second: pd.Index | None) -> bool:
    return first is not None and second is not None and first.identical(second)


def encode_labels(labels: SliceLabels) -> State:
    """Return the labels' state. Consecutive slices with identical row labels share one saved index."""
    rows: list[pd.Index | None] = []
    for row_labels in labels.rows:
        is_repeated = bool(rows) and _is_identical(rows[-1], row_labels)
        rows.append(rows[-1] if is_repeated else row_labels)
    return {"slices": labels.slices, "rows": rows, "variables": labels.variables}


def decode_labels(state: State) -> SliceLabels:
    """Restore labels from the result of `encode_labels`."""
    return SliceLabels(slices=state["slices"], rows=tuple(state["rows"]), variables=state["variables"])
