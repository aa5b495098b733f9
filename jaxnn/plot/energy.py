"""Figures of energy models and of weights."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.core.extras import import_extra
from jaxnn.plot.canvas import Axes, axes_or_new


def annealing(result: Any, ax: Axes | None = None) -> Axes:
    """The mean energy in `energy.anneal` as the temperature falls, and the lowest found."""
    ax, temperatures = axes_or_new(ax), np.asarray(result.temperatures)
    ax.plot(temperatures, result.trace, label="mean of the chains")
    ax.axhline(float(np.min(result.energies)), color="gray", linestyle="--", label="lowest found")
    ax.set(
        xlabel="temperature", ylabel="energy", xscale="log" if temperatures.min() > 0 else "linear"
    )
    ax.xaxis.set_inverted(True)
    ax.legend()
    return ax


def sampled_against_exact(states: ArrayLike, chances: ArrayLike, ax: Axes | None = None) -> Axes:
    """How often each state was drawn, against its exact probability.

    Args:
        states: draws `[..., units]`.
        chances: the exact probability of each draw, `[...]`.
    """
    states, chances = np.asarray(states), np.asarray(chances, float)
    if not states.size or states.shape[:-1] != chances.shape:
        raise ValueError(f"Give a chance for each state, got {chances.shape} and {states.shape}.")
    rows = states.reshape(chances.size, -1)
    _, first, counts = np.unique(rows, axis=0, return_index=True, return_counts=True)
    ax, exact = axes_or_new(ax), chances.ravel()[first]
    line = np.geomspace(max(exact.min(), 0.1 / len(rows)), exact.max())
    noise = 2 * np.sqrt(line * (1 - line) / len(rows))
    ax.loglog(exact, counts / len(rows), ".", label="a state")
    ax.fill_between(
        line, line - noise, line + noise, color="lightgray", label="two standard errors"
    )
    ax.set(xlabel="exact probability", ylabel="share of the draws", ylim=(0.5 / len(rows), None))
    ax.legend()
    return ax


def images(pictures: ArrayLike, ax: Axes | None = None) -> Axes:
    """`[count, height, width]` in a grid: filters in red and blue, or patterns in grey."""
    pictures = np.asarray(pictures, float)
    if pictures.ndim != 3 or not pictures.size:
        raise ValueError(f"pictures must be [count, height, width], got {list(pictures.shape)}.")
    columns = math.ceil(math.sqrt(len(pictures)))
    framed = np.pad(
        pictures, ((0, -len(pictures) % columns), (1, 1), (1, 1)), constant_values=np.nan
    )
    grid = np.vstack([np.hstack(list(row)) for row in np.split(framed, len(framed) // columns)])
    ax, reach = axes_or_new(ax), np.nanmax(np.abs(pictures))
    colours, low = ("RdBu_r", -reach) if np.nanmin(pictures) < 0 else ("gray_r", 0)
    ax.imshow(grid, colours, vmin=low, vmax=reach)
    ax.set(xticks=[], yticks=[], facecolor="lightgray")
    return ax


def hinton(weights: ArrayLike, ax: Axes | None = None) -> Axes:
    """A square for each entry of a matrix: white if positive, with an area as large as it is."""
    weights = np.asarray(weights, float)
    if weights.ndim != 2:
        raise ValueError(f"weights must be a matrix, got shape {list(weights.shape)}.")
    half = 0.45 * np.sqrt(np.abs(weights) / (np.abs(weights).max() or 1)).reshape(-1, 1, 1)
    centres = np.indices(weights.shape)[::-1].reshape(2, -1).T[:, None]
    squares = centres + half * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    ax, (rows, columns) = axes_or_new(ax), weights.shape
    colours = np.where(weights.ravel() > 0, "white", "black").tolist()
    polygons = import_extra("matplotlib.collections", "plot").PolyCollection
    ax.add_collection(polygons(list(squares), facecolors=colours, linewidths=0))
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), aspect="equal", facecolor="gray")
    ax.locator_params(integer=True)
    return ax
