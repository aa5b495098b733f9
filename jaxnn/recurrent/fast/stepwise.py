"""A CPU's schedule: all of a step's work is done while its arrays are in the cache."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.arrays import at, put, zero_masked
from jaxnn.core.devices import varying_like
from jaxnn.core.one_kernel import in_one_kernel
from jaxnn.recurrent.fast.bptt import Tape, backpropagate, replay
from jaxnn.recurrent.fast.gate_derivatives import Pullback, gate_use, update, update_with_pullback
from jaxnn.recurrent.fast.layouts import AlignedRows, Columns, Rows
from jaxnn.recurrent.fast.projections import Projector
from jaxnn.recurrent.gated import GatedCell, hidden_of
from jaxnn.recurrent.noise import drop_units
from jaxnn.recurrent.plain_scan import Flags, Operands, apply_reset

# A chunk has rows enough for an efficient product, and more while it still fits a CPU's cache.
_CHUNK_ROWS = 640
_CHUNK_ENTRIES = 2**18
# Wide products are faster with a sequence in each column if the batch is a multiple of this.
_COLUMNS = 32
# Weights that outgrow the cache cost so much to repack that a multiple of fewer will do.
_MANY_WEIGHTS, _FEWER_COLUMNS = 2**20, 8
# Up to so many units in a batch, launching the gates' operations costs as much as running them.
_FEW_UNITS = 2**12
# Past this many bytes, the system maps working memory afresh at each call. A cell that reads few
# features then recomputes its activations sooner than it could store them.
_REUSED_BYTES, _FEW_FEATURES = 2**25, 256


class _Plan(NamedTuple):
    """The choices that follow from a cell's gates and from the shapes."""

    layout: Rows
    sums_projections: bool
    gates_in_one_kernel: bool
    stores_activations: bool
    tapes: bool
    """Whether the forward pass makes pullbacks. If not, the backward pass replays the steps."""


class _Step(NamedTuple):
    """What could be recorded of a step."""

    entering: PyTree
    pullback: Pullback | None
    y: Array


def alone(cell: GatedCell, operands: Operands, flags: Flags) -> tuple[tuple, None]:
    """The last state and the outputs."""
    # Without a tape to write, the gates are few operations.
    plan = _plan(cell, operands)._replace(tapes=False, gates_in_one_kernel=False)
    state, ys = _scan(cell, plan, operands, flags, lambda step: step.y)
    return _outputs(plan.layout, flags, state, ys), None


def forward(cell: GatedCell, operands: Operands, flags: Flags) -> tuple[tuple, PyTree]:
    """The same, and for the backward pass a tape, or the state that entered each step."""
    plan = _plan(cell, operands)

    def record(step: _Step) -> tuple:
        h, pullback = hidden_of(step.entering), step.pullback
        saved = step.entering if pullback is None else Tape(h, pullback)
        return None if flags.reset is None else step.y, saved

    state, (ys, saved) = _scan(cell, plan, operands, flags, record)
    if ys is None:  # without resets, each step's output is what enters the next
        ys = jnp.concatenate([hidden_of(saved)[1:], hidden_of(state)[None]])
    return _outputs(plan.layout, flags, state, ys), saved


def backward(
    cell: GatedCell, operands: Operands, flags: Flags, saved: PyTree, d_outputs: tuple
) -> Operands:
    """The gradient of every operand."""
    plan, (time, batch, _) = _plan(cell, operands), operands.xs.shape
    rows = max(_CHUNK_ROWS, _CHUNK_ENTRIES // (cell.gate_count * cell.hidden))
    chunks = math.ceil(time / max(1, rows // batch))

    def recompute(in_chunk: Callable) -> Tape:
        project = Projector(cell, plan.layout, operands.params, plan.sums_projections)
        xs, entering, now = jax.tree.map(in_chunk, (operands.xs, saved, flags))
        return replay(cell, project, operands.params.extra, xs, entering, now)

    return backpropagate(
        cell,
        plan.layout,
        operands,
        flags,
        saved if plan.tapes else recompute,
        d_outputs,
        chunk=math.ceil(time / chunks),
        gates_in_one_kernel=plan.gates_in_one_kernel,
    )


def _plan(cell: GatedCell, operands: Operands) -> _Plan:
    (time, batch, inputs), use = operands.xs.shape, gate_use(cell, operands)
    units, has_gates = batch * cell.hidden, cell.gate_count > 1
    arrays = cell.gate_count + 2 * len(jax.tree.leaves(operands.state))
    large = arrays * time * units * operands.xs.dtype.itemsize > _REUSED_BYTES
    recomputes = has_gates and large and inputs + cell.hidden <= _FEW_FEATURES
    weights = (inputs + cell.hidden) * cell.gate_count * cell.hidden
    fills_vectors = batch % (_FEWER_COLUMNS if weights >= _MANY_WEIGHTS else _COLUMNS) == 0
    # For a sum over the units, as in a layer norm, XLA would transpose columns back at every step.
    in_columns = has_gates and fills_vectors and not use.sums_units and not recomputes
    return _Plan(
        Columns() if in_columns else AlignedRows(),
        sums_projections=use.only_adds,
        # With one sequence, the whole loop is one kernel.
        gates_in_one_kernel=has_gates and batch > 1 and units <= _FEW_UNITS,
        # A norm's derivative needs its inputs stored, and the activations follow from those.
        stores_activations=not use.sums_units,
        tapes=not recomputes,
    )


def _scan(
    cell: GatedCell, plan: _Plan, operands: Operands, flags: Flags, record: Callable
) -> tuple[PyTree, PyTree]:
    """The last state, and `record(step)` for every step."""
    layout, params, time = plan.layout, operands.params, len(operands.xs)
    project = Projector(cell, layout, params, plan.sums_projections)
    start, restart = layout.arrange((operands.state, operands.restart), 0)
    mask, reset, noise = layout.arrange(flags, 1)

    def multiply(t: Array, state: PyTree) -> tuple[PyTree, list[Array]]:
        state = layout.per_sequence(apply_reset)(at(t, reset), restart, state)
        seen = drop_units(hidden_of(state), at(t, noise.kept), cell.recurrent_dropout)
        return state, project.multiply(layout.arrange(at(t, operands.xs), 0), seen)

    @jax.jit  # traced once, for the shapes of the records and for the loop
    def advance(t: Array, state: PyTree, products: list[Array]) -> tuple[PyTree, PyTree]:
        given = *project.split(products), state, params.extra, at(t, mask), at(t, noise.held)
        if plan.tapes:
            new, pullback = update_with_pullback(cell, layout, *given, plan.stores_activations)
        else:
            new, pullback = update(cell, layout, *given), None
        return new, record(_Step(state, pullback, hidden_of(new)))

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        t, state, records = carry
        state, products = multiply(t, state)

        # The records are written here, and not by the scan, to be inside the kernel.
        def gates() -> tuple:
            new, entry = advance(t, state, products)
            return t + 1, new, put(t, 0, records, jax.tree.leaves(entry))

        together = plan.gates_in_one_kernel and time > 1
        return in_one_kernel(gates, records) if together else gates(), None

    first = jnp.int32(0)
    _, like = jax.eval_shape(lambda: advance(first, *multiply(first, start)))
    entries, structure = jax.tree.flatten(like)
    blank = [jnp.zeros((time, *entry.shape), entry.dtype) for entry in entries]
    carry = first, start, varying_like(blank, start)
    (_, state, records), _ = in_one_kernel(partial(lax.scan, step, carry, length=time))
    return state, jax.tree.unflatten(structure, records)


def _outputs(layout: Rows, flags: Flags, state: PyTree, ys: Array) -> tuple[PyTree, Array]:
    return layout.restore(state, 0), zero_masked(flags.mask, layout.restore(ys, 1))
