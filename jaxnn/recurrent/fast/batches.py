"""Bringing a gated cell's batch axes, and those that `vmap` adds, to the one of a fast schedule."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.devices import is_sharded_explicitly
from jaxnn.recurrent.fast.custom_backward import Passes, with_backward_pass
from jaxnn.recurrent.fast.gate_derivatives import takes_more_rows
from jaxnn.recurrent.fast.gated_scan import passes_of
from jaxnn.recurrent.gated import GatedCell
from jaxnn.recurrent.kernels.fused_scan import obstacle
from jaxnn.recurrent.plain_scan import Flags, Operands
from jaxnn.recurrent.schedules import Schedule, choose_schedule


def run_gated(
    cell: GatedCell, asked: Schedule | None, operands: Operands, flags: Flags
) -> tuple[PyTree, Array]:
    """What `plain_scan` returns, by the schedule that is asked for or that suits the batch."""
    params, xs, state, restart = operands
    batch_shape = xs.shape[1:-1]
    rows = math.prod(batch_shape)

    def merge(tree: PyTree, axis: int) -> PyTree:
        end = axis + len(batch_shape)
        return jax.tree.map(lambda a: a.reshape(*a.shape[:axis], rows, *a.shape[end:]), tree)

    schedule = asked or choose_schedule(cell, batch_shape)
    if schedule == "fused" and obstacle(cell, params):
        schedule = "hoisted"
    passes = passes_of(cell, schedule)
    operands = Operands(params, merge(xs, 1), merge(state, 0), merge(restart, 0))
    under_vmap = partial(_under_vmap, cell, asked, passes)
    last, ys = with_backward_pass(passes, operands, merge(flags, 1), under_vmap)
    last = jax.tree.map(lambda new, old: new.reshape(old.shape), last, state)
    return last, ys.reshape(len(ys), *batch_shape, ys.shape[-1])


def _under_vmap(
    cell: GatedCell, asked: Schedule | None, passes: Passes, inputs: tuple, is_mapped: tuple
) -> tuple[PyTree, Array] | None:
    """Networks each get their own backward pass, and the sequences of one network join a batch.

    Otherwise, a mapped backward pass would hold a gradient of the shared weights for each member.
    """
    if is_sharded_explicitly(inputs):
        return None
    (operands, flags), (mapped, flags_mapped) = inputs, is_mapped
    own_params, size = jax.tree.leaves(mapped.params), len(operands.xs)
    if all(own_params):
        return with_backward_pass(passes.mapped(is_mapped), operands, flags)
    if any(own_params) or not mapped.xs or not size:
        return None

    def as_batch(axis: int, tree: PyTree, has_axis: PyTree) -> PyTree:
        def place(array: Array, has_axis: bool) -> Array:
            full = array if has_axis else jnp.broadcast_to(array, (size, *array.shape))
            return jnp.moveaxis(full, 0, axis)

        return jax.tree.map(place, tree, has_axis)

    operands = operands._replace(
        xs=as_batch(1, operands.xs, mapped.xs),
        state=as_batch(0, operands.state, mapped.state),
        restart=as_batch(0, operands.restart, mapped.restart),
    )
    if not takes_more_rows(cell, operands):
        return None
    last, ys = run_gated(cell, asked, operands, as_batch(1, flags, flags_mapped))
    return last, jnp.moveaxis(ys, 1, 0)
