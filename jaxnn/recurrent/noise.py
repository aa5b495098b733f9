"""Recurrent dropout and zoneout: what is drawn, and what it does to a step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.random import bulk_key


class Noise(NamedTuple):
    """Flags for each unit, at one step or at all of them; `None` where nothing is drawn."""

    kept: Array | None = None
    """Shaped as `h`: the units that the recurrent projection sees."""
    held: PyTree = None
    """Shaped as the state: the units that keep their old value."""


class Elapsed(NamedTuple):
    """What came before a stretch of time that is unrolled by itself, for its draws to follow."""

    stretches: Array | int = 0
    resets: Array | int = 0
    """How many each row has crossed."""


def drop_units(h: Array, kept: Array | None, rate: float) -> Array:
    """What the recurrent projection sees of `h`."""
    return h if kept is None else jnp.where(kept, h / (1 - rate), 0)


def zone_out(new: PyTree, old: PyTree, held: PyTree, rate: float) -> PyTree:
    """The next state, with some units held back or, with nothing drawn, its expected value."""
    if held is not None:
        return jax.tree.map(jnp.where, held, old, new)
    return jax.tree.map(lambda a, b: a + rate * (b - a), new, old) if rate else new


def draw_step_noise(key: Array | None, state: PyTree, dropout: float, zoneout: float) -> Noise:
    """The noise of one step that is taken alone."""
    if key is None:
        return Noise()
    noise = draw_noise(key, state, dropout, zoneout, 1, None, Elapsed())
    return jax.tree.map(lambda flags: flags[0], noise)


def draw_noise(
    key: Array,
    state: PyTree,
    dropout: float,
    zoneout: float,
    time: int,
    reset: Array | None,
    elapsed: Elapsed,
) -> Noise:
    """The noise `[time, ...]` of a run: dropout for each sequence, and zoneout for each step."""
    dropout_key, zoneout_key = jax.random.split(key)
    leaves, structure = jax.tree.flatten(state)
    kept = held = None
    if dropout:
        *batch_shape, units = leaves[0].shape
        sequence = jnp.zeros((1, *batch_shape), int)
        if reset is not None:
            sequence = jnp.cumsum(reset, 0) + jnp.broadcast_to(elapsed.resets, sequence.shape)

        def draw(row_key: Array, number: Array) -> Array:
            return jax.random.bernoulli(jax.random.fold_in(row_key, number), 1 - dropout, (units,))

        row_keys = jnp.broadcast_to(jax.random.split(dropout_key, batch_shape), sequence.shape)
        kept = jax.vmap(draw)(row_keys.ravel(), sequence.ravel()).reshape(*sequence.shape, units)
        kept = jnp.broadcast_to(kept, (time, *leaves[0].shape))
    if zoneout:
        keys = jax.random.split(jax.random.fold_in(zoneout_key, elapsed.stretches), len(leaves))
        flags = [
            jax.random.bernoulli(bulk_key(key), zoneout, (time, *leaf.shape))
            for key, leaf in zip(keys, leaves, strict=True)
        ]
        held = jax.tree.unflatten(structure, flags)
    return Noise(kept, held)
