"""Activation functions. Any function from arrays to arrays serves; these are the classics."""

import jax.numpy as jnp
from jax import Array
from jax.nn import relu, sigmoid, softmax, tanh
from jax.typing import ArrayLike

__all__ = ["identity", "relu", "sigmoid", "softmax", "step", "tanh"]


def step(v: ArrayLike) -> Array:
    """The threshold unit: 1 where `v ≥ 0`, else 0. Its derivative is zero, so it cannot learn.

    >>> step(jnp.array([-0.5, 0.0, 2.0])).tolist()
    [0.0, 1.0, 1.0]
    """
    return jnp.heaviside(v, 1)


def identity(v: Array) -> Array:
    """The linear unit."""
    return v
