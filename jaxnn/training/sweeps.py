"""Many runs as one vectorised program."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Loss, Objective, PyTree
from jaxnn.core.devices import is_key, to_numpy
from jaxnn.training import device_loop, preparation
from jaxnn.training.device_loop import Datasets, Plan
from jaxnn.training.preparation import ADAM
from jaxnn.training.progress import Recipe, Settings, Status
from jaxnn.training.progress_bar import progress_bar
from jaxnn.training.results import Run, as_run, join_rows
from jaxnn.training.sources import yields_batches
from jaxnn.training.supervision import next_stride

_CACHED_PARAMETERS = 2**15


def sweep(
    keys: Array,
    loss: Loss | Objective,
    params: PyTree,
    data: PyTree,
    *,
    optimizer: optax.GradientTransformation | Callable[..., optax.GradientTransformation] = ADAM,
    optimizer_options: Mapping[str, ArrayLike] | None = None,
    loss_options: Mapping[str, ArrayLike] | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    validation: PyTree = None,
    patience: int | None = None,
    tolerance: float | None = None,
    shuffle: bool = True,
    progress: bool | None = None,
) -> list[Run]:
    """`fit` for many seeds and hyperparameters at once, on the same data.

    Each run stops by itself. One that diverges has `stopped_by == "diverged"`, and raises nothing.

    Args:
        keys: one for each run.
        params: with a leading axis of runs, as `jax.vmap(model.init)(keys)` gives.
        optimizer: a transformation or, with `optimizer_options`, a function that makes one.
        optimizer_options: that function's keyword arguments, with a value for each run.
        loss_options: likewise, further keyword arguments of a plain loss function.

    >>> def loss(w, x, key):
    ...     return jnp.mean((w - x) ** 2) / 2
    >>> keys, rates = jax.random.split(jax.random.key(0), 2), {"learning_rate": np.array([0.5, 1])}
    >>> options = {"optimizer": optax.sgd, "optimizer_options": rates, "steps": 1}
    >>> [float(run.params) for run in sweep(keys, loss, np.zeros(2), np.full(3, 8.0), **options)]
    [4.0, 8.0]
    """
    if np.ndim(keys) != (1 if is_key(keys) else 2) or not len(keys):
        raise ValueError("keys must hold one key for each run, as jax.random.split gives.")
    if yields_batches(data) or yields_batches(validation):
        raise TypeError("A sweep takes arrays that fit on the device, not an iterable of batches.")
    if loss_options and isinstance(loss, Objective):
        raise TypeError("loss_options are for a plain loss function, not an objective.")
    if not optimizer_options:
        preparation.check_optimizer(optimizer)
    elif not callable(optimizer):
        raise TypeError("With optimizer_options, optimizer must be a function, as optax.adam is.")
    by_run = {
        "params": params,
        "loss_options": {name: jnp.asarray(v) for name, v in (loss_options or {}).items()},
        "optimizer_options": {
            name: jnp.asarray(v) for name, v in (optimizer_options or {}).items()
        },
    }
    for path, leaf in jax.tree.leaves_with_path(by_run):
        if np.shape(leaf)[:1] != (len(keys),):
            raise ValueError(
                f"{jax.tree_util.keystr(path, simple=True, separator='.')} must have a leading "
                f"axis of {len(keys)} runs, got shape {list(np.shape(leaf))}."
            )

    settings = preparation.settings_for(keys, epochs, steps, patience, tolerance, validation)
    settings, plan, datasets = preparation.on_device(
        Recipe(loss, optimizer), settings, data, validation, batch_size, shuffle
    )
    settings = settings._replace(
        loss_options=by_run["loss_options"], optimizer_options=by_run["optimizer_options"]
    )
    plan = dataclasses.replace(plan, is_sweep=True)
    size = _group_size(params, len(keys))
    # The last group is filled with copies of the last run, so that all share one program.
    members = np.minimum(np.arange(-(-len(keys) // size) * size), len(keys) - 1).reshape(-1, size)
    groups = [
        _Group(plan, settings.with_own(own), datasets, own_params)
        for own, own_params in _split((settings.own, params), members)
    ]
    with progress_bar(settings.last_step * len(groups), progress) as bar:
        _train(groups, bar)
    return [run for group in groups for run in group.runs()][: len(keys)]


class _Group:
    """Runs that take their steps together."""

    def __init__(self, plan: Plan, settings: Settings, data: Datasets, params: PyTree) -> None:
        self.plan, self.last_step = plan, settings.last_step
        self.inputs = jax.device_put(settings), data
        self.standing = device_loop.start(plan, settings, data.train, params)
        self.logs: list = []
        self.step, self.stride, self.is_running = 0, 1, True

    def compile(self) -> Callable:
        """The program for `advance`."""
        return device_loop.advance.lower(
            self.plan, *self.inputs, *self.standing, np.int32(0)
        ).compile()

    def advance(self, program: Callable) -> int:
        """Train for one call; return the steps taken."""
        began, until = time.perf_counter(), np.int32(min(self.step + self.stride, self.last_step))
        progress, shuffle, log = program(*self.inputs, *self.standing, until)
        reached, status, log = jax.device_get((progress.step, progress.status, log))
        self.logs.append(jax.tree.map(lambda column: column[: log.filled].copy(), log[1:]))
        self.standing, self.is_running = (progress, shuffle), (status == Status.RUNNING).any()
        taken = int(reached.max()) - self.step
        self.step, self.stride = self.step + taken, next_stride(taken, began)
        return taken

    def runs(self) -> list[Run]:
        """Each run by itself."""
        columns, counts = jax.tree.map(lambda *parts: np.concatenate(parts), *self.logs)
        # Each array put on the device costs more than a tiny step, so the counters stay here.
        progress, runs = self.standing[0], []
        status, best_epoch = jax.device_get((progress.status, progress.best_epoch))
        kept = _split((progress.train, progress.best_params), np.arange(len(status)))
        for run, (train, best) in enumerate(kept):
            own = progress.replace(
                train=train, best_params=best, status=status[run], best_epoch=best_epoch[run]
            )
            history = {name: column[counts[:, run], run] for name, column in columns.items()}
            runs.append(as_run(own, join_rows([history])))
        return runs


def _train(groups: list[_Group], bar: Any) -> None:
    # Compiled here, since other threads would not see the caller's `with jax...` settings.
    program = groups[0].compile()
    with ThreadPoolExecutor(_workers()) as pool:
        while running := [group for group in groups if group.is_running]:
            for steps in pool.map(lambda group: group.advance(program), running):
                bar.update(steps)


def _group_size(params: PyTree, runs: int) -> int:
    """On a CPU, as many runs as stay in a core's cache, while every core has a group."""
    if jax.default_backend() != "cpu":
        return runs
    each = max(1, sum(np.size(leaf) for leaf in jax.tree.leaves(params)) // runs)
    groups = max(_workers(), -(-runs // max(1, _CACHED_PARAMETERS // each)))
    return -(-runs // groups)


def _workers() -> int:
    return os.cpu_count() or 1


def _split(tree: PyTree, indices: np.ndarray) -> list[PyTree]:
    """A pytree for each entry of `indices`, picked on the host, which needs no compilation."""

    def pick(leaf: Any) -> list[Array]:
        parts = jax.device_put(list(to_numpy(leaf)[indices]))
        if is_key(leaf):
            return [jax.random.wrap_key_data(p, impl=jax.random.key_impl(leaf)) for p in parts]
        return parts

    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, own) for own in zip(*map(pick, leaves), strict=True)]
