"""One step of training, as a pure function. `fit` is a loop around it; yours can be too."""

import functools

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxnn.core import Loss, Mean, Objective, PyTree
from jaxnn.core.arrays import cast_like, select
from jaxnn.training.objectives import as_objective, measure


class TrainState(struct.PyTreeNode):
    """All that one step hands to the next."""

    params: PyTree
    optimizer_state: PyTree
    objective_state: PyTree


@functools.partial(jax.jit, static_argnames=("loss", "optimizer"))
def init_training(
    key: Array,
    loss: Loss | Objective,
    params: PyTree,
    batch: PyTree,
    *,
    optimizer: optax.GradientTransformation,
) -> TrainState:
    """The state before the first step. An objective shapes its own state after `batch`."""
    return first_state(key, as_objective(loss), optimizer, params, batch)


def first_state(
    key: Array,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    params: PyTree,
    batch: PyTree,
) -> TrainState:
    """`init_training`, for an objective or an optimiser that may hold traced values."""
    for path, leaf in jax.tree.leaves_with_path(params):
        if not jnp.issubdtype(leaf.dtype, jnp.inexact):
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} must hold floats to be trained, got "
                f"{leaf.dtype}. Convert it, or keep it out of the parameters."
            )
    # Python scalars get a definite dtype, lest the second step compile again.
    params = cast_like(params, params)
    state = TrainState(params, optimizer.init(params), objective.init(key, params, batch))
    return cast_like(state, state)


@functools.partial(jax.jit, static_argnames=("loss", "optimizer"))
def train_step(
    key: Array,
    loss: Loss | Objective,
    state: TrainState,
    batch: PyTree,
    *,
    optimizer: optax.GradientTransformation,
) -> tuple[TrainState, Mean]:
    """Update the parameters on one batch; return the new state and the loss before the update.

    A batch without real targets moves neither the parameters nor the optimiser.

    >>> def loss(w, x, key):
    ...     return jnp.mean((x - w) ** 2)
    >>> key, x, sgd = jax.random.key(0), jnp.array([2.0, 4.0]), optax.sgd(0.5)
    >>> state = init_training(key, loss, 0.0, x, optimizer=sgd)
    >>> state, mean = train_step(key, loss, state, x, optimizer=sgd)
    >>> float(state.params), float(mean)
    (3.0, 10.0)
    """
    return next_state(key, as_objective(loss), optimizer, state, batch)


def next_state(
    key: Array,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: PyTree,
) -> tuple[TrainState, Mean]:
    """`train_step`, for an objective or an optimiser that may hold traced values."""

    def uncentre(change: PyTree) -> PyTree:
        own = getattr(objective, "uncentre", None)
        return change if own is None else own(state.objective_state, change)

    def value(params: PyTree) -> tuple[Array, tuple[Mean, PyTree]]:
        mean, carried = measure(objective, params, state.objective_state, batch, key)
        return mean.value, (mean, carried)

    gradient, (mean, carried) = jax.grad(value, has_aux=True)(state.params)
    if hasattr(objective, "uncentre"):
        (gradient,) = jax.linear_transpose(uncentre, gradient)(gradient)
    old = state.params, state.optimizer_state
    # Line searches and plateau schedules need the last three; other optimisers ignore them.
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        gradient,
        state.optimizer_state,
        state.params,
        value=mean.value,
        grad=gradient,
        value_fn=lambda params: value(params)[0],
    )
    new = cast_like((optax.apply_updates(state.params, uncentre(updates)), optimizer_state), old)
    params, optimizer_state = select(jnp.greater(mean.count, 0), new, old)
    return TrainState(params, optimizer_state, jax.lax.stop_gradient(carried)), mean
