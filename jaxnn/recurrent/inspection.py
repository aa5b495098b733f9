"""Looking inside backpropagation through time, and inside the LSTM."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Cell, Mean, PyTree
from jaxnn.core.arrays import cast_like
from jaxnn.core.checks import as_mask
from jaxnn.recurrent.composites import check_causal
from jaxnn.recurrent.driver import fill_masked, unroll
from jaxnn.recurrent.gated import GatedParams
from jaxnn.recurrent.lstm import LSTM, LSTMGates, LSTMState
from jaxnn.recurrent.per_step import Layer, as_cell
from jaxnn.recurrent.plain_scan import Flags, Operands, plain_scan
from jaxnn.recurrent.readout import read_out
from jaxnn.recurrent.shapes import as_sequences, conform_state, steps_shape


def gradient_contributions(
    layer: Layer,
    params: PyTree,
    xs: ArrayLike,
    loss: Callable[[Array], Array | Mean],
    *,
    state: PyTree = None,
    mask: ArrayLike | None = None,
    reset: ArrayLike | None = None,
) -> PyTree:
    """The gradient of `loss(ys)` by each time step's own copy of the parameters.

    The result is shaped as `params`, with time as a new first axis. Its sum over that axis is the
    gradient. What comes through a learnt initial state is counted at step 0.

    >>> from jaxnn.recurrent import Elman
    >>> cell = Elman(3, 8)
    >>> params = cell.init(jax.random.key(0))
    >>> gradient_contributions(cell, params, jnp.ones((4, 10, 3)), jnp.sum).bias.shape
    (10, 8)
    """
    return _unfolded_gradients(layer, params, xs, loss, state, mask, reset)[0]


def gradient_by_lag(
    layer: Layer,
    params: PyTree,
    xs: ArrayLike,
    loss: Callable[[Array], Array | Mean] = jnp.sum,
    *,
    state: PyTree = None,
    mask: ArrayLike | None = None,
    reset: ArrayLike | None = None,
) -> Array:
    """How strongly the last output's loss depends on earlier states, `[..., time]`.

    `loss` takes each sequence's last real output, `[..., outputs]`. Entry `k` is the norm of its
    gradient by the state that enters the step `k` real steps earlier; zero beyond the sequence.

    >>> from jaxnn.recurrent import FunctionCell
    >>> halving = FunctionCell(lambda _, h, x: (h / 2 + x,) * 2, state=1)
    >>> gradient_by_lag(halving, None, jnp.ones((3, 1))).tolist()
    [0.5, 0.25, 0.125]
    """

    def of_last(ys: Array) -> Array | Mean:
        return loss(read_out(ys, "last", mask))

    _, d_states = _unfolded_gradients(layer, params, xs, of_last, state, mask, reset)
    if d_states.shape[-1] == 0:
        raise ValueError(f"{layer} has no state for a gradient to flow through.")
    # Scaled, because the squares would vanish or overflow long before the gradient does.
    scale = jnp.abs(d_states).max(-1, keepdims=True)
    norms = scale[..., 0] * jnp.linalg.norm(d_states / jnp.where(scale > 0, scale, 1), axis=-1)
    norms = jnp.moveaxis(norms, 0, -1)[..., ::-1]
    if mask is None:
        return norms
    real_first = jnp.argsort(~jnp.asarray(mask)[..., ::-1], axis=-1, stable=True)
    return jnp.take_along_axis(norms, real_first, axis=-1)


def gate_values(
    lstm: LSTM,
    params: GatedParams,
    xs: ArrayLike,
    *,
    state: PyTree = None,
    mask: ArrayLike | None = None,
    reset: ArrayLike | None = None,
    reverse: bool = False,
) -> LSTMGates:
    """An LSTM's gates, candidate and memory at every step, each `[..., time, hidden]`.

    >>> lstm = LSTM(3, 8)
    >>> gate_values(lstm, lstm.init(jax.random.key(0)), jnp.ones((10, 3))).forget.shape
    (10, 8)
    """
    if not isinstance(lstm, LSTM):
        raise TypeError(f"gate_values takes an LSTM, got {lstm}. Pick it out of a stack's layers.")
    return unroll(_Watched(lstm), params, xs, state, mask, reset, reverse)[1]


@dataclass(frozen=True)
class _Watched:
    """An LSTM that outputs its inner values."""

    lstm: LSTM

    def init(self, key: Array) -> GatedParams:
        return self.lstm.init(key)

    def initial_state(self, params: GatedParams, batch_shape: tuple[int, ...]) -> LSTMState:
        return self.lstm.initial_state(params, batch_shape)

    def step(
        self, params: GatedParams, state: LSTMState, x: Array, key: Array | None = None
    ) -> tuple[LSTMState, LSTMGates]:
        lstm = self.lstm
        new, _ = lstm.step(params, state, x)
        projections = lstm.project_input(params, x), lstm.project_hidden(params, state.hidden)
        return new, lstm.inner_values(*projections, state, params.extra)


@dataclass(frozen=True)
class _Unfolded:
    """A layer whose input also brings that step's parameters, and a nudge to its state."""

    layer: Cell

    def init(self, key: Array) -> None:
        return None

    def initial_state(self, params: PyTree, batch_shape: tuple[int, ...]) -> PyTree:
        return self.layer.initial_state(params, batch_shape)

    def step(self, params: None, state: PyTree, x: PyTree, key: Array | None = None) -> tuple:
        own_params, nudge, x = x
        nudged = jax.tree.map(lambda a, b: a if b is None else a + b, state, nudge)
        return self.layer.step(own_params, nudged, x)


def _unfolded_gradients(
    layer: Layer,
    params: PyTree,
    xs: ArrayLike,
    loss: Callable[[Array], Array | Mean],
    state: PyTree,
    mask: ArrayLike | None,
    reset: ArrayLike | None,
) -> tuple[PyTree, Array]:
    """The gradients by each step's parameters, and by its state as `[time, ..., units]`."""
    layer = as_cell("layer", layer)
    check_causal(layer, "a view of single steps")
    xs, mask = as_sequences(layer, xs, mask)
    *batch_shape, time = steps = steps_shape(layer, xs)
    flags = Flags(mask, as_mask("reset", reset, steps))
    start = layer.initial_state(params, steps[:-1])

    def nudge_for(leaf: Array) -> Array | None:
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.zeros((time, *leaf.shape), leaf.dtype) if is_float else None

    def value(copies: PyTree, nudges: PyTree) -> Array:
        result = loss(_run_unfolded(layer, copies, nudges, xs, state, flags))
        return result.value if isinstance(result, Mean) else result

    copies = jax.tree.map(lambda p: jnp.broadcast_to(p, (time, *jnp.shape(p))), params)
    d_copies, d_nudges = jax.grad(value, (0, 1))(copies, jax.tree.map(nudge_for, start))
    flat = [d.reshape(time, *batch_shape, -1) for d in jax.tree.leaves(d_nudges) if d.size]
    return d_copies, jnp.concatenate([jnp.zeros((time, *batch_shape, 0)), *flat], axis=-1)


@functools.partial(jax.jit, static_argnames="layer")
def _run_unfolded(
    layer: Cell, copies: PyTree, nudges: PyTree, xs: Array, state: PyTree, flags: Flags
) -> Array:
    time_axis = len(steps := steps_shape(layer, xs)) - 1
    restart = layer.initial_state(jax.tree.map(lambda p: p[0], copies), steps[:-1])
    state = restart if state is None else conform_state(state, restart)
    xs, flags = jax.tree.map(lambda a: jnp.moveaxis(a, time_axis, 0), (xs, flags))
    inputs = copies, nudges, fill_masked(flags.mask, xs)
    operands = Operands(None, inputs, state, cast_like(restart, state))
    _, ys = plain_scan(_Unfolded(layer), operands, flags)
    return jax.tree.map(lambda y: jnp.moveaxis(y, 0, time_axis), ys)
