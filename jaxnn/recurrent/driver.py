"""`unroll`: the one place that knows about time, masks, resets and direction."""

import functools
import math
from typing import cast, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Cell, PyTree
from jaxnn.core.arrays import cast_like, select, zero_masked
from jaxnn.core.checks import as_flags, check_last_axis, check_params, same_structure
from jaxnn.recurrent.composites import Composite, check_layer
from jaxnn.recurrent.gated import GatedCell
from jaxnn.recurrent.plain_scan import Flags, Operands, plain_scan
from jaxnn.recurrent.schedules import Schedule, choose_schedule, gated_scan, is_gated


def unroll(
    cell: Cell,
    params: PyTree,
    xs: ArrayLike,
    state: PyTree = None,
    mask: ArrayLike | None = None,
    reset: ArrayLike | None = None,
    reverse: bool = False,
    key: Array | None = None,
    *,
    schedule: Schedule | None = None,
) -> tuple[PyTree, PyTree]:
    """Run a cell over sequences: `state, y[t] = cell.step(params, state, x[t])`.

    Args:
        cell: a built-in cell or your own, a `Stack` or a `Bidirectional`.
        params: its parameters.
        xs: `[..., time, inputs]`, with any number of batch axes.
        state: the state to start from, by default `cell.initial_state`.
        mask: bool `[..., time]`, true at real steps. Any other step is as if deleted: the state
            passes through, the output is zero, and the input may hold anything, even NaN.
        reset: bool `[..., time]`. `reset[t]` is a boundary before position `t`; crossing it, in
            either direction, restores `cell.initial_state`.
        reverse: run from the last position to the first. The outputs keep the inputs' order.
        key: for cells that draw random numbers. Each step gets its own.
        schedule: how to arrange the work, which changes only the speed and the rounding. By
            default it follows the platform and the shapes.

    Returns:
        The state after the last step processed, and the outputs `[..., time, outputs]`.

    >>> from jaxnn.recurrent import LSTM
    >>> cell = LSTM(3, 8)
    >>> mask = jnp.arange(5)[None] < jnp.array([[5], [2]])
    >>> state, ys = unroll(cell, cell.init(jax.random.key(0)), jnp.ones((2, 5, 3)), mask=mask)
    >>> ys.shape, bool((state.hidden[1] == ys[1, 1]).all())
    ((2, 5, 8), True)
    """
    check_layer("cell", cell)
    if schedule is not None and schedule not in get_args(Schedule):
        raise ValueError(f"schedule must be one of {get_args(Schedule)}, got {schedule!r}.")
    flags = Flags(
        None if mask is None else as_flags("mask", mask),
        None if reset is None else as_flags("reset", reset),
    )
    return _unroll(cell, params, jnp.asarray(xs), state, flags, key, bool(reverse), schedule)


@functools.partial(jax.jit, static_argnames=("cell", "reverse", "schedule"))
def _unroll(
    cell: Cell,
    params: PyTree,
    xs: Array,
    state: PyTree,
    flags: Flags,
    key: Array | None,
    reverse: bool,
    schedule: Schedule | None,
) -> tuple[PyTree, PyTree]:
    if isinstance(cell, Composite):

        def run(
            part: Cell, params: PyTree, xs: Array, state: PyTree, key: Array, opposite: bool = False
        ) -> tuple[PyTree, Array]:
            return _unroll(part, params, xs, state, flags, key, reverse != opposite, schedule)

        return cell.run_parts(run, params, xs, state, key)

    if schedule not in (None, "plain") and not is_gated(cell):
        raise ValueError(f"The {schedule} schedule needs a GatedCell with the standard step.")
    _check_shapes(cell, params, xs, flags)
    batch_shape, time_axis = xs.shape[:-2], xs.ndim - 2
    restart = jax.tree.map(jnp.asarray, cell.initial_state(params, batch_shape))
    _check_initial_state(restart, batch_shape)
    state = restart if state is None else _conform(state, restart)

    # The schedules run forward over the leading axis.
    xs, flags = jax.tree.map(lambda a: jnp.moveaxis(a, time_axis, 0), (xs, flags))
    keys = None if key is None else jax.random.split(key, len(xs))
    if reverse:
        xs, flags = _reversed(xs, flags)
    operands = Operands(params, xs, state, cast_like(restart, state))

    schedule = schedule or choose_schedule(cell, batch_shape)
    if schedule == "plain" or xs.size == 0 or not _all_floats((params, state)):
        operands = operands._replace(xs=_fill_masked(flags.mask, xs))
        state, ys = plain_scan(cell, operands, flags, keys)
    else:
        state, ys = _run_gated(cast(GatedCell, cell), schedule, operands, flags)
    return state, jax.tree.map(lambda y: jnp.moveaxis(y[::-1] if reverse else y, 0, time_axis), ys)


def _run_gated(
    cell: GatedCell, schedule: Schedule, operands: Operands, flags: Flags
) -> tuple[PyTree, Array]:
    """Merge the batch axes into one for `gated_scan`, and part them again."""
    params, xs, state, restart = operands
    batch_shape = xs.shape[1:-1]
    rows = math.prod(batch_shape)

    def merge(tree: PyTree, axis: int) -> PyTree:
        end = axis + len(batch_shape)
        return jax.tree.map(lambda a: a.reshape(*a.shape[:axis], rows, *a.shape[end:]), tree)

    xs = zero_masked(flags.mask, xs).astype(params.input_weights.dtype)
    operands = Operands(params, merge(xs, 1), merge(state, 0), merge(restart, 0))
    last, ys = gated_scan(cell, schedule, operands, merge(flags, 1))
    last = jax.tree.map(lambda new, old: new.reshape(old.shape), last, state)
    return last, ys.reshape(len(ys), *batch_shape, cell.hidden)


def _all_floats(tree: PyTree) -> bool:
    return all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(tree))


def _reversed(xs: Array, flags: Flags) -> tuple[Array, Flags]:
    xs, (mask, reset) = jax.tree.map(lambda a: a[::-1], (xs, flags))
    if reset is not None:
        # Going backward, the boundary before a position is crossed after that position's step.
        reset = jnp.concatenate([jnp.zeros_like(reset[:1]), reset[:-1]])
    return xs, Flags(mask, reset)


def _fill_masked(mask: Array | None, xs: Array) -> Array:
    """Put a real input at masked steps: zeros could give NaN gradients, in x / |x| for one."""
    if mask is None or xs.size == 0:
        return xs
    first_real = zero_masked(mask, xs).reshape(mask.size, -1)[jnp.argmax(mask)]
    return select(mask, xs, jnp.broadcast_to(jax.lax.stop_gradient(first_real), xs.shape))


def _check_shapes(cell: Cell, params: PyTree, xs: Array, flags: Flags) -> None:
    fix = "Embed or one-hot encode tokens, and give a series of scalars a last axis of 1."
    if xs.ndim < 2:
        raise ValueError(f"xs must have shape [..., time, inputs], got {list(xs.shape)}. {fix}")
    if is_gated(cell):
        check_params(cell, params)
        check_last_axis("xs", xs, cast(GatedCell, cell).inputs, fix)
    for name, array in flags._asdict().items():
        if array is not None and array.shape != xs.shape[:-1]:
            raise ValueError(
                f"{name} must have shape {list(xs.shape[:-1])}, that of xs without its last axis, "
                f"got {list(array.shape)}. Time comes after the batch axes."
            )


def _check_initial_state(state: PyTree, batch_shape: tuple[int, ...]) -> None:
    for leaf in jax.tree.leaves(state):
        if leaf.shape[: len(batch_shape)] != batch_shape:
            raise ValueError(
                f"initial_state must return arrays whose shapes start with the batch shape "
                f"{list(batch_shape)}, got {list(leaf.shape)}."
            )


def _conform(state: PyTree, like: PyTree) -> PyTree:
    """The caller's state in the cell's own container, so that `(h, c)` serves an LSTM."""
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(state)]
    expected, structure = jax.tree.flatten(like)
    same_order = same_structure(state, like) or isinstance(state, tuple | list)
    if not same_order or [a.shape for a in leaves] != [a.shape for a in expected]:
        raise ValueError(
            f"state must be shaped as cell.initial_state is, {jax.tree.map(jnp.shape, like)}, got "
            f"{jax.tree.map(jnp.shape, state)}. Is it from a batch of another size?"
        )
    # A state keeps its dtype, but whole numbers would truncate every later one.
    pairs = zip(leaves, expected, strict=True)
    leaves = [a if jnp.issubdtype(a.dtype, jnp.floating) else a.astype(b.dtype) for a, b in pairs]
    return jax.tree.unflatten(structure, leaves)
