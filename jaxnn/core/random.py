"""Cheap random bits for the places that draw many."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnn.core.substitution import substitute

_WORDS = 4
# XLA shares a loop's outer axis among the cores, and vectorises only what lies inside that.
_RUN = 8


def bulk_key(key: Array) -> Array:
    """The same seed for JAX's four-word Threefry, which is two to three times as fast on a CPU.

    Philox is a little faster still, but jax 0.10 cannot compile it for several devices. This uses
    `key` up, as any draw does. Never split the result: XLA takes 0.2 ms over that.
    """
    bits = jax.random.key_data(key)
    return jax.random.wrap_key_data(jnp.pad(bits, (0, 4))[:4], impl="threefry4x32")


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def draw_by_inversion(
    key: Array, quantile: Callable[[Array], Array], shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    """`quantile(u)`, for uniform numbers `u` that are neither 0 nor 1, in float32 at least.

    JAX folds the four words of a Threefry block into one number. Here each word is a number, as
    the generator's authors intend (Salmon et al. 2011).

    >>> logs = draw_by_inversion(jax.random.key(0), jnp.log, (3, 1000), jnp.float32)
    >>> round(float(logs.mean()), 1)
    -1.0
    """
    if dtype == jnp.float64 or math.prod(shape) >= 2**32:
        u = jax.random.uniform(bulk_key(key), shape, jnp.promote_types(dtype, jnp.float32))
        return quantile(u + jnp.finfo(u.dtype).eps / 2)

    def in_place() -> Array:
        index = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        return quantile(_uniform(key, index // _WORDS, index % _WORDS))

    return substitute("cpu", in_place, functools.partial(_by_blocks, quantile, shape), key)


def _by_blocks(quantile: Callable, shape: tuple[int, ...], key: Array) -> Array:
    """The same numbers. Only with a block in each row does a CPU compute it once for all words."""
    size = math.prod(shape)
    rows = -(-size // (_RUN * _WORDS)), _RUN, _WORDS

    def draw() -> Array:
        run, block, word = (lax.broadcasted_iota(jnp.uint32, rows, axis) for axis in range(3))
        return quantile(_uniform(key, run * _RUN + block, word))

    # A branch keeps XLA from merging this loop with the next. Before jax 0.12 a barrier does not.
    drawn = lax.cond(lax.optimization_barrier(True), draw, lambda: jnp.zeros(rows, jnp.float32))
    return drawn.ravel()[:size].reshape(shape)


def _uniform(key: Array, block: Array, word: Array) -> Array:
    """The middle of one of 2²³ equal parts of (0, 1), chosen by that word of that block."""
    counted = functools.partial(jax.random.fold_in, bulk_key(key))
    for _ in block.shape:
        counted = jax.vmap(counted)
    words = jnp.unstack(jax.random.key_data(counted(block)), axis=-1)
    bits = lax.select_n(word.astype(jnp.int32), *words)
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) / 2**23
