"""`unroll`: the one place that knows about time, masks, resets and direction."""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core import Cell, PyTree
from jaxnn.core.arrays import cast_like, select, zero_masked
from jaxnn.core.checks import as_mask, check_last_axis, check_params
from jaxnn.core.devices import sharded_like, varying_like
from jaxnn.recurrent import shapes
from jaxnn.recurrent.composites import Composite, check_causal, is_causal
from jaxnn.recurrent.fast.batches import run_gated
from jaxnn.recurrent.fast.linear_scan import linear_scan
from jaxnn.recurrent.gated import GatedCell
from jaxnn.recurrent.linear import LinearCell
from jaxnn.recurrent.noise import Elapsed, Noise, draw_noise
from jaxnn.recurrent.per_step import Layer, PerStep, as_cell
from jaxnn.recurrent.plain_scan import Flags, Operands, plain_scan
from jaxnn.recurrent.schedules import Schedule, check_schedule, choose_schedule, inherits
from jaxnn.recurrent.stretches import run_in_stretches


class _Options(NamedTuple):
    """What a run is compiled for, besides its layer."""

    reverse: bool
    schedule: Schedule | None
    rematerialize: bool


def unroll(
    cell: Layer,
    params: PyTree,
    xs: ArrayLike,
    state: PyTree = None,
    mask: ArrayLike | None = None,
    reset: ArrayLike | None = None,
    reverse: bool = False,
    key: Array | None = None,
    *,
    schedule: Schedule | None = None,
    rematerialize: bool = False,
) -> tuple[PyTree, PyTree]:
    """Run a cell over sequences: `state, y[t] = cell.step(params, state, x[t])`.

    Args:
        cell: a built-in cell or your own, a `Stack` or a `Bidirectional`.
        params: its parameters.
        xs: `[..., time, inputs]`, with any number of batch axes. A stack that starts with an
            `Embedding` takes tokens `[..., time]`.
        state: the state to start from, by default `cell.initial_state`.
        mask: bool `[..., time]`, true at real steps. Any other step is as if deleted: the state
            passes through, the output is zero, and the input may hold anything, even NaN.
        reset: bool `[..., time]`. `reset[t]` is a boundary before position `t`; crossing it, in
            either direction, restores `cell.initial_state`.
        reverse: run from the last position to the first. The outputs keep the inputs' order.
        key: for cells that draw random numbers. No key means no dropout.
        schedule: how to arrange the work, which changes only the speed and the rounding. By
            default it follows the platform and the shapes.
        rematerialize: keep activations for about √time steps, and run forward a second time
            during the backward pass.

    Returns:
        The state after the last step processed, and the outputs `[..., time, outputs]`.

    >>> from jaxnn.recurrent import LSTM
    >>> cell = LSTM(3, 8)
    >>> mask = jnp.arange(5)[None] < jnp.array([[5], [2]])
    >>> state, ys = unroll(cell, cell.init(jax.random.key(0)), jnp.ones((2, 5, 3)), mask=mask)
    >>> ys.shape, bool((state.hidden[1] == ys[1, 1]).all())
    ((2, 5, 8), True)
    """
    cell = as_cell("cell", cell)
    xs, mask = shapes.as_sequences(cell, xs, mask)
    flags = Flags(mask, as_mask("reset", reset, steps := shapes.steps_shape(cell, xs)))
    options = _Options(bool(reverse), schedule, bool(rematerialize))
    run = sharded_like(functools.partial(_unroll, cell, options), xs, len(steps) - 1)
    return run(params, xs, state, flags, key, None)


def stream_step(
    cell: Layer,
    params: PyTree,
    x: ArrayLike,
    state: PyTree = None,
    mask: ArrayLike | None = None,
    reset: ArrayLike | None = None,
    key: Array | None = None,
) -> tuple[PyTree, PyTree]:
    """`unroll` for one input at a time: every argument and the output lack the time axis.

    >>> from jaxnn.recurrent import GRU
    >>> cell, state = GRU(3, 8), None
    >>> params = cell.init(jax.random.key(0))
    >>> for x in jnp.ones((5, 3)):
    ...     state, y = stream_step(cell, params, x, state)
    >>> y.shape
    (8,)
    """
    cell = as_cell("cell", cell)
    check_causal(cell, "stream_step")
    if (tokens := shapes.token_count(cell)) is not None:
        shapes.check_tokens(x, mask, tokens)
    mask, reset = (a if a is None else shapes.as_array(a) for a in (mask, reset))
    return _stream_step(cell, params, shapes.as_array(x), state, mask, reset, key)


@functools.partial(jax.jit, static_argnames="cell")
def _stream_step(
    cell: Cell, params: PyTree, x: Array, state: PyTree, mask: Array, reset: Array, key: Array
) -> tuple[PyTree, PyTree]:
    axis = x.ndim if shapes.token_count(cell) else max(x.ndim - 1, 0)
    mask, reset = jax.tree.map(lambda flags: flags[..., None], (mask, reset))
    state, ys = unroll(cell, params, jnp.expand_dims(x, axis), state, mask, reset, key=key)
    return state, jax.tree.map(lambda y: y.squeeze(axis), ys)


@functools.partial(jax.jit, static_argnames=("cell", "options"))
def _unroll(
    cell: Cell,
    options: _Options,
    params: PyTree,
    xs: Array,
    state: PyTree,
    flags: Flags,
    key: Array | None,
    elapsed: Elapsed | None,
) -> tuple[PyTree, PyTree]:
    time_axis = len(shapes.steps_shape(cell, xs)) - 1
    if options.rematerialize and is_causal(cell):
        inner = _Options(False, options.schedule, False)

        def run(params: PyTree, xs: Array, state: PyTree, flags: Flags, elapsed: Elapsed) -> tuple:
            xs, flags = jax.tree.map(lambda a: jnp.moveaxis(a, 0, time_axis), (xs, flags))
            state, ys = _unroll(cell, inner, params, xs, state, flags, key, elapsed)
            return state, jax.tree.map(lambda y: jnp.moveaxis(y, time_axis, 0), ys)

        run_forward = functools.partial(run_in_stretches, run, params)
    elif isinstance(cell, Composite):

        def run_part(
            part: Cell, params: PyTree, xs: Array, state: PyTree, key: Array, opposite: bool = False
        ) -> tuple[PyTree, Array]:
            own = options._replace(reverse=options.reverse != opposite)
            return _unroll(part, own, params, xs, state, flags, key, elapsed)

        return cell.run_parts(run_part, params, xs, state, key)
    elif isinstance(cell, PerStep):
        key = key if key is None or elapsed is None else jax.random.fold_in(key, elapsed.stretches)
        state, ys = cell.step(params, state, fill_masked(flags.mask, xs), key)
        return state, zero_masked(flags.mask, ys)
    else:
        if inherits(cell, GatedCell, "step"):
            check_params(cell, params)
            check_last_axis("xs", xs, cast(GatedCell, cell).inputs, shapes.FEATURES_HINT)
        run_forward = functools.partial(
            _run_cell, cell, options.schedule, params, key, elapsed or Elapsed()
        )

    # The schedules run forward over the leading axis.
    xs, flags = jax.tree.map(lambda a: jnp.moveaxis(a, time_axis, 0), (xs, flags))
    if options.reverse:
        xs, flags = _reversed(xs, flags)
    state, ys = run_forward(xs, state, flags)
    order = slice(None, None, -1 if options.reverse else 1)
    return state, jax.tree.map(lambda y: jnp.moveaxis(y[order], 0, time_axis), ys)


def _run_cell(
    cell: Cell,
    schedule: Schedule | None,
    params: PyTree,
    key: Array | None,
    elapsed: Elapsed,
    xs: Array,
    state: PyTree,
    flags: Flags,
) -> tuple[PyTree, PyTree]:
    """One cell, forward over the leading axis."""
    batch_shape = xs.shape[1:-1]
    if schedule is not None:
        check_schedule(cell, schedule)
    restart = jax.tree.map(jnp.asarray, cell.initial_state(params, batch_shape))
    shapes.check_initial_state(restart, batch_shape)
    state = restart if state is None else shapes.conform_state(state, restart)
    operands = Operands(params, xs, state, cast_like(restart, state))
    operands = varying_like(operands, (operands, flags, key))
    if key is not None:
        flags = flags._replace(noise=_draw_noise(cell, key, state, len(xs), flags.reset, elapsed))

    asked, schedule = schedule, schedule or choose_schedule(cell, batch_shape)
    if xs.size == 0 or not _all_floats((params, state)):
        schedule = "plain"
    if schedule != "plain" and isinstance(cell, GatedCell):
        xs = zero_masked(flags.mask, xs).astype(params.input_weights.dtype)
        return run_gated(cell, asked, operands._replace(xs=xs), flags)
    operands = operands._replace(xs=fill_masked(flags.mask, xs))
    if schedule != "plain":
        return linear_scan(cast(LinearCell, cell), schedule, operands, flags)
    if key is not None:
        key = jax.random.split(jax.random.fold_in(key, elapsed.stretches), len(xs))
    return plain_scan(cell, operands, flags, key)


def _draw_noise(
    cell: Cell, key: Array, state: PyTree, time: int, reset: Array | None, elapsed: Elapsed
) -> Noise:
    if not isinstance(cell, GatedCell):
        return Noise()
    if inherits(cell, GatedCell, "step"):
        return draw_noise(key, state, cell.recurrent_dropout, cell.zoneout, time, reset, elapsed)
    if cell.recurrent_dropout:
        raise ValueError(f"recurrent_dropout needs the standard step, which {cell} overrides.")
    return Noise()


def _all_floats(tree: PyTree) -> bool:
    return all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(tree))


def _reversed(xs: Array, flags: Flags) -> tuple[Array, Flags]:
    xs, (mask, reset, _) = jax.tree.map(lambda a: a[::-1], (xs, flags))
    if reset is not None:
        # Going backward, the boundary before a position is crossed after that position's step.
        reset = jnp.concatenate([jnp.zeros_like(reset[:1]), reset[:-1]])
    return xs, Flags(mask, reset)


def fill_masked(mask: Array | None, xs: Array) -> Array:
    """Put a real input at masked steps: zeros could give NaN gradients, in x / |x| for one."""
    if mask is None or xs.size == 0:
        return xs
    first_real = zero_masked(mask, xs).reshape(mask.size, *xs.shape[mask.ndim :])[jnp.argmax(mask)]
    return select(mask, xs, jnp.broadcast_to(lax.stop_gradient(first_real), xs.shape))
