"""The fast ways to run a gated cell through time."""

from collections.abc import Callable
from functools import partial

import jax
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.arrays import CACHE_LINE, select, zero_masked
from jaxnn.core.one_kernel import in_one_kernel
from jaxnn.core.substitution import substitute
from jaxnn.recurrent.fast import stepwise
from jaxnn.recurrent.fast.bptt import backpropagate, replay
from jaxnn.recurrent.fast.custom_backward import Passes
from jaxnn.recurrent.fast.layouts import Rows
from jaxnn.recurrent.gated import GatedCell, Projection, hidden_of
from jaxnn.recurrent.kernels import fused_scan
from jaxnn.recurrent.plain_scan import Flags, Operands, apply_reset, entering_states, plain_scan

# An accelerator pays for every iteration of a loop; a CPU runs longer bodies more slowly.
_ACCELERATOR_UNROLL = 4


def passes_of(cell: GatedCell, schedule: str) -> Passes:
    """What `plain_scan` returns, sooner. The operands have exactly one batch axis."""
    forward, backward = {
        "stepwise": (stepwise.forward, stepwise.backward),
        "hoisted": (_hoisted_forward, _hoisted_backward),
        "fused": (_fused_forward, _fused_backward),
    }[schedule]
    alone: Callable = partial(_fused_forward, records=False) if schedule == "fused" else forward
    if schedule == "stepwise":
        # With no backward pass to feed, hoisting pays if the projections are no larger than the
        # states. But it does not align the weights.
        hoists = cell.gate_count == 1 and cell.hidden % CACHE_LINE == 0
        alone = _hoisted_forward if hoists else stepwise.alone
    return Passes(*(partial(run, cell) for run in (plain_scan, alone, forward, backward)))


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

    def project(from_input: Projection, h: Array) -> tuple[Projection, Projection]:
        return from_input, cell.project_hidden(params, h)

    entering = entering_states(operands, flags, states)
    tape = replay(cell, project, params.extra, from_inputs, entering, flags)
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


def _fused_forward(
    cell: GatedCell, operands: Operands, flags: Flags, records: bool = True
) -> tuple[tuple, PyTree]:
    """Stores only the states, so that either pass may be the kernel's or the scan's."""

    def by_scan(operands: Operands, flags: Flags) -> tuple[tuple, PyTree]:
        outputs, (_, states) = _hoisted_forward(cell, operands, flags)
        return outputs, states if records else None

    def by_kernel(operands: Operands, flags: Flags) -> tuple[tuple, PyTree]:
        last, parts = fused_scan.forward(cell, operands, flags, records)
        states = jax.tree.unflatten(jax.tree.structure(last), parts) if records else None
        result = (last, zero_masked(flags.mask, parts[0])), states
        in_range = fused_scan.stayed_in_range(operands, flags, parts[0])
        return lax.cond(in_range, lambda: result, partial(by_scan, operands, flags))

    return substitute("cuda", partial(by_scan, operands, flags), by_kernel, operands, flags)


def _fused_backward(
    cell: GatedCell, operands: Operands, flags: Flags, states: PyTree, d_outputs: tuple
) -> Operands:
    def by_scan() -> Operands:
        from_inputs = cell.project_input(operands.params, operands.xs)
        return _hoisted_backward(cell, operands, flags, (from_inputs, states), d_outputs)

    by_kernel = partial(fused_scan.backward, cell)
    return substitute("cuda", by_scan, by_kernel, operands, flags, states, d_outputs)


def _hoisted_unroll() -> int:
    return 1 if jax.default_backend() == "cpu" else _ACCELERATOR_UNROLL
