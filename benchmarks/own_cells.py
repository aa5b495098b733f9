"""The gradient through cells that the peers have no kernel for, and through a user's own LSTM."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import recurrent
from benchmarks.harness import Case, Job, normal
from benchmarks.recurrent import SHAPES, Shape


class Tools(NamedTuple):
    """One library's functions. `norm(row, v)` is a layer norm with that row's parameters."""

    sigmoid: Callable
    tanh: Callable
    norm: Callable = lambda row, v: v


def coupled(tools: Tools, sums: Any, c: Any) -> tuple:
    """An LSTM that lets in as much as it forgets."""
    f, g, o = sums
    keep = tools.sigmoid(f)
    c = keep * c + (1 - keep) * tools.tanh(g)
    return tools.sigmoid(o) * tools.tanh(c), c


def lstm(tools: Tools, sums: Any, c: Any) -> tuple:
    i, f, g, o = map(tools.norm, range(4), sums)
    c = tools.sigmoid(f) * c + tools.sigmoid(i) * tools.tanh(g)
    return tools.sigmoid(o) * tools.tanh(tools.norm(4, c)), c


GATES = {coupled: 3, lstm: 4}


def as_own_cell(equations: Callable, shape: Shape, **options: Any) -> Job:
    import jax

    from jaxnn.recurrent import GatedCell

    class Own(GatedCell):
        gate_count = GATES[equations]

        def initial_state(self, params: Any, batch_shape: tuple[int, ...]) -> tuple:
            return (super().initial_state(params, batch_shape),) * 2

        def gates(self, from_input: Any, from_hidden: Any, state: Any, extra: Any) -> tuple:
            sums = map(jax.numpy.add, from_input, from_hidden)
            return equations(Tools(jax.nn.sigmoid, jax.nn.tanh), sums, state[1])

    return recurrent.unrolled(Own(shape.inputs, shape.hidden), shape, gradient=True, **options)


def built_in(equations: Callable, shape: Shape, layer_norm: bool) -> Job:
    from jaxnn.recurrent import LSTM

    return recurrent.unrolled(LSTM(*shape[2:], layer_norm=layer_norm), shape, gradient=True)


def with_flax(equations: Callable, shape: Shape) -> Job:
    import jax
    import jax.numpy as jnp
    from flax import linen

    class Own(linen.RNNCellBase):
        num_feature_axes = 1

        @linen.compact
        def __call__(self, state: tuple, x: Any) -> tuple:
            gates, (h, c) = GATES[equations], state
            size = gates * shape.hidden
            sums = linen.Dense(size)(x) + linen.Dense(size, use_bias=False)(h)
            tools = Tools(jax.nn.sigmoid, jnp.tanh, lambda row, v: linen.LayerNorm()(v))
            state = equations(tools, jnp.split(sums, gates, -1), c)
            return state, state[0]

        def initialize_carry(self, rng: Any, input_shape: tuple[int, ...]) -> tuple:
            return (jnp.zeros((shape.batch, shape.hidden)),) * 2

    return recurrent.flax_unrolled(Own(), shape, gradient=True)


def with_torch(equations: Callable, shape: Shape) -> Job:
    import torch
    from torch import nn

    gates, xs = GATES[equations], torch.tensor(normal(*shape[:3]))
    size = gates * shape.hidden
    parts = nn.ModuleList([nn.Linear(shape.inputs, size), nn.Linear(shape.hidden, size, False)])
    parts.extend(nn.LayerNorm(shape.hidden) for _ in range(5 if equations is lstm else 0))
    from_input, from_hidden, *norms = parts
    tools = Tools(torch.sigmoid, torch.tanh, lambda row, v: norms[row](v))

    def outputs() -> Any:
        h = c = torch.zeros(shape.batch, shape.hidden)
        hs = []
        for projected in from_input(xs).unbind():
            h, c = equations(tools, (projected + from_hidden(h)).chunk(gates, -1), c)
            hs.append(h)
        return torch.stack(hs)

    return recurrent.torch_job(outputs, True, list(parts.parameters()))


_PEERS = {"Flax": with_flax, "PyTorch": with_torch}
_NORMED, _PLAIN = (functools.partial(built_in, layer_norm=on) for on in (True, False))
_GROUPS: list[tuple[str, Callable, dict]] = [
    ("Own cell", coupled, {"jaxnn": as_own_cell} | _PEERS),
    ("Layer-norm LSTM", lstm, {"jaxnn": _NORMED} | _PEERS),
    ("Own LSTM", lstm, {"jaxnn": as_own_cell, "jaxnn's LSTM": _PLAIN}),
]
CASES = [
    Case(group, str(shape), (equations, shape), contenders, shape.flops(GATES[equations], True))
    for group, equations, contenders in _GROUPS
    for shape in SHAPES
]
