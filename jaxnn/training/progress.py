"""Where a run stands, and how a step or an epoch moves it on, wherever its batches come from.

Every key comes from the step or epoch number, so how the steps are split between calls, or between
processes that resume each other, changes nothing.
"""

import enum
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.sharding import Mesh

from jaxnn.core import Mean, Objective, PyTree
from jaxnn.core.arrays import cast_like, select
from jaxnn.core.devices import replicate
from jaxnn.training.objectives import as_objective, no_loss, window_of
from jaxnn.training.step import TrainState, first_state, next_state


class Status(enum.IntEnum):
    """Why the run has stopped, if it has."""

    RUNNING = 0
    LIMIT = enum.auto()
    TOLERANCE = enum.auto()
    PATIENCE = enum.auto()
    BAD_LOSS = enum.auto()
    BAD_PARAMS = enum.auto()
    BAD_VALIDATION = enum.auto()


class Settings(NamedTuple):
    """What may change without compiling again."""

    key: Array
    loss_options: dict[str, Any]
    optimizer_options: dict[str, Any]
    last_step: int
    last_epoch: int
    tolerance: float
    patience: int

    @property
    def own(self) -> tuple:
        """Those that differ between the runs of a sweep."""
        return self.key, self.loss_options, self.optimizer_options

    def with_own(self, own: tuple) -> "Settings":
        """The settings of other runs of the same sweep."""
        return self._replace(key=own[0], loss_options=own[1], optimizer_options=own[2])

    def key_for(self, purpose: str, number: Array | int) -> Array:
        """The key of a step, of an epoch's order, or of the state that an epoch starts with."""
        stream = jax.random.fold_in(self.key, ("state", "order", "step").index(purpose))
        return jax.random.fold_in(stream, number)


@dataclass(frozen=True)
class Recipe:
    """What the programs are compiled for."""

    loss: Any
    optimizer: Any
    """A transformation, or in a sweep a function from its options to one."""
    mesh: Mesh | None = None

    def objective(self, settings: Settings) -> Objective:
        """The objective of one run."""
        options = settings.loss_options
        return as_objective(functools.partial(self.loss, **options) if options else self.loss)

    def transformation(self, settings: Settings) -> optax.GradientTransformation:
        """The optimiser of one run."""
        options = settings.optimizer_options
        return self.optimizer(**options) if options else self.optimizer


class Progress(struct.PyTreeNode):
    """All of a run but its history. A step that is not finite never enters it."""

    train: TrainState
    step: Array
    epoch: Array
    """How many are complete."""
    position: Array
    """How many batches of the next one are done."""
    epoch_loss: Mean
    best_params: PyTree
    """Those of the best epoch or, without validation, of the last one finished."""
    best_loss: Array
    best_epoch: Array
    status: Array


@functools.partial(jax.jit, static_argnames="recipe")
def first_progress(recipe: Recipe, settings: Settings, params: PyTree, batch: PyTree) -> Progress:
    """A run before its first step."""
    key, zero = settings.key_for("state", 0), jnp.zeros((), jnp.int32)
    train = first_state(
        key, recipe.objective(settings), recipe.transformation(settings), params, batch
    )
    loss = take_step.eval_shape(recipe, settings, train, zero, batch)[1]
    best_loss, status = jnp.full((), jnp.inf, float), zero + int(Status.RUNNING)
    progress = Progress(
        train, zero, zero, zero, no_loss(loss), train.params, best_loss, zero, status
    )
    return replicate(progress, recipe.mesh)


@functools.partial(jax.jit, static_argnames="recipe")
def take_step(
    recipe: Recipe, settings: Settings, train: TrainState, step: Array, batch: PyTree
) -> tuple[TrainState, Mean]:
    """Step number `step`, counted from 0."""
    key, optimizer = settings.key_for("step", step), recipe.transformation(settings)
    return next_state(key, recipe.objective(settings), optimizer, train, batch)


def begin_epoch(recipe: Recipe, settings: Settings, progress: Progress, batch: PyTree) -> Progress:
    """Clear the epoch's loss. If streams start over, so does their state."""
    train, objective = progress.train, recipe.objective(settings)
    if window_of(objective) is not None:
        fresh = objective.init(settings.key_for("state", progress.epoch), train.params, batch)
        train = train.replace(objective_state=cast_like(fresh, train.objective_state))
    return progress.replace(train=train, epoch_loss=no_loss(progress.epoch_loss))


def health(before: TrainState, after: Progress) -> Array:
    """`RUNNING`, or what has stopped being finite."""
    finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(after.train.params)]
    # Adam's squares overflow before its update does. Some optimisers start a record at infinity.
    for old, new in zip(
        *map(jax.tree.leaves, (before.optimizer_state, after.train.optimizer_state)), strict=True
    ):
        if new.ndim and jnp.issubdtype(new.dtype, jnp.inexact):
            finite.append(jnp.isfinite(new).all() | ~jnp.isfinite(old).all())
    return _first_status(
        {
            Status.BAD_LOSS: ~jnp.isfinite(after.epoch_loss.total),
            Status.BAD_PARAMS: ~jnp.array(finite, bool).all(),
        }
    )


def finish_epoch(
    settings: Settings, progress: Progress, held_out: Mean | None, complete: Array | bool
) -> tuple[Progress, dict[str, Array]]:
    """Keep the parameters if they are the best, decide whether to stop, and make a row of history.

    The step limit may finish an epoch that is not `complete`.
    """
    loss, epoch = progress.epoch_loss, progress.epoch + 1
    row = {"epoch": epoch, "step": progress.step}
    for prefix, mean in {"": loss, "validation_": held_out}.items():
        if mean is not None:
            row |= {prefix + name: m.value for name, m in ({"loss": mean} | mean.metrics).items()}
    keep = validated = jnp.array(True)
    if held_out is not None:
        validated = jnp.isfinite(held_out.value) & jnp.greater(held_out.count, 0)
        keep = validated & (held_out.value < progress.best_loss)

    best_params, best_loss, best_epoch = select(
        keep,
        (progress.train.params, row.get("validation_loss", loss.value), epoch),
        (progress.best_params, progress.best_loss, progress.best_epoch),
    )
    status = _first_status(
        {
            Status.BAD_VALIDATION: ~validated,
            Status.TOLERANCE: jnp.greater(loss.count, 0) & (loss.value <= settings.tolerance),
            Status.PATIENCE: epoch - best_epoch >= settings.patience,
            Status.LIMIT: (progress.step >= settings.last_step) | (epoch >= settings.last_epoch),
        }
    )
    return progress.replace(
        epoch=jnp.where(complete, epoch, progress.epoch),
        position=jnp.where(complete, 0, progress.position),
        best_params=best_params,
        best_loss=best_loss,
        best_epoch=best_epoch,
        status=status,
    ), row


def _first_status(conditions: dict[Status, Array]) -> Array:
    status = jnp.int32(Status.RUNNING)
    for reason, holds in reversed(conditions.items()):
        status = jnp.where(holds, jnp.int32(reason), status)
    return status
