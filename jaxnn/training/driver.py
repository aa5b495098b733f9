"""`fit`: the one place that knows about batches, epochs, stopping and progress."""

import os
from collections.abc import Callable

import optax
from jax import Array
from jax.sharding import Mesh

from jaxnn.core import Loss, Objective, PyTree
from jaxnn.core.checks import check_values
from jaxnn.core.devices import flat_mesh, replicate
from jaxnn.training import preparation
from jaxnn.training.checkpoints import Checkpoints
from jaxnn.training.feeds import Feed, ResidentFeed, Rows, StreamedFeed
from jaxnn.training.identity import describe_run
from jaxnn.training.preparation import ADAM
from jaxnn.training.progress import Recipe
from jaxnn.training.progress_bar import progress_bar
from jaxnn.training.results import Run
from jaxnn.training.sources import must_stream
from jaxnn.training.supervision import Watchers, supervise


def fit(
    key: Array,
    loss: Loss | Objective,
    params: PyTree,
    data: PyTree,
    *,
    optimizer: optax.GradientTransformation = ADAM,
    batch_size: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    validation: PyTree = None,
    patience: int | None = None,
    tolerance: float | None = None,
    shuffle: bool = True,
    progress: bool | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    checkpoints: str | os.PathLike | None = None,
    checkpoint_seconds: float = 60.0,
    mesh: Mesh | None = None,
) -> Run:
    """Minimise a loss over a data set.

    Args:
        key: decides the order of the rows and the key of each step.
        loss: a pure function `(params, batch, key) -> scalar or Mean`, or an `Objective`.
        params: any pytree of floats.
        data: any pytree of arrays with one row an example. A batch has the same structure.
            Memory-mapped arrays are read a batch at a time. So is an iterable of batches, or a
            function from an epoch's key to one.
        optimizer: any of Optax's; by default Adam at a rate of 0.001.
        batch_size: rows a step, by default all. The last batch of an epoch may be short.
        epochs: stop after this many passes over the data.
        steps: stop after this many batches. Give this, `epochs`, or both.
        validation: held-out data, scored after each epoch with `None` for a key.
        patience: stop after this many epochs without a lower validation loss.
        tolerance: stop after an epoch whose mean training loss is at most this.
        shuffle: draw a new order for each epoch.
        progress: whether to show a bar; by default in terminals and notebooks.
        callback: called with each epoch's row of the history, as it comes.
        checkpoints: a folder to save the run in. The same call resumes from it.
        checkpoint_seconds: the time between saves. There is also one at the end.
        mesh: devices to share each batch between.

    Raises:
        DivergenceError: if a loss, a gradient or a parameter stops being finite. Like any other
            exception in training, Ctrl-C included, it carries the run so far as `run`.

    >>> import jax, numpy as np
    >>> def loss(w, batch, key):
    ...     x, y = batch
    ...     return ((w * x - y) ** 2).mean()
    >>> x, sgd = np.linspace(-1, 1, 50), optax.sgd(0.5)
    >>> run = fit(jax.random.key(0), loss, 0.0, (x, 3 * x), optimizer=sgd, batch_size=10, epochs=9)
    >>> round(float(run.params), 3)
    3.0
    """
    check_values(
        "checkpoint_seconds", checkpoint_seconds, lambda s: s >= 0, "it must be at least 0"
    )
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of a dict of metrics, got {callback!r}.")
    preparation.check_optimizer(optimizer)
    recipe = Recipe(loss, optimizer, flat_mesh(mesh))
    key, params = replicate((key, params), recipe.mesh)
    settings = preparation.settings_for(key, epochs, steps, patience, tolerance, validation)
    arguments = recipe, settings, data, validation, batch_size, shuffle
    feed: Feed
    if must_stream(data) or must_stream(validation):
        settings, source, held_out = preparation.as_sources(*arguments)
        feed = StreamedFeed(recipe, settings, source, held_out)
    else:
        settings, plan, datasets = preparation.on_device(*arguments)
        feed = ResidentFeed(plan, settings, datasets)

    standing, store = feed.start(params), None
    history: list[Rows] = []
    if checkpoints is not None:
        sets = {"data": data, "validation": validation}
        size = batch_size and int(batch_size)
        facts = describe_run(settings, standing, sets, batch_size=size, shuffle=bool(shuffle))
        store = Checkpoints(checkpoints, recipe, settings, facts, feed.next_batch(standing))
        standing, history = store.resume(standing)
    total = None if settings.last_step == preparation.MOST_STEPS else settings.last_step
    with progress_bar(total, progress) as bar:
        watchers = Watchers(bar, callback, store, checkpoint_seconds)
        return supervise(recipe, settings, feed, standing, history, watchers)
