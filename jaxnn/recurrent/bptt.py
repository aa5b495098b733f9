"""Backpropagation through time for gated cells, arranged around large matrix products.

With δ_t the gradient of step t's projections, only the recurrence needs a loop:

    ∂h_{t−1} += δ_t·Uᵀ        ∂U = Σ_t h_{t−1}ᵀ·δ_t        ∂W = Σ_t x_tᵀ·δ_t        ∂x_t = δ_t·Wᵀ

The other three are one product each for a whole chunk of steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.arrays import zero_masked
from jaxnn.recurrent.gate_derivatives import Pullback, summed_gates
from jaxnn.recurrent.gated import GatedCell, GatedParams
from jaxnn.recurrent.layouts import Rows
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


def backpropagate(
    cell: GatedCell,
    layout: Rows,
    operands: Operands,
    flags: Flags,
    tape: Tape,
    d_outputs: tuple[PyTree, Array],
    *,
    chunk: int,
    unroll: int,
) -> Operands:
    """The gradient of every operand, from those of the last state and of the outputs.

    The tape lies in `layout`. `chunk` steps share each product, and `unroll` steps share an
    iteration of the loop.
    """
    params, time = operands.params, len(operands.xs)
    d_last_state, d_ys = d_outputs
    xs, d_ys = layout.arrange((operands.xs, zero_masked(flags.mask, d_ys)), 1)
    per_step = tape, flags.reset, d_ys
    summed = summed_gates(cell, params, operands.xs[0], operands.state)
    to_input, to_hidden = (
        layout.orient(w.T) for w in (params.input_weights, params.hidden_weights)
    )

    def step(d: _Gradients, now: tuple) -> tuple[_Gradients, tuple]:
        (h, pullback), reset, d_y = now
        d_from_input, d_from_hidden, d_state, d_extra = pullback(
            h, params.extra, _add_to_hidden(d.state, d_y)
        )
        delta = layout.join(d_from_hidden)
        d_state = _add_to_hidden(d_state, layout.product(delta, to_hidden))
        d_restart = d.restart
        if reset is not None:
            d_restart = layout.select(reset, _add(d_restart, d_state), d_restart)
            d_state = layout.select(reset, _zeros_like(d_state), d_state)
        own = [None if s else g for s, g in zip(summed, d_from_input, strict=True)]
        return _Gradients(d_state, d_restart, _add(d.extra, d_extra)), (delta, own)

    def step_at(d: _Gradients, t: Array) -> tuple[_Gradients, tuple]:
        return step(d, jax.tree.map(lambda a: _at(a, t), per_step))

    def run_chunk(carry: tuple, start: Array | int, length: int = chunk) -> tuple[tuple, Array]:
        d, d_weights = carry
        if length == time:
            d, deltas = lax.scan(step, d, per_step, reverse=True, unroll=unroll)
        else:  # Steps read the tape where it lies: slicing out a chunk would copy it.
            times = start + jnp.arange(length)
            d, deltas = lax.scan(step_at, d, times, reverse=True, unroll=unroll)

        hidden_delta, input_delta = deltas[0], _input_delta(layout, *deltas)
        x, h = (lax.dynamic_slice_in_dim(a, start, length) for a in (xs, tape.hidden))
        from_chunk = GatedParams(
            layout.outer_sum(x, input_delta),
            layout.outer_sum(h.astype(x.dtype), hidden_delta),
            layout.restore(input_delta, 1).sum((0, 1)),
            None if params.hidden_bias is None else layout.restore(hidden_delta, 1).sum((0, 1)),
        )
        return (d, _add(d_weights, from_chunk)), layout.product(input_delta, to_input)

    d_state, d_restart = layout.arrange((d_last_state, _zeros_like(operands.restart)), 0)
    d = _Gradients(d_state, d_restart, _zeros_like(params.extra))
    carry = d, _zeros_like(_oriented(layout, params.replace(extra=None)))
    whole = time - time % chunk
    d_tail = []
    if whole < time:
        carry, d_x = run_chunk(carry, whole, time - whole)
        d_tail.append(d_x)
    (d, d_weights), d_xs = lax.scan(run_chunk, carry, jnp.arange(0, whole, chunk), reverse=True)
    d_xs = jnp.concatenate([d_xs.reshape(whole, *xs.shape[1:]), *d_tail])
    d_params = _oriented(layout, d_weights).replace(extra=d.extra)
    return Operands(d_params, layout.restore(d_xs, 1), *layout.restore((d.state, d.restart), 0))


def _input_delta(layout: Rows, hidden_delta: Array, own: list[Array | None]) -> Array:
    """The input projection's gradient: the hidden one's, but for the gates that have their own."""
    if all(gate is None for gate in own):
        return hidden_delta
    shared = jnp.split(hidden_delta, len(own), layout.feature_axis)
    return layout.join([s if o is None else o for s, o in zip(shared, own, strict=True)])


def _oriented(layout: Rows, params: GatedParams) -> GatedParams:
    return params.replace(
        input_weights=layout.orient(params.input_weights),
        hidden_weights=layout.orient(params.hidden_weights),
    )


def _zeros_like(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, tree)


def _add_to_hidden(state: PyTree, amount: Array) -> PyTree:
    (h, *rest), structure = jax.tree.flatten(state)
    return jax.tree.unflatten(structure, [h + amount.astype(h.dtype), *rest])


def _add(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, a, b)


def _at(array: Array, t: Array) -> Array:
    return lax.dynamic_index_in_dim(array, t, keepdims=False, allow_negative_indices=False)
