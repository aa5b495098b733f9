"""What the learning rules share: a gradient that is given outright, and a score to watch."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core import Mean, PyTree

VALIDATION_PROBES = 16
"""How many visible units of each row the pseudo-likelihood is estimated from."""


def loss_with_gradient(value: Array, rows: int, params: PyTree, gradient: PyTree) -> Mean:
    """A loss that reads `value`, and whose derivative by `params` is `gradient`.

    The likelihood itself is out of reach, although its gradient can be sampled.
    """
    value, gradient = jax.lax.stop_gradient((value, gradient))
    return Mean(rows * _attach(value, params, gradient), rows)


@jax.custom_jvp
def _attach(value: Array, params: PyTree, gradient: PyTree) -> Array:
    return value


@_attach.defjvp
def _attached_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, _, gradient = primals
    slopes = jax.tree.map(lambda g, direction: jnp.sum(g * direction), gradient, tangents[1])
    return value, jnp.asarray(sum(jax.tree.leaves(slopes)), value.dtype)


def probed_units(key: Array, rows: int, visible: int, probes: int) -> Array:
    """Evenly spread visible units `[rows, probes]`; all of them if there are no more than that."""
    probes = min(probes, visible)
    first = jax.random.randint(key, (rows, 1), 0, visible)
    return (first + (jnp.arange(probes) * visible // probes)[None]) % visible


def validation_key(batch_number: Array) -> Array:
    """The same draws in every validation, so that epochs differ only by their parameters."""
    return jax.random.fold_in(jax.random.key(0), batch_number)


def check_patterns(patterns: PyTree, visible: int) -> None:
    """Require one array `[rows, visible]`."""
    if not hasattr(patterns, "shape") or patterns.shape[1:] != (visible,):
        raise ValueError(
            f"The data must be one array [rows, {visible}], a column for each visible unit, "
            f"got {jax.tree.map(np.shape, patterns)}."
        )
