"""Backpropagation through time for gated cells, arranged around large matrix products.

With δ_t the gradient of step t's projections, only the recurrence needs a loop:

    ∂h_{t−1} += δ_t·Uᵀ        ∂U = Σ_t h_{t−1}ᵀ·δ_t        ∂W = Σ_t x_tᵀ·δ_t        ∂x_t = δ_t·Wᵀ

The other three are one product each for a whole chunk of steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxnn.core import PyTree
from jaxnn.core.arrays import zero_masked
from jaxnn.recurrent.gate_derivatives import Pullback, summed_gates
from jaxnn.recurrent.gated import GatedCell
from jaxnn.recurrent.plain_scan import Flags, Operands


class Tape(NamedTuple):
    """What the forward pass leaves of every step: the `h` that entered it, and its pullback."""

    hidden: Float[Array, "time batch hidden"]
    pullbacks: Pullback


class _Gradients(NamedTuple):
    """What the backward loop carries: the current state's gradient, and two running sums."""

    state: PyTree
    restart: PyTree
    params: PyTree


def backpropagate(
    cell: GatedCell,
    operands: Operands,
    flags: Flags,
    tape: Tape,
    d_outputs: tuple[PyTree, Array],
    *,
    chunk: int,
    unroll: int,
) -> Operands:
    """The gradient of every operand, from those of the last state and of the outputs.

    `chunk` steps share each product; `unroll` steps share an iteration of the loop.
    """
    params, xs = operands.params, operands.xs
    d_last_state, d_ys = d_outputs
    per_step = tape, flags.reset, zero_masked(flags.mask, d_ys)
    summed = summed_gates(cell, params, xs[0], operands.state)
    back_weights = params.hidden_weights.T

    def step(d: _Gradients, now: tuple) -> tuple[_Gradients, tuple]:
        (h, pullback), reset, d_y = now
        d_from_input, d_from_hidden, d_state, d_extra = pullback(
            h, params.extra, _add_to_hidden(d.state, d_y)
        )
        delta = jnp.concatenate(d_from_hidden, axis=-1)
        d_state = _add_to_hidden(d_state, delta @ back_weights)
        d = d._replace(state=d_state, params=_add(d.params, d_extra))
        if reset is not None:
            d_restart = _add(d.restart, zero_masked(reset, d_state))
            d = d._replace(state=zero_masked(~reset, d_state), restart=d_restart)
        return d, (delta, [None if s else g for s, g in zip(summed, d_from_input, strict=True)])

    def run_chunk(d: _Gradients, start: Array | int, length: int) -> tuple[_Gradients, Array]:
        def step_at(d: _Gradients, t: Array) -> tuple[_Gradients, tuple]:
            return step(d, jax.tree.map(lambda a: _at(a, t), per_step))

        # The loop sums only the extra parameters' gradient; the products below give the rest.
        inner = d._replace(params=d.params.extra)
        if length == len(xs):
            inner, deltas = lax.scan(step, inner, per_step, reverse=True, unroll=unroll)
        else:  # Steps read the tape where it lies: slicing out a chunk would copy it.
            times = start + jnp.arange(length)
            inner, deltas = lax.scan(step_at, inner, times, reverse=True, unroll=unroll)

        x, h = (lax.dynamic_slice_in_dim(a, start, length) for a in (xs, tape.hidden))
        hidden_delta, input_delta = deltas[0], _input_delta(*deltas)
        d_params = params.replace(
            input_weights=_sum_of_outer_products(x, input_delta),
            hidden_weights=_sum_of_outer_products(h, hidden_delta),
            bias=input_delta.sum((0, 1)),
            hidden_bias=None if params.hidden_bias is None else hidden_delta.sum((0, 1)),
            extra=None,
        )
        d_params = _add(d.params.replace(extra=None), d_params).replace(extra=inner.params)
        return inner._replace(params=d_params), input_delta @ params.input_weights.T

    d = _Gradients(d_last_state, *jax.tree.map(jnp.zeros_like, (operands.restart, params)))
    chunk = min(chunk, len(xs))
    whole = len(xs) - len(xs) % chunk
    d_xs = []
    if whole < len(xs):
        d, d_tail = run_chunk(d, whole, len(xs) - whole)
        d_xs.append(d_tail)
    starts = jnp.arange(0, whole, chunk)
    d, d_chunks = lax.scan(lambda d, start: run_chunk(d, start, chunk), d, starts, reverse=True)
    d_xs.insert(0, d_chunks.reshape(whole, *xs.shape[1:]))
    return Operands(d.params, jnp.concatenate(d_xs), d.state, d.restart)


def _input_delta(hidden_delta: Array, own: list[Array | None]) -> Array:
    """The input projection's gradient: the hidden one's, but for the gates that have their own."""
    if all(gate is None for gate in own):
        return hidden_delta
    shared = jnp.split(hidden_delta, len(own), axis=-1)
    return jnp.concatenate([s if o is None else o for s, o in zip(shared, own, strict=True)], -1)


def _sum_of_outer_products(a: Array, b: Array) -> Array:
    return a.reshape(-1, a.shape[-1]).astype(b.dtype).T @ b.reshape(-1, b.shape[-1])


def _add_to_hidden(state: PyTree, amount: Array) -> PyTree:
    (h, *rest), structure = jax.tree.flatten(state)
    return jax.tree.unflatten(structure, [h + amount.astype(h.dtype), *rest])


def _add(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, a, b)


def _at(array: Array, t: Array) -> Array:
    return lax.dynamic_index_in_dim(array, t, keepdims=False, allow_negative_indices=False)
