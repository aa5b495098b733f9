"""The loss over a whole data set."""

import functools

import jax
from jax import Array, lax
from jax.sharding import Mesh

from jaxnn.core import Loss, Mean, Objective, PyTree
from jaxnn.core.devices import flat_mesh, replicate, shard_rows
from jaxnn.training.batching import Batching, plan_batches, to_devices
from jaxnn.training.objectives import as_objective, measure, no_loss
from jaxnn.training.sources import Source, must_stream


def evaluate(
    loss: Loss | Objective,
    params: PyTree,
    data: PyTree,
    *,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
) -> Mean:
    """The loss over all real targets of `data`, as `fit` validates: in order, and with no key.

    >>> import numpy as np
    >>> float(evaluate(lambda w, x, key: (w * x).mean(), 2.0, np.arange(5.0), batch_size=2))
    4.0
    """
    objective, mesh = as_objective(loss), flat_mesh(mesh)
    params = replicate(params, mesh)
    if must_stream(data):
        return mean_over_source(Source("data", objective, data, batch_size, False, mesh), params)
    batching = plan_batches("data", objective, data, batch_size, False, mesh)
    return _compiled_mean(objective, batching, params, to_devices(objective, data, mesh))


def mean_over_batches(
    objective: Objective, batching: Batching, params: PyTree, data: PyTree
) -> Mean:
    """`evaluate` for data that is on the device."""
    score = jax.jit(functools.partial(measure, objective, key=None))  # traced once for each shape

    def add_batch(size: int, index: Array, carry: tuple[Mean, PyTree]) -> tuple[Mean, PyTree]:
        so_far, state = carry
        mean, state = score(params, state, batching.take(data, None, index, size))
        return so_far.merge(mean), state

    first = batching.take(data, None, 0, batching.size)
    state = objective.init(None, params, first)
    carry, start = (no_loss(score.eval_shape(params, state, first)[0]), state), 0
    for size, end in batching.runs:
        carry = lax.fori_loop(start, end, functools.partial(add_batch, size), carry)
        start = end
    return carry[0]


_compiled_mean = jax.jit(mean_over_batches, static_argnames=("objective", "batching"))


def mean_over_source(source: Source, params: PyTree) -> Mean:
    """`evaluate` for data that streams."""
    so_far = state = None
    for batch in source.batches(None):
        jax.block_until_ready(so_far)  # or batches would pile up, waiting for their turn
        so_far, state = _add_batch(source.objective, source.mesh, params, so_far, state, batch)
    if so_far is None:
        raise ValueError(f"{source.name} is empty.")
    return so_far


@functools.partial(jax.jit, static_argnames=("objective", "mesh"))
def _add_batch(
    objective: Objective,
    mesh: Mesh | None,
    params: PyTree,
    so_far: Mean | None,
    state: PyTree,
    batch: PyTree,
) -> tuple[Mean, PyTree]:
    batch = shard_rows(batch, mesh)
    state = objective.init(None, params, batch) if so_far is None else state
    mean, state = measure(objective, params, state, batch, None)
    return mean if so_far is None else so_far.merge(mean), state
