"""The fast ways to run a gated cell through time."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.arrays import select, zero_masked
from jaxnn.core.one_kernel import in_one_kernel
from jaxnn.core.substitution import substitute
from jaxnn.recurrent.fast.bptt import Tape, backpropagate
from jaxnn.recurrent.fast.custom_backward import Passes, with_backward_pass
from jaxnn.recurrent.fast.gate_derivatives import sums_over_units, update_with_pullback
from jaxnn.recurrent.fast.layouts import Columns, Rows
from jaxnn.recurrent.gated import GatedCell, Projection, hidden_of
from jaxnn.recurrent.kernels import fused_scan
from jaxnn.recurrent.noise import drop_units
from jaxnn.recurrent.plain_scan import Flags, Operands, apply_reset, entering_states, plain_scan

# A chunk has rows enough for an efficient product, and more while it still fits a CPU's cache.
_CHUNK_ROWS = 640
_CHUNK_ENTRIES = 2**18
# Products are faster with a sequence in each column if there are many, or if they fill whole
# vectors and the weights are wide.
_MANY_COLUMNS, _VECTOR, _WIDE = 32, 8, 512
# An accelerator pays for every iteration of a loop; a CPU runs longer bodies more slowly.
_ACCELERATOR_UNROLL = 4


def gated_scan(
    cell: GatedCell, schedule: str, operands: Operands, flags: Flags
) -> tuple[PyTree, Array]:
    """What `plain_scan` returns, sooner. The operands have exactly one batch axis."""
    forward, backward = {
        "stepwise": (_stepwise_forward, _stepwise_backward),
        "hoisted": (_hoisted_forward, _hoisted_backward),
        "fused": (_fused_forward, _fused_backward),
    }[schedule]
    # With no backward pass to feed, hoisting pays if the projections are no larger than the states.
    alone = _hoisted_forward if schedule == "stepwise" and cell.gate_count == 1 else forward
    passes = Passes(*(partial(run, cell) for run in (plain_scan, alone, forward, backward)))
    return with_backward_pass(passes, operands, flags)


def _stepwise_forward(cell: GatedCell, operands: Operands, flags: Flags) -> tuple[tuple, Tape]:
    """Do all of a step's work while its arrays are in cache, and store the activations."""
    layout = _stepwise_layout(cell, operands)
    params = layout.orient_params(operands.params)
    start, restart = layout.arrange((operands.state, operands.restart), 0)

    def step(state: PyTree, now: tuple[Array, Flags]) -> tuple[PyTree, tuple]:
        x, (mask, reset, noise) = now
        state = layout.per_sequence(apply_reset)(reset, restart, state)
        h = hidden_of(state)
        from_input = layout.project(cell, layout.arrange(x, 0), params.input_weights, params.bias)
        seen = drop_units(h, noise.kept, cell.recurrent_dropout)
        from_hidden = layout.project(cell, seen, params.hidden_weights, params.hidden_bias)
        state, pullback = update_with_pullback(
            cell, layout, from_input, from_hidden, state, params.extra, mask, noise.held
        )
        return state, (None if reset is None else hidden_of(state), Tape(h, pullback))

    steps = operands.xs, layout.arrange(flags, 1)
    state, (ys, tape) = in_one_kernel(lambda: lax.scan(step, start, steps))
    if ys is None:  # without resets, each step's output is what enters the next
        ys = jnp.concatenate([tape.hidden[1:], hidden_of(state)[None]])
    return (layout.restore(state, 0), zero_masked(flags.mask, layout.restore(ys, 1))), tape


def _stepwise_backward(
    cell: GatedCell, operands: Operands, flags: Flags, tape: Tape, d_outputs: tuple
) -> Operands:
    time, batch, _ = operands.xs.shape
    rows = max(_CHUNK_ROWS, _CHUNK_ENTRIES // (cell.gate_count * cell.hidden))
    chunks = math.ceil(time / max(1, rows // batch))
    layout = _stepwise_layout(cell, operands)
    return backpropagate(
        cell, layout, operands, flags, tape, d_outputs, chunk=math.ceil(time / chunks)
    )


def _stepwise_layout(cell: GatedCell, operands: Operands) -> Rows:
    batch, width = operands.xs.shape[1], operands.params.hidden_weights.shape[1]
    fills_vectors = batch % _VECTOR == 0 and width >= _WIDE
    # For a sum over the units, as in a layer norm, XLA would transpose columns back at every step.
    pays = (batch >= _MANY_COLUMNS or fills_vectors) and not sums_over_units(cell, operands)
    return Columns() if pays else Rows()


def _hoisted_forward(cell: GatedCell, operands: Operands, flags: Flags) -> tuple[tuple, tuple]:
    """Leave in the loop only what depends on the step before, and store only the states."""
    params = operands.params

    def step(state: PyTree, now: tuple[Projection, Flags]) -> tuple[PyTree, PyTree]:
        from_input, (mask, reset, noise) = now
        state = apply_reset(reset, operands.restart, state)
        state = select(mask, cell.advance(params, state, from_input, noise), state)
        return state, state

    from_inputs = cell.project_input(params, operands.xs)
    loop = partial(lax.scan, step, operands.state, (from_inputs, flags), unroll=_hoisted_unroll())
    state, states = in_one_kernel(loop)
    return (state, zero_masked(flags.mask, hidden_of(states))), (from_inputs, states)


def _hoisted_backward(
    cell: GatedCell, operands: Operands, flags: Flags, saved: tuple, d_outputs: tuple
) -> Operands:
    # With all states known, the activations of every step can be recomputed at once.
    params, (from_inputs, states) = operands.params, saved

    def record(from_input: Projection, state: PyTree, now: Flags) -> Tape:
        h = hidden_of(state)
        seen = drop_units(h, now.noise.kept, cell.recurrent_dropout)
        projections = from_input, cell.project_hidden(params, seen)
        _, pullback = update_with_pullback(
            cell, Rows(), *projections, state, params.extra, now.mask, now.noise.held
        )
        return Tape(h, pullback)

    tape = jax.vmap(record)(from_inputs, entering_states(operands, flags, states), flags)
    return backpropagate(
        cell,
        Rows(),
        operands,
        flags,
        tape,
        d_outputs,
        chunk=len(operands.xs),
        unroll=_hoisted_unroll(),
    )


def _fused_forward(cell: GatedCell, operands: Operands, flags: Flags) -> tuple[tuple, tuple]:
    def by_kernel(operands: Operands, flags: Flags) -> tuple[tuple, tuple]:
        from_inputs = cell.project_input(operands.params, operands.xs)
        states, in_range = fused_scan.forward(cell, operands, flags, from_inputs)
        last, ys = jax.tree.map(lambda a: a[-1], states), zero_masked(flags.mask, hidden_of(states))
        result = (last, ys), (from_inputs, states)
        return lax.cond(in_range, lambda: result, partial(_hoisted_forward, cell, operands, flags))

    by_scan = partial(_hoisted_forward, cell, operands, flags)
    return substitute("cuda", by_scan, by_kernel, operands, flags)


def _fused_backward(cell: GatedCell, *arguments: PyTree) -> Operands:
    def by_kernel(*arguments: PyTree) -> Operands:
        result, in_range = fused_scan.backward(cell, *arguments)
        return lax.cond(in_range, lambda: result, partial(_hoisted_backward, cell, *arguments))

    return substitute("cuda", partial(_hoisted_backward, cell, *arguments), by_kernel, *arguments)


def _hoisted_unroll() -> int:
    return 1 if jax.default_backend() == "cpu" else _ACCELERATOR_UNROLL
