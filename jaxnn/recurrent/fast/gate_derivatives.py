"""The derivatives of a cell's gate function, which JAX derives and the schedules store."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.operations import operations_in
from jaxnn.recurrent.fast.layouts import Rows
from jaxnn.recurrent.gated import GatedCell, GatedParams, Projection, hidden_of
from jaxnn.recurrent.noise import zone_out
from jaxnn.recurrent.plain_scan import Operands

# The results of these are stored for the backward pass. Plain arithmetic is cheaper to redo.
_STATISTICS = frozenset({"reduce_sum", "rsqrt"})
_ACTIVATIONS = frozenset({"exp", "log", "log1p", "logistic", "tanh"})
# No other axis has this size. Arrays of it are only traced.
_TELLTALE_ROWS = 1_000_003


class Pullback(struct.PyTreeNode):
    """`jax.vjp` of one step's gates, as arrays that a scan can stack.

    `h` and `params.extra` are left out, because the backward pass has them anyway.
    """

    stored: list[Array | None]
    structure: Any = struct.field(pytree_node=False)
    borrowed: tuple[int | None, ...] = struct.field(pytree_node=False)

    def __call__(self, h: Array, extra: PyTree, d_state: PyTree) -> tuple:
        """From the next state's gradient to those of (from_input, from_hidden, state, extra)."""
        at_hand = jax.tree.leaves((h, extra))
        pairs = zip(self.stored, self.borrowed, strict=True)
        leaves = [leaf if index is None else at_hand[index] for leaf, index in pairs]
        return jax.tree.unflatten(self.structure, leaves)(d_state)


def update(
    cell: GatedCell,
    layout: Rows,
    from_input: Projection,
    from_hidden: Projection | None,
    state: PyTree,
    extra: PyTree,
    mask: Array | None,
    held: PyTree,
) -> PyTree:
    """One step of the gates, which masked rows sit out.

    Without `from_hidden`, `from_input` is the sum of the two, and only that may need storing.
    """
    from_hidden = from_hidden or list(map(jnp.zeros_like, from_input))
    gates = layout.per_sequence(functools.partial(cell.update, extra=extra))
    new = zone_out(gates(from_input, from_hidden, state), state, held, cell.zoneout)
    return layout.select(mask, new, state)


def update_with_pullback(
    cell: GatedCell,
    layout: Rows,
    from_input: Projection,
    from_hidden: Projection | None,
    state: PyTree,
    extra: PyTree,
    mask: Array | None,
    held: PyTree,
    stores_activations: bool = True,
) -> tuple[PyTree, Pullback]:
    """`update`, and the way back through it."""
    step = functools.partial(update, cell, layout, mask=mask, held=held)
    worth = _STATISTICS | _ACTIVATIONS if stores_activations else _STATISTICS
    frugal = jax.checkpoint(step, prevent_cse=False, policy=lambda op, *_, **__: op.name in worth)
    new, pull = jax.vjp(frugal, from_input, from_hidden, state, extra)
    leaves, structure = jax.tree.flatten(pull)
    at_hand = {id(leaf): i for i, leaf in enumerate(jax.tree.leaves((hidden_of(state), extra)))}
    borrowed = tuple(at_hand.get(id(leaf)) for leaf in leaves)
    stored = [None if id(leaf) in at_hand else leaf for leaf in leaves]
    return new, Pullback(stored, structure, borrowed)


def summed_gates(cell: GatedCell, params: GatedParams, x: Array, state: PyTree) -> list[bool]:
    """Which gates only add their two projections, so that one gradient serves for both."""

    def gradients(params: GatedParams, x: Array, state: PyTree) -> tuple:
        projections = cell.project_input(params, x), cell.project_hidden(params, hidden_of(state))
        new, pull = jax.vjp(lambda a, b: cell.update(a, b, state, params.extra), *projections)
        return pull(new)

    results = jax.make_jaxpr(gradients)(params, x, state).jaxpr.outvars
    gates = cell.gate_count
    return [a is b for a, b in zip(results[:gates], results[gates:], strict=True)]


class GateUse(NamedTuple):
    """What a cell's gates do with their two projections."""

    only_adds: bool
    """They read nothing of them but each gate's sum."""
    sums_units: bool
    """They sum over the units, as a layer norm or a softmax does."""


def gate_use(cell: GatedCell, operands: Operands) -> GateUse:
    """Find that out by tracing them."""
    jaxpr, gates = _trace_gates(cell, operands, operands.xs.shape[1]), cell.gate_count
    given = [id(variable) for variable in jaxpr.invars[: 2 * gates]]
    pairs = [{*pair} for pair in zip(given[:gates], given[gates:], strict=True)]
    reads = [(op.primitive.name, {*map(id, op.invars)}) for op in jaxpr.eqns]
    reads.append(("result", {*map(id, jaxpr.outvars)}))
    return GateUse(
        all(name == "add" and read in pairs for name, read in reads if not read.isdisjoint(given)),
        any(op.primitive.name in ("reduce_sum", "reduce_max") for op in operations_in(jaxpr)),
    )


def takes_more_rows(cell: GatedCell, operands: Operands) -> bool:
    """Whether the gates keep a batch axis throughout, which `h.mean()` or `h[0]` would not."""
    try:
        jaxpr = _trace_gates(cell, operands, _TELLTALE_ROWS)
    except (TypeError, ValueError):
        return False

    def by_row(variable: Any) -> bool:
        return _TELLTALE_ROWS in getattr(variable.aval, "shape", ())

    readers = (op for op in operations_in(jaxpr) if any(map(by_row, op.invars)))
    return all(by_row(result) for op in readers for result in op.outvars)


def _trace_gates(cell: GatedCell, operands: Operands, rows: int) -> Any:
    (params, xs, state, _), like = operands, jax.ShapeDtypeStruct
    projection = [like((rows, cell.hidden), xs.dtype)] * cell.gate_count
    batch_axes = xs.ndim - 2
    state = jax.tree.map(lambda a: like((rows, *a.shape[batch_axes:]), a.dtype), state)
    return jax.make_jaxpr(cell.update)(projection, projection, state, params.extra).jaxpr
