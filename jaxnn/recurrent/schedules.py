"""The fast ways to run a gated cell through time, and the choice between them."""

import functools
import math
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import Cell, PyTree
from jaxnn.core.arrays import select, zero_masked
from jaxnn.recurrent.bptt import Tape, backpropagate
from jaxnn.recurrent.custom_backward import with_backward_pass
from jaxnn.recurrent.gate_derivatives import update_with_pullback
from jaxnn.recurrent.gated import GatedCell, Projection, hidden_of
from jaxnn.recurrent.plain_scan import Flags, Operands, apply_reset, plain_scan

Schedule: TypeAlias = Literal["plain", "stepwise", "hoisted"]

# On a CPU, a product with this few rows is too small to pay for reading its weights.
_LARGEST_HOISTED_CPU_BATCH = 8
# Rows enough for an efficient product, and few enough to stay in a CPU's cache.
_CHUNK_ROWS = 640
# An accelerator pays for every iteration of a loop; a CPU runs longer bodies more slowly.
_ACCELERATOR_UNROLL = 4


def is_gated(cell: Cell) -> bool:
    """Whether `gates` tells the whole story, as it does not if a subclass overrides `step`."""
    return isinstance(cell, GatedCell) and type(cell).step is GatedCell.step


def choose_schedule(cell: Cell, batch_shape: tuple[int, ...]) -> Schedule:
    """The schedule that `unroll` takes on the default device.

    >>> from jaxnn.recurrent import LSTM
    >>> choose_schedule(LSTM(8, 32), batch_shape=(1,))
    'hoisted'
    """
    if not is_gated(cell):
        return "plain"
    if _on_cpu() and math.prod(batch_shape) > _LARGEST_HOISTED_CPU_BATCH:
        return "stepwise"
    return "hoisted"


def gated_scan(
    cell: GatedCell, schedule: Schedule, operands: Operands, flags: Flags
) -> tuple[PyTree, Array]:
    """What `plain_scan` returns, sooner. The operands have exactly one batch axis."""
    forward, backward = {
        "stepwise": (_stepwise_forward, _stepwise_backward),
        "hoisted": (_hoisted_forward, _hoisted_backward),
    }[schedule]
    parts = (functools.partial(part, cell) for part in (plain_scan, forward, backward))
    return with_backward_pass(*parts)(operands, flags)


def _stepwise_forward(cell: GatedCell, operands: Operands, flags: Flags) -> tuple[tuple, Tape]:
    """Do all of a step's work while its arrays are in cache, and store the activations."""
    params = operands.params

    def step(state: PyTree, now: tuple[Array, Flags]) -> tuple[PyTree, tuple[Array, Tape]]:
        x, (mask, reset) = now
        state = apply_reset(reset, operands.restart, state)
        h = hidden_of(state)
        projections = cell.project_input(params, x), cell.project_hidden(params, h)
        state, pullback = update_with_pullback(cell, *projections, state, params.extra, mask)
        return state, (hidden_of(state), Tape(h, pullback))

    state, stacked = lax.scan(step, operands.state, (operands.xs, flags))
    ys, tape = stacked
    return (state, zero_masked(flags.mask, ys)), tape


def _stepwise_backward(
    cell: GatedCell, operands: Operands, flags: Flags, tape: Tape, d_outputs: tuple
) -> Operands:
    chunk = max(1, _CHUNK_ROWS // operands.xs.shape[1])
    return backpropagate(cell, operands, flags, tape, d_outputs, chunk=chunk, unroll=1)


def _hoisted_forward(cell: GatedCell, operands: Operands, flags: Flags) -> tuple[tuple, tuple]:
    """Leave in the loop only what depends on the step before, and store only the states."""
    params = operands.params

    def step(state: PyTree, now: tuple[Projection, Flags]) -> tuple[PyTree, PyTree]:
        from_input, (mask, reset) = now
        state = apply_reset(reset, operands.restart, state)
        from_hidden = cell.project_hidden(params, hidden_of(state))
        state = select(mask, cell.update(from_input, from_hidden, state, params.extra), state)
        return state, state

    from_inputs = cell.project_input(params, operands.xs)
    state, states = lax.scan(step, operands.state, (from_inputs, flags), unroll=_hoisted_unroll())
    return (state, zero_masked(flags.mask, hidden_of(states))), (from_inputs, states)


def _hoisted_backward(
    cell: GatedCell, operands: Operands, flags: Flags, saved: tuple, d_outputs: tuple
) -> Operands:
    # With all states known, the activations of every step can be recomputed at once.
    params, (from_inputs, states) = operands.params, saved

    def record(from_input: Projection, state: PyTree, now: Flags) -> Tape:
        state = apply_reset(now.reset, operands.restart, state)
        h = hidden_of(state)
        projections = from_input, cell.project_hidden(params, h)
        return Tape(h, update_with_pullback(cell, *projections, state, params.extra, now.mask)[1])

    earlier = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), operands.state, states)
    tape = jax.vmap(record)(from_inputs, earlier, flags)
    return backpropagate(
        cell, operands, flags, tape, d_outputs, chunk=len(operands.xs), unroll=_hoisted_unroll()
    )


def _hoisted_unroll() -> int:
    return 1 if _on_cpu() else _ACCELERATOR_UNROLL


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"
