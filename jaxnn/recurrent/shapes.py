"""What a layer reads and writes, and checks of the arrays that it is given."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Cell, PyTree
from jaxnn.core.checks import as_mask, check_values, is_concrete, same_structure
from jaxnn.recurrent.composites import Composite
from jaxnn.recurrent.per_step import PerStep

FEATURES_HINT = "Embed or one-hot encode tokens, and give a series of scalars a last axis of 1."


def first_part(layer: Cell) -> Any:
    """The cell or feedforward model that reads a layer's input."""
    while isinstance(layer, Composite):
        layer = layer.parts[0]
    return layer.model if isinstance(layer, PerStep) else layer


def token_count(layer: Cell) -> int | None:
    """How many kinds of token a layer reads; `None` if it reads vectors."""
    first = first_part(layer)
    return None if hasattr(first, "step") else getattr(first, "tokens", None)


def steps_shape(layer: Cell, xs: Array) -> tuple[int, ...]:
    """`[..., time]`: the shape of the inputs without their features, if they have any."""
    if token_count(layer) is None:
        if xs.ndim < 2:
            raise ValueError(
                f"xs must have shape [..., time, inputs], got {list(xs.shape)}. {FEATURES_HINT}"
            )
        return xs.shape[:-1]
    if xs.ndim < 1:
        raise ValueError("xs must hold tokens [..., time], got a single one.")
    return xs.shape


def as_sequences(layer: Cell, xs: ArrayLike, mask: ArrayLike | None) -> tuple[Array, Array | None]:
    """A layer's inputs and their mask, with any real tokens in range where they can be seen."""
    xs = jnp.asarray(xs)
    mask = as_mask("mask", mask, steps_shape(layer, xs))
    if (tokens := token_count(layer)) is not None:
        check_tokens(xs, mask, tokens)
    return xs, mask


def check_tokens(xs: ArrayLike, mask: ArrayLike | None, tokens: int) -> None:
    """Require that real tokens are in range, where they can be seen."""
    if is_concrete(xs, mask):
        real = np.asarray(xs) if mask is None else np.where(mask, xs, 0)
        rule = f"the range is 0 to {tokens - 1}"
        check_values("The input", real, lambda token: (token >= 0) & (token < tokens), rule)


def as_array(x: ArrayLike) -> Any:
    """An array of NumPy's or JAX's as it is, since `jit` takes either sooner than JAX converts."""
    return x if hasattr(x, "shape") else jnp.asarray(x)


def example_input(layer: Cell, *shape: int) -> jax.ShapeDtypeStruct:
    """The type of an input with these leading axes."""
    if token_count(layer) is not None:
        return jax.ShapeDtypeStruct(shape, jnp.int32)
    first = first_part(layer)
    if not hasattr(first, "inputs"):
        raise TypeError(f"{first} needs an attribute `inputs` that gives the size of its input.")
    return jax.ShapeDtypeStruct((*shape, first.inputs), jnp.result_type(float))


def check_initial_state(state: PyTree, batch_shape: tuple[int, ...]) -> None:
    """Require a state with an entry for each sequence."""
    for leaf in jax.tree.leaves(state):
        if leaf.shape[: len(batch_shape)] != batch_shape:
            raise ValueError(
                f"initial_state must return arrays whose shapes start with the batch shape "
                f"{list(batch_shape)}, got {list(leaf.shape)}."
            )


def conform_state(state: PyTree, like: PyTree) -> PyTree:
    """The caller's state in the cell's own container, so that `(h, c)` serves an LSTM."""
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(state)]
    expected, structure = jax.tree.flatten(like)
    same_order = same_structure(state, like) or isinstance(state, tuple | list)
    if not same_order or [a.shape for a in leaves] != [a.shape for a in expected]:
        shapes = functools.partial(jax.tree.map, jnp.shape)
        raise ValueError(
            f"state must be shaped as cell.initial_state is, {shapes(like)}, got {shapes(state)}. "
            "Is it from a batch of another size?"
        )
    # A state keeps its dtype, but whole numbers would truncate every later one.
    pairs = zip(leaves, expected, strict=True)
    leaves = [a if jnp.issubdtype(a.dtype, jnp.floating) else a.astype(b.dtype) for a, b in pairs]
    return jax.tree.unflatten(structure, leaves)
