"""Small array operations that several packages need."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core.protocols import PyTree

CACHE_LINE = 16  # float32 numbers


def select(flags: ArrayLike | None, if_true: PyTree, if_false: PyTree) -> PyTree:
    """`where` over two pytrees, with `flags` spanning each leaf's leading axes.

    `None` stands for flags that are all true.
    """
    if flags is None:
        return if_true

    def choose(a: Array, b: Array) -> Array:
        trailing = range(jnp.ndim(flags), max(jnp.ndim(a), jnp.ndim(b)))
        return jnp.where(jnp.expand_dims(flags, tuple(trailing)), a, b)

    return jax.tree.map(choose, if_true, if_false)


def zero_masked(mask: ArrayLike | None, tree: PyTree) -> PyTree:
    """Zero the entries where `mask` is false. Unlike a product, this also removes NaN."""
    return select(mask, tree, jax.tree.map(jnp.zeros_like, tree))


def cast_like(tree: PyTree, like: PyTree) -> PyTree:
    """Give each leaf of a new state the dtype that it had, unless that would truncate it."""

    def cast(new: ArrayLike, old: ArrayLike) -> Array:
        source, target = jnp.result_type(new), jnp.result_type(old)
        if jnp.issubdtype(source, jnp.floating) and not jnp.issubdtype(target, jnp.inexact):
            raise TypeError(
                f"A state keeps its dtype, but one that starts as {target} became {source}. "
                "Start it from floats: 0.0, not 0."
            )
        return jnp.asarray(new, target)

    return jax.tree.map(cast, tree, like)


def per_unit(values: Array, like: Array) -> Array:
    """One value for each unit, repeated over the batch axes of `like`."""
    return jnp.broadcast_to(values, like.shape)


def add_bias(x: Array, bias: Array | None, axis: int = -1) -> Array:
    """`x + bias` along one axis and in the dtype of `x`, with no implicit promotion."""
    others = [other for other in range(x.ndim) if other != axis % x.ndim]
    return x if bias is None else x + jnp.expand_dims(bias, others).astype(x.dtype)


def at(index: Array, tree: PyTree) -> PyTree:
    """Each array's entry along its first axis. The index is not negative, which saves a test."""
    return jax.tree.map(
        lambda a: lax.dynamic_index_in_dim(a, index, keepdims=False, allow_negative_indices=False),
        tree,
    )


def put(index: Array, axis: int, tree: PyTree, entries: PyTree) -> PyTree:
    """Each array with one entry replaced, at an index that is not negative."""

    def replace(array: Array, entry: Array) -> Array:
        return lax.dynamic_update_index_in_dim(
            array, entry, index, axis, allow_negative_indices=False
        )

    return jax.tree.map(replace, tree, entries)


def pad_to_cache_lines(matrix: Array) -> Array:
    """With columns of zeros added. As a right operand, it makes a CPU's product faster."""
    return jnp.pad(matrix, ((0, 0), (0, -matrix.shape[1] % CACHE_LINE)))
