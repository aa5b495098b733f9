"""Figures of training."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from jaxnn.plot.canvas import Axes, add_legend, axes_or_new


def learning_curves(
    history: Mapping[str, ArrayLike], columns: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Columns of a run's history against its steps; by default the losses."""
    if columns is None:
        columns = [name for name in ("loss", "validation_loss") if name in history]
    if missing := [name for name in columns if name not in history]:
        raise ValueError(f"The history has no column {missing[0]!r}; it has {list(history)}.")
    ax = axes_or_new(ax)
    lines = [ax.plot(history["step"], history[name], ".-", markersize=3)[0] for name in columns]
    ax.set(xlabel="step")
    add_legend(ax, lines, list(columns))
    return ax
