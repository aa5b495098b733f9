"""Cheap random bits for the places that draw many."""

import jax
from jax import Array


def bulk_key(key: Array) -> Array:
    """The same seed for JAX's Philox generator, which is about three times as fast on a CPU.

    This uses `key` up, as any draw does.
    """
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32")
