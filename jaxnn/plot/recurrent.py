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
        ax.set_xticks(*_ticks(symbols))
    return ax


def attention(
    weights: ArrayLike, source: Sequence[str], target: Sequence[str], ax: Axes | None = None
) -> Axes:
    """`[target, source]`, as `EncoderDecoder.apply` gives it: where each token written looked."""
    weights = np.asarray(weights, float)
    if weights.shape != (len(target), len(source)):
        raise ValueError(
            f"weights must be [target, source], {[len(target), len(source)]}, got "
            f"{list(weights.shape)}. The target's last row is that of the end token."
        )
    ax = axes_or_new(ax)
    ax.figure.colorbar(ax.imshow(weights, "gray_r", vmin=0, vmax=1), ax=ax, label="attention")
    are_words = max(map(len, source)) > 2
    ax.set_xticks(*_ticks(source), rotation=90 if are_words else 0)
    ax.set_yticks(*_ticks(target))
    return ax


def forecasts(
    series: ArrayLike, predictions: Mapping[str, ArrayLike], ax: Axes | None = None
) -> Axes:
    """A series `[time]`, and forecasts of its last steps."""
    series = np.asarray(series, float)
    shapes = [np.shape(values) for values in predictions.values()]
    if series.ndim != 1 or any(len(shape) != 1 or shape[0] > len(series) for shape in shapes):
        raise ValueError(
            f"Give a series [time] and forecasts of its end, got {series.shape}, {shapes}."
        )
    ax = axes_or_new(ax)
    lines = ax.plot(series, color="black", linewidth=1)
    for values, (steps,) in zip(predictions.values(), shapes, strict=True):
        lines += ax.plot(range(len(series) - steps, len(series)), values, linewidth=1)
    ax.set(xlabel="step")
    add_legend(ax, lines, ["actual", *predictions])
    return ax


def _ticks(symbols: Sequence[str]) -> tuple[range, list[str]]:
    return range(len(symbols)), [as_text(symbol).replace("\n", "↵") for symbol in symbols]
