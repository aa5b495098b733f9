"""Constraints on parameters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxnn.core import PyTree


def constrained(
    optimizer: optax.GradientTransformation, project: Callable[[PyTree], PyTree]
) -> optax.GradientTransformation:
    """An optimiser that follows each step with `params = project(params)`.

    `project` can apply any of `optax.projections` to the parameters, or to a part of them.

    >>> from jaxnn import fit
    >>> positive = constrained(optax.sgd(0.5), optax.projections.projection_non_negative)
    >>> def loss(w, x, key):
    ...     return jnp.sum((w - x[0]) ** 2)
    >>> x = jnp.array([[-1.0, 2.0]])
    >>> fit(jax.random.key(0), loss, jnp.ones(2), x, optimizer=positive, steps=3).params.tolist()
    [0.0, 2.0]
    """

    def to_projection(updates: PyTree, params: PyTree) -> PyTree:
        return jax.tree.map(jnp.subtract, project(optax.apply_updates(params, updates)), params)

    return optax.chain(optimizer, optax.stateless(to_projection))
