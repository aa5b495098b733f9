"""Many runs as one vectorised program."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Loss, Objective, PyTree
from jaxnn.core.devices import is_key
from jaxnn.training import device_loop, preparation
from jaxnn.training.device_loop import Datasets, Plan
from jaxnn.training.preparation import ADAM
from jaxnn.training.progress import Recipe, Settings, Status
from jaxnn.training.progress_bar import progress_bar
from jaxnn.training.results import Run, as_run, join_rows
from jaxnn.training.sources import yields_batches
from jaxnn.training.supervision import next_stride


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
    with progress_bar(settings.last_step, progress) as bar:
        return _train(dataclasses.replace(plan, is_sweep=True), settings, datasets, params, bar)


def _train(plan: Plan, settings: Settings, data: Datasets, params: PyTree, bar: Any) -> list[Run]:
    progress, shuffle = device_loop.start(plan, settings, data.train, params)
    logs, step, stride, status = [], 0, 1, np.array(Status.RUNNING)
    while (status == Status.RUNNING).any():
        began, until = time.perf_counter(), min(step + stride, settings.last_step)
        progress, shuffle, log = device_loop.advance(plan, settings, data, progress, shuffle, until)
        reached, status, log = jax.device_get((progress.step, progress.status, log))
        logs.append(jax.tree.map(lambda column, end=log.filled: column[:end].copy(), log[1:]))
        bar.update(taken := int(reached.max()) - step)
        step, stride = step + taken, next_stride(taken, began)

    columns, counts = jax.tree.map(lambda *parts: np.concatenate(parts), *logs)
    leaves, structure = jax.tree.flatten(progress)
    return [
        as_run(
            jax.tree.unflatten(structure, own),
            join_rows([{name: column[counts[:, run], run] for name, column in columns.items()}]),
        )
        for run, own in enumerate(zip(*map(_unstack, leaves), strict=True))
    ]


def _unstack(leaf: Array) -> list[Array]:
    # Slicing on the host needs no compilation.
    return list(leaf) if is_key(leaf) else jax.device_put(list(np.asarray(leaf)))
