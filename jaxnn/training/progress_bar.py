"""The progress bar of `fit`."""

import sys
from typing import Any


def progress_bar(steps: int | None, show: bool | None) -> Any:
    """A bar over `steps`; by default only where someone is watching: a terminal or a notebook."""
    from tqdm.auto import tqdm  # late, because it probes the notebook's widgets on import

    if show is None:
        show = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(total=steps, unit="step", disable=not show)
