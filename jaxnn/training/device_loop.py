"""Training on data that is on the device: steps, epochs, validation and stopping in one program."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import Mean, PyTree
from jaxnn.core.arrays import select
from jaxnn.core.devices import replicate
from jaxnn.training.batching import Batching
from jaxnn.training.evaluation import mean_over_batches
from jaxnn.training.progress import (
    Progress,
    Recipe,
    Settings,
    Status,
    begin_epoch,
    finish_epoch,
    first_progress,
    health,
    take_step,
)
from jaxnn.training.step import TrainState

_EPOCHS_PER_CALL = 1024


@dataclass(frozen=True)
class Plan:
    """What the program is compiled for."""

    recipe: Recipe
    batching: Batching
    validation_batching: Batching | None
    is_sweep: bool = False
    """Whether there is a leading axis of runs, which all take their steps together."""

    def for_each_run(self, function: Callable) -> Callable:
        """A function of one run's settings and other arrays, for all of the runs."""
        if not self.is_sweep:
            return function

        def for_all(settings: Settings, *rest: PyTree) -> PyTree:
            def for_one(own: tuple, rest: tuple) -> PyTree:
                return function(settings.with_own(own), *rest)

            if len(settings.key) > 1:
                return jax.vmap(for_one)(settings.own, rest)
            # A batch of one matrix product is slower than the product.
            alone = for_one(*jax.tree.map(lambda a: a[0], (settings.own, rest)))
            return jax.tree.map(lambda a: a[None], alone)

        return for_all


class Datasets(NamedTuple):
    """The data, which all runs share."""

    train: PyTree
    validation: PyTree


class Shuffle(NamedTuple):
    """An epoch's order of the rows, kept between calls because it takes a sort."""

    order: Array | None
    epoch: Array


class Log(NamedTuple):
    """The epochs that one call finished: the first `filled` entries of each column."""

    filled: Array
    columns: dict[str, Array]
    counts: Array
    """False where a run had already stopped, or diverged in that epoch."""


@functools.partial(jax.jit, static_argnames="plan")
def start(plan: Plan, settings: Settings, data: PyTree, params: PyTree) -> tuple[Progress, Shuffle]:
    """Runs before their first step."""
    batching = plan.batching
    batch = batching.take(data, None, 0, batching.size)

    def begin(settings: Settings, params: PyTree) -> tuple[Progress, Array | None]:
        order = jnp.zeros(batching.length, int) if batching.shuffle else None
        return first_progress(plan.recipe, settings, params, batch), order

    progress, order = plan.for_each_run(begin)(settings, params)
    return replicate((progress, Shuffle(order, jnp.int32(-1))), plan.recipe.mesh)


@functools.partial(jax.jit, static_argnames="plan")
def advance(
    plan: Plan, settings: Settings, data: Datasets, progress: Progress, shuffle: Shuffle, until: int
) -> tuple[Progress, Shuffle, Log]:
    """Train until step `until`, until every run has stopped, or until the log is full."""
    batches = plan.batching.count

    def goes_on(carry: tuple[Progress, Shuffle, Log]) -> Array:
        progress, _, log = carry
        running = (progress.status == int(Status.RUNNING)) & (progress.step < until)
        return running.any() & (log.filled < _EPOCHS_PER_CALL)

    def finish(complete: Array, settings: Settings, progress: Progress) -> tuple[Progress, dict]:
        held_out = None
        if plan.validation_batching is not None:
            objective, params = plan.recipe.objective(settings), progress.train.params
            held_out = mean_over_batches(
                objective, plan.validation_batching, params, data.validation
            )
        return finish_epoch(settings, progress, held_out, complete)

    finish_all = jax.jit(
        lambda done, runs: plan.for_each_run(functools.partial(finish, done))(settings, runs)
    )
    blank_row = jax.tree.map(jnp.zeros_like, finish_all.eval_shape(jnp.array(True), progress)[1])

    def train_within_epoch(carry: tuple[Progress, Shuffle, Log]) -> tuple[Progress, Shuffle, Log]:
        old, shuffle, log = carry
        step = old.step.max()  # of the runs that go on
        epoch = step // batches
        stop = step + jnp.minimum(batches - step % batches, until - step)
        draw = plan.for_each_run(lambda own: plan.batching.draw_order(own.key_for("order", epoch)))
        order = lax.cond(shuffle.epoch == epoch, lambda: shuffle.order, lambda: draw(settings))
        train = functools.partial(_take_steps, plan, data.train, step, stop)
        new, status = plan.for_each_run(train)(settings, old, order)

        status = jnp.where(old.status == int(Status.RUNNING), status, old.status)
        accepted, complete = status == int(Status.RUNNING), stop % batches == 0
        ends = (complete | (stop == settings.last_step)) & accepted.any()
        new, row = lax.cond(ends, finish_all, lambda _, same: (same, blank_row), complete, new)
        columns, counts = jax.tree.map(
            lambda column, entry: column.at[log.filled].set(entry), log[1:], (row, accepted)
        )
        progress = select(accepted, new, old.replace(status=status))
        return progress, Shuffle(order, epoch), Log(log.filled + ends, columns, counts)

    columns, counts = jax.tree.map(
        lambda entry: jnp.zeros((_EPOCHS_PER_CALL, *entry.shape), entry.dtype),
        (blank_row, progress.status > 0),
    )
    begun = progress, shuffle, Log(jnp.zeros((), jnp.int32), columns, counts)
    return replicate(lax.while_loop(goes_on, train_within_epoch, begun), plan.recipe.mesh)


def _take_steps(
    plan: Plan,
    data: PyTree,
    step: Array,
    stop: Array,
    settings: Settings,
    progress: Progress,
    order: Array | None,
) -> tuple[Progress, Array]:
    """One run, from `step` to `stop` within an epoch; and whether it stayed finite."""
    batching, before = plan.batching, progress.train
    epoch_start = step - step % batching.count

    def begin(progress: Progress) -> Progress:
        first = batching.take(data, None, 0, batching.size)
        return begin_epoch(plan.recipe, settings, progress, first)

    def goes_on(end: int, carry: tuple[TrainState, Array, Mean]) -> Array:
        _, step, loss = carry
        within = (step < stop) & (step - epoch_start < end)
        return within if plan.is_sweep else within & jnp.isfinite(loss.total)

    def train_on_batch(size: int, carry: tuple[TrainState, Array, Mean]) -> tuple:
        train, step, loss = carry
        batch = batching.take(data, order, step - epoch_start, size)
        train, mean = take_step(plan.recipe, settings, train, step, batch)
        return train, step + 1, loss.merge(mean)

    progress = lax.cond(step == epoch_start, begin, lambda same: same, progress)
    carry = progress.train, step, progress.epoch_loss
    for size, end in batching.runs:
        carry = lax.while_loop(
            functools.partial(goes_on, end), functools.partial(train_on_batch, size), carry
        )
    train, step, loss = carry
    progress = progress.replace(
        train=train, step=step, position=step - epoch_start, epoch_loss=loss
    )
    return progress, health(before, progress)
