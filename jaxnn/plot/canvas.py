"""What every figure shares."""

from typing import Any, TypeAlias

from jaxnn.core.extras import import_extra

Axes: TypeAlias = Any
"""Matplotlib's, which is not imported until something is drawn."""


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def as_text(label: object) -> str:
    """A label that Matplotlib shows as it is, and never parses as mathematics."""
    return str(label).replace("$", r"\$")


def add_legend(ax: Axes, lines: list, labels: list) -> None:
    """A legend of exactly these labels."""
    legend = ax.legend(lines, ["label"] * len(lines))  # it would hide one that starts with _
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(as_text(label))
