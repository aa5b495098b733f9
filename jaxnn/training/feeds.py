"""The two ways to bring batches to a run: from the device's own copy, or one at a time."""

import functools
from collections.abc import Iterator
from typing import Protocol, TypeAlias

import jax
import numpy as np
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.arrays import select
from jaxnn.core.devices import local, replicate, shard_rows
from jaxnn.training import device_loop
from jaxnn.training.device_loop import Datasets, Plan
from jaxnn.training.evaluation import mean_over_source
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
from jaxnn.training.sources import Source

Rows: TypeAlias = dict[str, np.ndarray]
"""Part of a history: a column for each metric, and an entry for each epoch."""


class Feed(Protocol):
    """What moves one run on."""

    def start(self, params: PyTree) -> Progress:
        """The run before its first step."""

    def advance(self, progress: Progress, until: int) -> tuple[Progress, list[Rows]]:
        """Train toward step `until`. A step that diverges is left out, and sets the status."""

    def next_batch(self, progress: Progress) -> PyTree:
        """That of a run's next step."""


class ResidentFeed:
    """Data that fits on the device."""

    def __init__(self, plan: Plan, settings: Settings, data: Datasets) -> None:
        self.plan, self.settings, self.data = plan, settings, data

    def start(self, params: PyTree) -> Progress:
        progress, self.shuffle = device_loop.start(
            self.plan, self.settings, self.data.train, params
        )
        return progress

    def advance(self, progress: Progress, until: int) -> tuple[Progress, list[Rows]]:
        # Checking every step would cost a pass over the parameters. Instead the loop drops the
        # stretch that diverged, which is replayed in ever shorter ones to find the step.
        parts, running, goal = [], progress.status, until
        while True:
            progress, self.shuffle, log = device_loop.advance(
                self.plan, self.settings, self.data, progress, self.shuffle, goal
            )
            step, status, log = jax.device_get((progress.step, progress.status, log))
            parts.append(
                {name: column[: log.filled].copy() for name, column in log.columns.items()}
            )
            if status in (Status.BAD_LOSS, Status.BAD_PARAMS) and goal > step + 1:
                progress, until = progress.replace(status=running), goal
            elif status != Status.RUNNING or goal == until:
                return progress, parts
            goal = (int(step) + until + 1) // 2

    def next_batch(self, progress: Progress) -> PyTree:
        batching, index = self.plan.batching, int(progress.position)
        order = jax.device_get(self.shuffle.order) if self.shuffle.epoch >= 0 else None
        rows = np.arange(index * batching.size, min((index + 1) * batching.size, batching.length))
        rows = rows if order is None else order[rows]
        return jax.tree.map(lambda a: np.take(np.asarray(a), rows, batching.axis), self.data.train)


class StreamedFeed:
    """Data that stays on the host, or on disk. The next batch is read while a step runs."""

    place: tuple[int, int]
    """The epoch and position of `batch`, which `batches` follow."""
    batch: PyTree
    batches: Iterator[PyTree]

    def __init__(
        self, recipe: Recipe, settings: Settings, source: Source, validation: Source | None
    ) -> None:
        self.recipe, self.settings = recipe, settings
        self.source, self.validation = source, validation
        self._open(0, 0)

    def start(self, params: PyTree) -> Progress:
        # Arrays begin in their given order, as they do on the device.
        first = self.batch if self.source.batching is None else next(self.source.batches(None))
        return first_progress(self.recipe, self.settings, params, first)

    def advance(self, progress: Progress, until: int) -> tuple[Progress, list[Rows]]:
        step, epoch, position = map(
            int, jax.device_get((progress.step, progress.epoch, progress.position))
        )
        parts, status = [], Status.RUNNING
        while status == Status.RUNNING and step < until:
            if self.place != (epoch, position):
                self._open(epoch, position)
            best, progress = progress.best_params, progress.replace(best_params=None)
            progress = _train_on(self.recipe, self.settings, progress, self.batch)
            progress, following = progress.replace(best_params=best), next(self.batches, None)
            if (status := Status(int(progress.status))) != Status.RUNNING:
                break
            step, position, complete = step + 1, position + 1, following is None
            self.batch, self.place = following, (epoch, position)
            if complete or step == self.settings.last_step:
                params = progress.train.params
                held_out = self.validation and mean_over_source(self.validation, params)
                progress, row = _finish(self.settings, progress, held_out, complete)
                parts.append(
                    {name: np.reshape(value, 1) for name, value in jax.device_get(row).items()}
                )
                status = Status(int(progress.status))
                epoch, position = epoch + 1, 0
        return progress, parts

    def next_batch(self, progress: Progress) -> PyTree:
        return jax.device_get(self.batch)

    def _open(self, epoch: int, position: int) -> None:
        if self.source.is_single_pass and position:  # resuming, with the first batch already read
            for _ in range(position):
                self.batch = next(self.batches, None)
        else:
            key = local(self.settings.key_for("order", epoch))
            self.batches = self.source.batches(key, position)
            self.batch = next(self.batches, None)
        self.place = epoch, position
        if self.batch is None:
            raise ValueError(
                f"data is empty: it has no batch {position + 1} in epoch {epoch + 1}. An iterable "
                "must start over for each epoch."
            )


_finish = jax.jit(finish_epoch)


@functools.partial(jax.jit, static_argnames="recipe")
def _train_on(recipe: Recipe, settings: Settings, old: Progress, batch: PyTree) -> Progress:
    batch = shard_rows(batch, recipe.mesh)
    begin = functools.partial(begin_epoch, recipe, settings, batch=batch)
    new = lax.cond(old.position == 0, begin, lambda same: same, old)
    train, mean = take_step(recipe, settings, new.train, new.step, batch)
    loss = new.epoch_loss.merge(mean)
    new = new.replace(train=train, step=new.step + 1, position=new.position + 1, epoch_loss=loss)
    status: Array = health(old.train, new)
    new = select(status == int(Status.RUNNING), new, old.replace(status=status))
    return replicate(new, recipe.mesh)
