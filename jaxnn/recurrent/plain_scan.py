"""The time loop that defines what `unroll` means. Every faster schedule must equal it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool

from jaxnn.core import Cell, PyTree
from jaxnn.core.arrays import cast_like, select, zero_masked
from jaxnn.core.devices import varying_like
from jaxnn.recurrent.gated import GatedCell, hidden_of
from jaxnn.recurrent.noise import Noise


class Operands(NamedTuple):
    """What the loop can be differentiated by. Time comes first, in the order of processing."""

    params: PyTree
    xs: PyTree
    state: PyTree
    restart: PyTree
    """The state that a reset restores."""


class Flags(NamedTuple):
    """What the loop does at each step; `None` for no masks or no resets."""

    mask: Bool[Array, "time *batch"] | None
    reset: Bool[Array, "time *batch"] | None
    noise: Noise = Noise()
    """What a gated cell has drawn for each step."""


def apply_reset(reset: Array | None, restart: PyTree, state: PyTree) -> PyTree:
    """The state that enters a step."""
    return state if reset is None else select(reset, restart, state)


def entering_states(operands: Operands, flags: Flags, states: PyTree) -> PyTree:
    """The state that enters each step, from those that leave them."""
    earlier = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), operands.state, states)
    return jax.vmap(apply_reset, (0, None, 0))(flags.reset, operands.restart, earlier)


def plain_scan(
    cell: Cell, operands: Operands, flags: Flags, keys: Array | None = None
) -> tuple[PyTree, PyTree]:
    """Call `cell.step` at each time; return the last state and all outputs."""
    params = operands.params

    def step(state: PyTree, now: tuple[Array, Flags, Array | None]) -> tuple[PyTree, PyTree]:
        x, (mask, reset, noise), key = now
        state = apply_reset(reset, operands.restart, state)
        if isinstance(cell, GatedCell) and jax.tree.leaves(noise):
            new = cell.advance(params, state, cell.project_input(params, x), noise)
            y = hidden_of(new)
        else:
            new, y = cell.step(params, state, x, key)
        return select(mask, varying_like(cast_like(new, state), state), state), y

    state, ys = lax.scan(step, operands.state, (operands.xs, flags, keys))
    return state, zero_masked(flags.mask, ys)
