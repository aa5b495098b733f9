"""Cells as users would write them, and an oracle for `unroll`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid

from jaxnn.recurrent import GatedCell


class Peephole(GatedCell):
    """Has all that the built-in cells lack: per-unit parameters, a learnt start, a gate that
    multiplies its projections, and a mean across units."""

    gate_count = 3

    def init(self, key):
        extra = {"peep": jnp.ones(self.hidden), "start": jnp.ones(self.hidden)}
        return super().init(key).replace(extra=extra)

    def initial_state(self, params, batch_shape):
        start = jnp.broadcast_to(params.extra["start"], (*batch_shape, self.hidden))
        return jnp.tanh(start), start

    def gates(self, from_input, from_hidden, state, extra):
        _, c = state
        peep = jnp.broadcast_to(extra["peep"], c.shape)
        f = sigmoid(from_input[0] + from_hidden[0] + peep * c)
        c = f * c + (1 - f) * jnp.tanh(from_input[1] * from_hidden[1])
        centred = c - c.mean(-1, keepdims=True)
        return sigmoid(from_input[2] + from_hidden[2]) * jnp.tanh(centred), c


def by_hand(cell, params, xs, state, mask, reset, reverse):
    """`unroll` of one sequence as the manual words it: delete masked steps, cut at resets."""
    cuts = [0, *(t for t in np.flatnonzero(reset) if t), len(xs)]
    segments = [range(*cuts[i : i + 2]) for i in range(len(cuts) - 1)]
    if reverse:
        segments = [segment[::-1] for segment in segments[::-1]]
    elif reset[0]:
        segments.insert(0, range(0))
    step, ys = jax.jit(cell.step), [jnp.zeros(cell.hidden)] * len(xs)
    for number, segment in enumerate(segments):
        if number:
            state = cell.initial_state(params, ())
        for t in segment:
            if mask[t]:
                state, ys[t] = step(params, state, xs[t])
    return state, jnp.stack(ys)


def name_of(value):
    return type(value).__name__ if hasattr(value, "init") else None
