"""Layers made of other layers. Each part is unrolled by itself, and so keeps its fast schedule."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import Cell, PyTree
from jaxnn.core.description import describe
from jaxnn.feedforward.regularizers import Dropout, check_rate
from jaxnn.recurrent.per_step import Layer, PerStep, as_cell, check_cell_protocol

RunPart: TypeAlias = Callable[..., tuple[PyTree, Array]]
"""`(part, params, x, state, key=, opposite=False) -> (state, y)`, over one step or all of time.

With `opposite`, time runs against the composite's own direction.
"""


class Composite(abc.ABC):
    """A layer whose parameters and state are tuples, with an entry for each part."""

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[Cell, ...]:
        """The cells, or other composites, that it is made of."""

    @abc.abstractmethod
    def wire(
        self, run: RunPart, params: tuple, x: Array, states: tuple, keys: Sequence[Array | None]
    ) -> tuple[tuple, Array]:
        """Run the parts and connect them. All tuples have an entry for each part."""

    @property
    def causal(self) -> bool:
        """Whether each output depends on earlier inputs alone, so that it can be stepped."""
        return all(map(is_causal, self.parts))

    def init(self, key: Array) -> tuple:
        """Each part's parameters."""
        keys = jax.random.split(key, len(self.parts))
        return tuple(part.init(key) for part, key in zip(self.parts, keys, strict=True))

    def initial_state(self, params: tuple, batch_shape: tuple[int, ...]) -> tuple:
        """Each part's initial state."""
        pairs = zip(self.parts, self._by_part("params", params), strict=True)
        return tuple(part.initial_state(own, batch_shape) for part, own in pairs)

    def step(
        self, params: tuple, state: tuple, x: Array, key: Array | None = None
    ) -> tuple[tuple, Array]:
        """One time step through all parts."""
        check_causal(self, "step")

        def run(part: Cell, params: PyTree, x: Array, state: PyTree, key: Array | None) -> tuple:
            return part.step(params, state, x, key)

        return self.run_parts(run, params, x, state, key)

    def run_parts(
        self, run: RunPart, params: tuple, x: Array, state: tuple | None, key: Array | None
    ) -> tuple[tuple, Array]:
        """`wire`, after sharing out the parameters, the state and the key."""
        nothing = (None,) * len(self.parts)
        states = nothing if state is None else self._by_part("state", state)
        keys = nothing if key is None else list(jax.random.split(key, len(self.parts)))
        return self.wire(run, self._by_part("params", params), x, states, keys)

    def _by_part(self, name: str, entries: PyTree) -> tuple:
        # A named tuple is one cell's state, however many entries it has.
        if type(entries) not in (tuple, list) or len(entries) != len(self.parts):
            raise ValueError(
                f"{name} must be a tuple with an entry for each of the {len(self.parts)} parts of "
                f"the {type(self).__name__}, got {jax.tree.map(jnp.shape, entries)}."
            )
        return tuple(entries)


@dataclass(frozen=True)
class Stack(Composite):
    """Layers in series: each reads the outputs of the one before.

    Args:
        layers: cells, composites or feedforward models, from the input to the output. A
            feedforward model acts on each step; an `Embedding` first makes the inputs tokens.
        residual: add each layer's input to its output, from the second layer on.
        dropout: the share of entries dropped between layers when there is a key.

    >>> from jaxnn.recurrent import GRU, LSTM, unroll
    >>> stack = Stack([LSTM(3, 8), GRU(8, 4)])
    >>> (_, top_state), ys = unroll(stack, stack.init(jax.random.key(0)), jnp.ones((5, 3)))
    >>> top_state.shape, ys.shape
    ((4,), (5, 4))
    """

    layers: Sequence[Layer]
    _: KW_ONLY
    residual: bool = False
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.layers, Sequence) or not self.layers:
            raise ValueError(f"layers must be a list of at least one layer, got {self.layers}.")
        object.__setattr__(self, "layers", tuple(self.layers))  # a list would not hash
        for layer in self.layers:
            as_cell("Each of layers", layer)
        check_rate("dropout", self.dropout)

    def __repr__(self) -> str:
        return describe(self)

    @property
    def parts(self) -> tuple[Cell, ...]:
        return tuple(as_cell("Each of layers", layer) for layer in self.layers)

    def wire(
        self, run: RunPart, params: tuple, x: Array, states: tuple, keys: Sequence[Array | None]
    ) -> tuple[tuple, Array]:
        parts = self.parts
        first, x = run(parts[0], params[0], x, states[0], key=keys[0])
        new_states = [first]
        for depth, key in enumerate(keys[1:], start=1):
            dropped = x
            if key is not None and self.dropout:
                drop_key, key = jax.random.split(key)
                _, dropped = run(PerStep(Dropout(self.dropout)), (), x, (), key=drop_key)
            state, y = run(parts[depth], params[depth], dropped, states[depth], key=key)
            if self.residual and y.shape != x.shape:
                raise ValueError(
                    f"A residual stack's layers must keep the size of their input, but layer "
                    f"{depth} takes {x.shape[-1]} features to {y.shape[-1]}."
                )
            x = x + y if self.residual else y
            new_states.append(state)
        return tuple(new_states), x


@dataclass(frozen=True)
class Bidirectional(Composite):
    """Two layers that read a sequence in opposite directions (Schuster and Paliwal 1997).

    The output at each position is the forward layer's, then the backward layer's.

    >>> from jaxnn.recurrent import LSTM, unroll
    >>> layer = Bidirectional(LSTM(3, 8), LSTM(3, 8))
    >>> unroll(layer, layer.init(jax.random.key(0)), jnp.ones((5, 3)))[1].shape
    (5, 16)
    """

    forward: Cell
    backward: Cell
    causal = False

    def __post_init__(self) -> None:
        check_cell_protocol("forward", self.forward)
        check_cell_protocol("backward", self.backward)

    @property
    def parts(self) -> tuple[Cell, ...]:
        return self.forward, self.backward

    def wire(
        self, run: RunPart, params: tuple, x: Array, states: tuple, keys: Sequence[Array | None]
    ) -> tuple[tuple, Array]:
        last, ahead = run(self.forward, params[0], x, states[0], key=keys[0])
        first, back = run(self.backward, params[1], x, states[1], key=keys[1], opposite=True)
        return (last, first), jnp.concatenate([ahead, back], axis=-1)


@dataclass(frozen=True)
class Reversed(Composite):
    """A layer that reads from the last position to the first. Outputs keep the inputs' order.

    >>> from jaxnn.recurrent import GRU, unroll
    >>> layer = Reversed(GRU(3, 8))
    >>> (state,), ys = unroll(layer, layer.init(jax.random.key(0)), jnp.ones((5, 3)))
    >>> bool((state == ys[0]).all())
    True
    """

    layer: Cell
    causal = False

    def __post_init__(self) -> None:
        check_cell_protocol("layer", self.layer)

    @property
    def parts(self) -> tuple[Cell, ...]:
        return (self.layer,)

    def wire(
        self, run: RunPart, params: tuple, x: Array, states: tuple, keys: Sequence[Array | None]
    ) -> tuple[tuple, Array]:
        state, y = run(self.layer, params[0], x, states[0], key=keys[0], opposite=True)
        return (state,), y


def is_causal(layer: Cell) -> bool:
    """Whether no part of a layer reads backward."""
    return not isinstance(layer, Composite) or layer.causal


def check_causal(layer: Cell, purpose: str) -> None:
    """Require a layer that can be run one step at a time."""
    if not is_causal(layer):
        raise TypeError(
            f"A Bidirectional or Reversed layer needs whole sequences: use unroll, not {purpose}."
        )
