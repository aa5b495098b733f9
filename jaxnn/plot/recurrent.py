"""Figures of recurrent networks."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.plot.canvas import Axes, add_legend, as_text, axes_or_new


def gradient_by_lag(curves: Mapping[str, ArrayLike], ax: Axes | None = None) -> Axes:
    """A line for each result of `recurrent.gradient_by_lag`: the median over its sequences."""
    ax, lines = axes_or_new(ax), []
    for norms in map(np.asarray, curves.values()):
        rows = np.ma.masked_equal(norms.reshape(-1, norms.shape[-1]), 0)  # beyond the sequence
        lines += ax.plot(np.ma.median(rows.astype(float), axis=0))
    ax.set(xlabel="lag, steps", ylabel="norm of the gradient by the state", yscale="log")
    add_legend(ax, lines, list(curves))
    return ax


def gate_values(
    values: ArrayLike, symbols: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """One of `recurrent.gate_values`, `[time, hidden]`, as a heat map over the symbols read."""
    values = np.asarray(values, float)
    if values.ndim != 2 or (symbols is not None and len(symbols) != len(values)):
        raise ValueError(f"values must be [time, hidden], a row a symbol, got {values.shape}.")
    ax, reach = axes_or_new(ax), max(1, np.abs(values).max())
    colours = ("RdBu_r", -reach) if values.min() < 0 else ("viridis", 0)
    image = ax.imshow(values.T, colours[0], vmin=colours[1], vmax=reach, aspect="auto")
    ax.figure.colorbar(image, ax=ax)
    ax.set(xlabel="time", ylabel="unit")
    if symbols is not None:
        labels = [as_text(symbol).replace("\n", "↵") for symbol in symbols]
        ax.set_xticks(range(len(labels)), labels)
    return ax
