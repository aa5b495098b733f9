"""The loss over a whole data set."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import Loss, Mean, Objective, PyTree
from jaxnn.training.batching import Batching, prepare
from jaxnn.training.objectives import as_objective, measure


def evaluate(
    loss: Loss | Objective, params: PyTree, data: PyTree, *, batch_size: int | None = None
) -> Mean:
    """The loss over all real targets of `data`, as `fit` validates: in order, and with no key.

    >>> float(evaluate(lambda w, x, key: jnp.mean(w * x), 2.0, jnp.arange(5.0), batch_size=2))
    4.0
    """
    objective = as_objective(loss)
    data, batching = prepare("data", objective, data, batch_size, shuffle=False)
    return mean_over_batches(objective, batching, params, data)


@functools.partial(jax.jit, static_argnames=("objective", "batching"))
def mean_over_batches(
    objective: Objective, batching: Batching, params: PyTree, data: PyTree
) -> Mean:
    """`evaluate` for data that has been prepared."""

    def add_batch(size: int, index: Array, carry: tuple[Mean, PyTree]) -> tuple[Mean, PyTree]:
        so_far, state = carry
        mean, state = measure(
            objective, params, state, batching.take(data, None, index, size), None
        )
        return so_far.merge(mean), state

    carry = no_loss(), objective.init(None, params, batching.take(data, None, 0, batching.size))
    start = 0
    for size, end in batching.runs:
        carry = lax.fori_loop(start, end, functools.partial(add_batch, size), carry)
        start = end
    return carry[0]


def no_loss() -> Mean:
    """The mean of no targets, to merge others into."""
    return Mean(jnp.zeros(()), jnp.zeros(()))
