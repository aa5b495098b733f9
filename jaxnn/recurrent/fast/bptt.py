"""Backpropagation through time for gated cells, arranged around large matrix products.

With δ_t the gradient of step t's projections, only the recurrence needs a loop:

    ∂h_{t−1} += δ_t·Uᵀ        ∂U = Σ_t h_{t−1}ᵀ·δ_t        ∂W = Σ_t x_tᵀ·δ_t        ∂x_t = δ_t·Wᵀ

The other three are one product each for a whole chunk of steps.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.arrays import at, put, zero_masked
from jaxnn.core.one_kernel import in_one_kernel
from jaxnn.recurrent.fast.gate_derivatives import Pullback, summed_gates, update_with_pullback
from jaxnn.recurrent.fast.layouts import Rows
from jaxnn.recurrent.gated import GatedCell, GatedParams, hidden_of
from jaxnn.recurrent.noise import drop_units
from jaxnn.recurrent.plain_scan import Flags, Operands


class Tape(NamedTuple):
    """What the forward pass leaves of every step: the `h` that entered it, and its pullback."""

    hidden: Array
    pullbacks: Pullback


class _Gradients(NamedTuple):
    """What the backward loop carries: the current state's gradient, and two running sums."""

    state: PyTree
    restart: PyTree
    extra: PyTree


class _Deltas(NamedTuple):
    """The gradients of the two projections, for one step or for a chunk."""

    hidden: Array
    input: list[Array | None]
    """By gate; `None` where it equals the hidden projection's."""


def replay(
    cell: GatedCell, project: Callable, extra: PyTree, xs: PyTree, entering: PyTree, flags: Flags
) -> Tape:
    """The tape of many steps at once, in rows, from the states that entered them.

    `project(x, h)` gives one step's two projections.
    """

    def record(x: PyTree, state: PyTree, now: Flags) -> Tape:
        h = hidden_of(state)
        from_input, from_hidden = project(x, drop_units(h, now.noise.kept, cell.recurrent_dropout))
        _, pullback = update_with_pullback(
            cell, Rows(), from_input, from_hidden, state, extra, now.mask, now.noise.held
        )
        return Tape(h, pullback)

    return jax.vmap(record)(xs, entering, flags)


def backpropagate(
    cell: GatedCell,
    layout: Rows,
    operands: Operands,
    flags: Flags,
    tape: Tape | Callable[[Callable], Tape],
    d_outputs: tuple[PyTree, Array],
    *,
    chunk: int,
    unroll: int | None = None,
    gates_in_one_kernel: bool = False,
) -> Operands:
    """The gradient of every operand, from those of the last state and of the outputs.

    The tape lies in `layout`. A function in its place makes the tape of one chunk, given a way to
    cut that chunk out of an array. `chunk` steps share each product, and `unroll` steps share an
    iteration of the loop.
    """
    params, xs = operands.params, operands.xs
    d_last_state, d_ys = d_outputs
    d_ys, kept = layout.arrange((zero_masked(flags.mask, d_ys), flags.noise.kept), 1)
    drop = partial(drop_units, rate=cell.recurrent_dropout)
    summed = summed_gates(cell, params, xs[0], operands.state)
    to_input, to_hidden = map(layout.multiplier, (params.input_weights.T, params.hidden_weights.T))

    def through_gates(d: _Gradients, recorded: Tape, t: Array) -> tuple[_Gradients, _Deltas]:
        d_from_input, d_from_hidden, d_state, d_extra = recorded.pullbacks(
            recorded.hidden, params.extra, _add_to_hidden(d.state, at(t, d_ys))
        )
        own = [None if s else g for s, g in zip(summed, d_from_input, strict=True)]
        deltas = _Deltas(layout.join(d_from_hidden or d_from_input), own)
        return _Gradients(d_state, d.restart, _add(d.extra, d_extra)), deltas

    def through_weights(d: _Gradients, delta: Array, t: Array) -> _Gradients:
        d_seen = layout.trim(to_hidden(delta), len(params.hidden_weights))
        d_state, d_restart = _add_to_hidden(d.state, drop(d_seen, at(t, kept))), d.restart
        if (reset := at(t, flags.reset)) is not None:
            d_restart = layout.select(reset, _add(d_restart, d_state), d_restart)
            d_state = layout.select(reset, _zeros_like(d_state), d_state)
        return _Gradients(d_state, d_restart, d.extra)

    def chunk_back(carry: tuple, first: Array) -> tuple[tuple, None]:
        # The last chunk may have to start early. It comes first, so its spare slots hold zeros.
        (d, d_weights, d_xs, deltas), start = carry, jnp.minimum(first, len(xs) - chunk)
        in_chunk = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=chunk)
        own, offset = (tape, start) if isinstance(tape, Tape) else (tape(in_chunk), 0)

        def step_back(done: Array, carry: tuple) -> tuple:
            def gates() -> tuple:
                slot = chunk - 1 - done
                d, now = through_gates(carry[0], at(offset + slot, own), start + slot)
                return d, now.hidden, put(slot, layout.chunk_axis, carry[1], now)

            together = gates_in_one_kernel and chunk > 1
            d, delta, deltas = in_one_kernel(gates, carry[1]) if together else gates()
            return through_weights(d, delta, start + chunk - 1 - done), deltas

        steps = chunk - (first - start) if len(xs) % chunk else chunk
        loop = partial(lax.fori_loop, 0, steps, step_back, (d, deltas), unroll=unroll)
        d, deltas = in_one_kernel(loop)
        x, h = in_chunk(xs), lax.dynamic_slice_in_dim(own.hidden, offset, chunk)
        h = drop(h, jax.tree.map(in_chunk, kept))
        input_delta = _input_delta(layout, deltas)
        from_chunk = weight_gradients(layout, params, x, h, input_delta, deltas.hidden)
        d_x = jnp.moveaxis(layout.trim(to_input(input_delta), x.shape[-1]), layout.feature_axis, -1)
        d_xs = lax.dynamic_update_slice_in_dim(d_xs, d_x, start, 0)
        return (d, _add(d_weights, from_chunk), d_xs, deltas), None

    shape = list(d_ys.shape[1:])
    shape[layout.feature_axis] = cell.hidden
    shape.insert(layout.chunk_axis, chunk)
    gate = jnp.zeros_like(xs, shape=shape)
    gates = jnp.concatenate([gate] * len(summed), layout.feature_axis)
    deltas = _Deltas(gates, [None if s else gate for s in summed])

    d_state, d_restart = layout.arrange((d_last_state, _zeros_like(operands.restart)), 0)
    d = _Gradients(d_state, d_restart, _zeros_like(params.extra))
    d_weights = _zeros_like(_oriented(layout, params.replace(extra=None)))
    carry, firsts = (d, d_weights, jnp.zeros_like(xs), deltas), jnp.arange(0, len(xs), chunk)
    (d, d_weights, d_xs, _), _ = lax.scan(chunk_back, carry, firsts, reverse=True)
    d_params = _oriented(layout, d_weights).replace(extra=d.extra)
    return Operands(d_params, d_xs, *layout.restore((d.state, d.restart), 0))


def weight_gradients(
    layout: Rows, params: GatedParams, x: Array, h: Array, input_delta: Array, hidden_delta: Array
) -> GatedParams:
    """One chunk's share, oriented for the layout."""
    time_and_batch = [axis for axis in range(3) if axis != layout.feature_axis % 3]
    h = layout.restore(h, 1).astype(x.dtype)
    if input_delta is hidden_delta and layout.merges_products:
        both = layout.outer_sum(jnp.concatenate([x, h], -1), hidden_delta)
        d_input, d_hidden = jnp.split(both, [x.shape[-1]])
    else:
        d_input, d_hidden = layout.outer_sum(x, input_delta), layout.outer_sum(h, hidden_delta)
    return GatedParams(
        input_weights=d_input,
        hidden_weights=d_hidden,
        bias=input_delta.sum(time_and_batch),
        hidden_bias=None if params.hidden_bias is None else hidden_delta.sum(time_and_batch),
    )


def _oriented(layout: Rows, params: GatedParams) -> GatedParams:
    return params.replace(
        input_weights=layout.orient(params.input_weights),
        hidden_weights=layout.orient(params.hidden_weights),
    )


def _input_delta(layout: Rows, deltas: _Deltas) -> Array:
    if all(gate is None for gate in deltas.input):
        return deltas.hidden
    shared = jnp.split(deltas.hidden, len(deltas.input), layout.feature_axis)
    return layout.join([s if o is None else o for s, o in zip(shared, deltas.input, strict=True)])


def _zeros_like(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, tree)


def _add_to_hidden(state: PyTree, amount: Array) -> PyTree:
    (h, *rest), structure = jax.tree.flatten(state)
    return jax.tree.unflatten(structure, [h + amount.astype(h.dtype), *rest])


def _add(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, a, b)
