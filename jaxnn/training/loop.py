"""The compiled part of `fit`: steps, epochs, validation and stopping in one program.

Every key comes from the step or epoch number, so how the steps are split between calls changes
nothing.
"""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array, lax

from jaxnn.core import Mean, Objective, PyTree
from jaxnn.core.arrays import cast_like, select
from jaxnn.training.batching import Batching
from jaxnn.training.evaluation import mean_over_batches, no_loss
from jaxnn.training.objectives import window_of
from jaxnn.training.step import TrainState, init_training, train_step

_EPOCHS_PER_CALL = 1024


class Status(enum.IntEnum):
    """Why the loop has stopped, if it has."""

    RUNNING = 0
    LIMIT = enum.auto()
    TOLERANCE = enum.auto()
    PATIENCE = enum.auto()
    BAD_LOSS = enum.auto()
    BAD_PARAMS = enum.auto()
    BAD_VALIDATION = enum.auto()


@dataclass(frozen=True)
class Plan:
    """What the program is compiled for."""

    objective: Objective
    optimizer: optax.GradientTransformation
    batching: Batching
    validation_batching: Batching | None


class Inputs(NamedTuple):
    """What may change without compiling again."""

    key: Array
    data: PyTree
    validation: PyTree
    last_step: int
    tolerance: float
    patience: int


class Progress(struct.PyTreeNode):
    """Where a run stands."""

    train: TrainState
    step: Array
    order: Array | None
    epoch_loss: Mean
    best_params: PyTree
    """Those of the best epoch or, without validation, of the last one finished."""
    best_loss: Array
    best_epoch: Array
    status: Array


class Log(NamedTuple):
    """The epochs that one call finished: the first `filled` entries of each column."""

    filled: Array
    columns: dict[str, Array]


@functools.partial(jax.jit, static_argnames="plan")
def start(plan: Plan, inputs: Inputs, params: PyTree) -> Progress:
    """A run before its first step."""
    batching, zero = plan.batching, jnp.zeros((), jnp.int32)
    key, batch = _key(inputs, "state", 0), batching.take(inputs.data, None, 0, batching.size)
    train = init_training(key, plan.objective, params, batch, optimizer=plan.optimizer)
    return Progress(
        train=train,
        step=zero,
        order=jnp.zeros(batching.length, int) if batching.shuffle else None,
        epoch_loss=no_loss(),
        best_params=train.params,
        best_loss=jnp.full((), jnp.inf, float),
        best_epoch=zero,
        status=zero + int(Status.RUNNING),
    )


@functools.partial(jax.jit, static_argnames="plan")
def advance(plan: Plan, inputs: Inputs, progress: Progress, until: int) -> tuple[Progress, Log]:
    """Train until step `until`, until the run stops, or until the log is full."""
    batches = plan.batching.count

    def goes_on(carry: tuple[Progress, Log]) -> Array:
        progress, log = carry
        running = progress.status == int(Status.RUNNING)
        return running & (progress.step < until) & (log.filled < _EPOCHS_PER_CALL)

    def train_within_epoch(carry: tuple[Progress, Log]) -> tuple[Progress, Log]:
        progress, log = carry
        epoch, position = jnp.divmod(progress.step, batches)
        begin = functools.partial(_begin_epoch, plan, inputs, epoch)
        progress = lax.cond(position == 0, begin, lambda same: same, progress)
        for size, end in plan.batching.runs:
            stop = epoch * batches + jnp.minimum(end, until - epoch * batches)
            progress = _take_steps(plan, inputs, progress, size, stop)

        finite = jnp.isfinite(progress.epoch_loss.total)
        progress = progress.replace(status=jnp.where(finite, progress.status, int(Status.BAD_LOSS)))
        ends = finite & ((progress.step % batches == 0) | (progress.step == inputs.last_step))
        finish = functools.partial(_finish_epoch, plan, inputs, epoch + 1)
        return lax.cond(ends, finish, lambda *same: same, progress, log)

    dtypes = {"epoch": jnp.int32, "step": jnp.int32, "loss": float}
    if plan.validation_batching is not None:
        dtypes["validation_loss"] = float
    columns = {name: jnp.zeros(_EPOCHS_PER_CALL, dtype) for name, dtype in dtypes.items()}
    empty = Log(jnp.zeros((), jnp.int32), columns)
    return lax.while_loop(goes_on, train_within_epoch, (progress, empty))


def _begin_epoch(plan: Plan, inputs: Inputs, epoch: Array, progress: Progress) -> Progress:
    train = progress.train
    if window_of(plan.objective) is not None:  # the streams start over, and so must their state
        batch = plan.batching.take(inputs.data, None, 0, plan.batching.size)
        fresh = plan.objective.init(_key(inputs, "state", epoch), train.params, batch)
        train = train.replace(objective_state=cast_like(fresh, train.objective_state))
    order = plan.batching.draw_order(_key(inputs, "order", epoch))
    return progress.replace(train=train, order=order, epoch_loss=no_loss())


def _take_steps(plan: Plan, inputs: Inputs, progress: Progress, size: int, stop: Array) -> Progress:
    """Train on batches of one size until step `stop`, or until a loss is not finite."""

    def goes_on(carry: tuple[TrainState, Array, Mean]) -> Array:
        _, step, loss = carry
        return (step < stop) & jnp.isfinite(loss.total)

    def take_step(carry: tuple[TrainState, Array, Mean]) -> tuple[TrainState, Array, Mean]:
        train, step, loss = carry
        batch = plan.batching.take(inputs.data, progress.order, step % plan.batching.count, size)
        key = _key(inputs, "step", step)
        train, mean = train_step(key, plan.objective, train, batch, optimizer=plan.optimizer)
        return train, step + 1, loss.merge(mean)

    carry = progress.train, progress.step, progress.epoch_loss
    train, step, loss = lax.while_loop(goes_on, take_step, carry)
    return progress.replace(train=train, step=step, epoch_loss=loss)


def _finish_epoch(
    plan: Plan, inputs: Inputs, epoch: Array, progress: Progress, log: Log
) -> tuple[Progress, Log]:
    """Validate, log the epoch, keep its parameters if they are the best, and decide to stop."""
    params, loss = progress.train.params, progress.epoch_loss
    row = {"epoch": epoch, "step": progress.step, "loss": loss.value}
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
    keep, validated = finite, jnp.array(True)
    if plan.validation_batching is not None:
        held_out = mean_over_batches(
            plan.objective, plan.validation_batching, params, inputs.validation
        )
        row["validation_loss"] = held_out.value
        validated = jnp.isfinite(held_out.value) & jnp.greater(held_out.count, 0)
        keep &= validated & (held_out.value < progress.best_loss)

    best_params, best_loss, best_epoch = select(
        keep,
        (params, row.get("validation_loss", loss.value), epoch),
        (progress.best_params, progress.best_loss, progress.best_epoch),
    )
    reasons = {  # the first that holds
        Status.BAD_PARAMS: ~finite,
        Status.BAD_VALIDATION: ~validated,
        Status.TOLERANCE: jnp.greater(loss.count, 0) & (loss.value <= inputs.tolerance),
        Status.PATIENCE: epoch - best_epoch >= inputs.patience,
        Status.LIMIT: progress.step >= inputs.last_step,
    }
    status = jnp.select(list(reasons.values()), [jnp.int32(r) for r in reasons], progress.status)
    columns = {name: log.columns[name].at[log.filled].set(value) for name, value in row.items()}
    progress = progress.replace(
        best_params=best_params, best_loss=best_loss, best_epoch=best_epoch, status=status
    )
    return progress, Log(log.filled + 1, columns)


def _key(inputs: Inputs, purpose: str, number: Array | int) -> Array:
    stream = jax.random.fold_in(inputs.key, ("state", "order", "step").index(purpose))
    return jax.random.fold_in(stream, number)
