"""Progress bars."""

import sys

from tqdm import tqdm


def create_progress_bar(is_enabled: bool | None, total: int, label: str, unit: str) -> tqdm:
    """Create a bar. With `is_enabled=None` it is shown in a terminal or a notebook."""
    if is_enabled is None:
        is_enabled = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(total=total, desc=label, unit=unit, leave=False, disable=not is_enabled)
