"""Feedforward models as layers, which act on each step alone."""

import inspect
from dataclasses import dataclass
from typing import Any, TypeAlias

from jax import Array

from jaxnn.core import Cell, Feedforward, PyTree
from jaxnn.core.checks import check_hashable

Layer: TypeAlias = Cell | Feedforward
"""What `unroll` takes: a cell, a composite, or a feedforward model to apply at each step."""


@dataclass(frozen=True)
class PerStep:
    """A feedforward model as a cell without state. `unroll` applies it to all steps at once."""

    model: Any

    def init(self, key: Array) -> PyTree:
        return self.model.init(key)

    def initial_state(self, params: PyTree, batch_shape: tuple[int, ...]) -> tuple[()]:
        return ()

    def step(
        self, params: PyTree, state: PyTree, x: Array, key: Array | None = None
    ) -> tuple[tuple[()], Array]:
        if key is not None and "key" in inspect.signature(self.model.apply).parameters:
            return (), self.model.apply(params, x, key=key)
        return (), self.model.apply(params, x)


def as_cell(name: str, layer: Any) -> Cell:
    """A cell as it is, and a feedforward model as a `PerStep`."""
    if not isinstance(layer, type) and not hasattr(layer, "step") and hasattr(layer, "apply"):
        layer = PerStep(layer)
    check_cell_protocol(name, layer)
    return layer


def check_cell_protocol(name: str, layer: object) -> None:
    """Require a hashable object with a cell's methods."""
    if isinstance(layer, type) or not all(
        hasattr(layer, method) for method in ("init", "initial_state", "step")
    ):
        raise TypeError(
            f"{name} must be an instance with init, initial_state and step, got {layer!r}. "
            "Wrap a plain step function in recurrent.FunctionCell."
        )
    check_hashable(name, layer)
