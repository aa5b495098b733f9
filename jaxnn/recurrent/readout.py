"""From a sequence of outputs to one vector."""

import functools
from typing import Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core.arrays import select, zero_masked
from jaxnn.core.checks import as_mask, check_values, is_concrete

Readout: TypeAlias = Literal["last", "first", "ends", "mean", "max"]


def read_out(ys: ArrayLike, how: Readout | ArrayLike, mask: ArrayLike | None = None) -> Array:
    """Summarise the real steps of `ys: [..., time, features]` as `[..., features]`.

    Args:
        ys: what `unroll` returned.
        how: the `"last"` or `"first"` real step; `"ends"`, those two side by side; the `"mean"`
            or `"max"` of the real steps; or a position among them, which counts from the end if
            it is negative, and may differ between rows.
        mask: bool `[..., time]`, true at real steps. A row with none gives zeros.

    A position beyond a row's steps is an error, or gives NaN under `jit`, where it cannot be seen.

    >>> ys, mask = jnp.array([[1.0], [5.0], [3.0], [9.0]]), jnp.array([True, True, True, False])
    >>> [float(read_out(ys, how, mask)[0]) for how in ("last", "mean", "max", 1)]
    [3.0, 3.0, 5.0, 5.0]
    """
    ys = jnp.asarray(ys)
    if ys.ndim < 2 or ys.shape[-2] == 0:
        raise ValueError(f"ys must be [..., time, features] with some steps, got {list(ys.shape)}.")
    mask = as_mask("mask", mask, ys.shape[:-1])
    if isinstance(how, str):
        check_readout(how)
        return _summarize(ys, how, mask)

    if not jnp.issubdtype(jnp.result_type(jnp.asarray(how)), jnp.integer):
        raise TypeError(f"A position must be an integer, got {how!r}.")
    if np.shape(how) not in ((), ys.shape[:-2]):
        raise ValueError(f"Give one position, or {list(ys.shape[:-2])}, got {list(np.shape(how))}.")
    if is_concrete(how, mask):
        steps = np.full(ys.shape[:-2], ys.shape[-2]) if mask is None else np.sum(mask, -1)
        positions, rule = np.broadcast_to(how, steps.shape), "that row has too few real steps"
        check_values("The position", positions, lambda p: _within(p, steps) | (steps == 0), rule)
    return _at_position(ys, jnp.asarray(how), mask)


def check_readout(how: str) -> None:
    """Require the name of a readout."""
    if how not in get_args(Readout):
        raise ValueError(f"A readout is one of {get_args(Readout)} or a position, got {how!r}.")


@functools.partial(jax.jit, static_argnames="how")
def _summarize(ys: Array, how: Readout, mask: Array | None) -> Array:
    if how in ("last", "first", "ends"):
        positions = {"last": [-1], "first": [0], "ends": [-1, 0]}[how]
        return jnp.concatenate([_at_position(ys, position, mask) for position in positions], -1)
    if mask is None:
        return ys.mean(-2) if how == "mean" else ys.max(-2)
    if how == "mean":
        steps = jnp.maximum(mask.sum(-1, keepdims=True), 1)
        return zero_masked(mask, ys).sum(-2) / steps.astype(ys.dtype)
    return zero_masked(mask.any(-1), select(mask, ys, -jnp.inf).max(-2))


@jax.jit
def _at_position(ys: Array, position: Array, mask: Array | None) -> Array:
    seen = jnp.cumsum(jnp.ones(ys.shape[:-1], bool) if mask is None else mask, -1)
    steps = seen[..., -1]
    index = jnp.argmax(seen > jnp.where(position < 0, position + steps, position)[..., None], -1)
    chosen = jnp.take_along_axis(ys, index[..., None, None], axis=-2)[..., 0, :]
    return zero_masked(steps > 0, select(_within(position, steps), chosen, jnp.nan))


def _within(position: np.ndarray | Array, steps: np.ndarray | Array) -> np.ndarray:
    return (position >= -steps) & (position < steps)  # type: ignore[return-value]
