"""Rematerialisation: a long run as √T stretches, of which only the first states are stored."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.recurrent.noise import Elapsed
from jaxnn.recurrent.plain_scan import Flags


def run_in_stretches(
    run: Callable[..., tuple[PyTree, PyTree]],
    params: PyTree,
    xs: Array,
    state: PyTree,
    flags: Flags,
) -> tuple[PyTree, PyTree]:
    """`run(params, xs, state, flags, elapsed)` over the leading axis, a stretch at a time."""
    length = max(1, math.isqrt(len(xs)))
    count, head = divmod(len(xs), length)

    def go_on(carry: tuple[PyTree, Elapsed], stretch: tuple[Array, Flags]) -> tuple:
        (state, elapsed), (xs, flags) = carry, stretch
        state, ys = run(params, xs, state, flags, elapsed)
        crossed = 0 if flags.reset is None else flags.reset.sum(0)
        return (state, Elapsed(elapsed.stretches + 1, elapsed.resets + crossed)), ys

    # The steps left over go first. Even if there are none, that gives the state its final form.
    carry, first = go_on((state, Elapsed()), jax.tree.map(lambda a: a[:head], (xs, flags)))
    stretches = jax.tree.map(lambda a: a[head:].reshape(count, length, *a.shape[1:]), (xs, flags))
    (state, _), rest = lax.scan(jax.checkpoint(go_on, prevent_cse=False), carry, stretches)
    return state, jax.tree.map(
        lambda a, b: jnp.concatenate([a, b.reshape(count * length, *a.shape[1:])]), first, rest
    )
