"""`fit`: the one place that knows about batches, epochs, stopping and progress."""

import math
import time
from dataclasses import dataclass
from typing import Literal, cast

import jax
import numpy as np
import optax
from jax import Array

from jaxnn.core import Loss, Objective, PyTree
from jaxnn.core.checks import check_count, check_values
from jaxnn.training import loop
from jaxnn.training.batching import prepare
from jaxnn.training.loop import Inputs, Plan, Progress, Status
from jaxnn.training.objectives import as_objective, measure
from jaxnn.training.progress_bar import progress_bar
from jaxnn.training.step import TrainState

StopReason = Literal["limit", "tolerance", "patience", "diverged"]

_ADAM = optax.adam(1e-3)
_MOST_STEPS = 2**31 - 1
# Long enough to hide the cost of a call; short enough for a live bar and a prompt Ctrl-C.
_SECONDS_PER_CALL = 0.5


@dataclass(frozen=True)
class Run:
    """The result of `fit`."""

    params: PyTree
    """Those of the epoch with the lowest validation loss; without validation, the last."""
    history: dict[str, np.ndarray]
    """`epoch`, `step`, `loss` and, with validation, `validation_loss`: an entry an epoch."""
    best_epoch: int
    """The epoch, counted from 1, that `params` is from."""
    stopped_by: StopReason
    state: TrainState
    """The state after the last step, from which `train_step` can go on."""


class DivergenceError(FloatingPointError):
    """Training met a value that is not finite. `run.params` holds the last good parameters."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run


def fit(
    key: Array,
    loss: Loss | Objective,
    params: PyTree,
    data: PyTree,
    *,
    optimizer: optax.GradientTransformation = _ADAM,
    batch_size: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    validation: PyTree = None,
    patience: int | None = None,
    tolerance: float | None = None,
    shuffle: bool = True,
    progress: bool | None = None,
) -> Run:
    """Minimise a loss over a data set.

    Args:
        key: decides the order of the rows and the key of each step.
        loss: a pure function `(params, batch, key) -> scalar or Mean`, or an `Objective`.
        params: any pytree of floats.
        data: any pytree of arrays with one row an example. A batch has the same structure.
        optimizer: any of Optax's; by default Adam at a rate of 0.001.
        batch_size: rows a step, by default all. The last batch of an epoch may be short.
        epochs: stop after this many passes over the data.
        steps: stop after this many batches. Give this, `epochs`, or both.
        validation: held-out data, scored after each epoch with `None` for a key.
        patience: stop after this many epochs without a lower validation loss.
        tolerance: stop after an epoch whose mean training loss is at most this.
        shuffle: draw a new order for each epoch.
        progress: whether to show a bar; by default in terminals and notebooks.

    Raises:
        DivergenceError: if a loss or a parameter stops being finite.

    >>> def loss(w, batch, key):
    ...     x, y = batch
    ...     return ((w * x - y) ** 2).mean()
    >>> x, sgd = np.linspace(-1, 1, 50), optax.sgd(0.5)
    >>> run = fit(jax.random.key(0), loss, 0.0, (x, 3 * x), optimizer=sgd, batch_size=10, epochs=9)
    >>> round(float(run.params), 3)
    3.0
    """
    _check_stopping(epochs, steps, patience, tolerance, validates=validation is not None)
    objective = as_objective(loss)
    data, batching = prepare("data", objective, data, batch_size, shuffle)
    held_out = None
    if validation is not None:
        validation, held_out = prepare("validation", objective, validation, batch_size, False)

    last_step = int(min(steps or math.inf, (epochs or math.inf) * batching.count))
    if last_step > _MOST_STEPS:
        raise ValueError(f"A run may have at most {_MOST_STEPS:,} steps, got {last_step:,}.")
    plan = Plan(objective, optimizer, batching, held_out)
    target = -math.inf if tolerance is None else float(tolerance)
    inputs = Inputs(key, data, validation, last_step, target, int(patience or _MOST_STEPS))

    end, history = _train(plan, inputs, params, progress)
    status = Status(int(end.status))
    diverged = status.name.startswith("BAD")
    reason = cast(StopReason, "diverged" if diverged else status.name.lower())
    run = Run(end.best_params, history, int(end.best_epoch), reason, end.train)
    if diverged:
        cause = _explain(status, plan, inputs, end)
        kept = f"after epoch {run.best_epoch}" if run.best_epoch else "as they were given"
        raise DivergenceError(f"{cause} This error's run.params holds the parameters {kept}.", run)
    return run


def _train(
    plan: Plan, inputs: Inputs, params: PyTree, show: bool | None
) -> tuple[Progress, dict[str, np.ndarray]]:
    """Call the compiled loop until it stops, with as many steps as fill a call."""
    progress = loop.start(plan, inputs, params)
    logs, step, stride, status = [], 0, 1, Status.RUNNING
    with progress_bar(inputs.last_step, show) as bar:
        while status == Status.RUNNING:
            began = time.perf_counter()
            progress, log = loop.advance(
                plan, inputs, progress, min(step + stride, inputs.last_step)
            )
            reached, status, log = jax.device_get((progress.step, progress.status, log))
            taken, step = int(reached) - step, int(reached)
            stride = max(1, int(taken * _SECONDS_PER_CALL / (time.perf_counter() - began)))
            logs.append({name: column[: log.filled].copy() for name, column in log.columns.items()})
            if log.filled:
                latest = {name: column[-1] for name, column in logs[-1].items() if name != "step"}
                bar.set_postfix(latest | {"epoch": str(latest["epoch"])}, refresh=False)
            bar.update(taken)
    return progress, {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}


def _check_stopping(
    epochs: int | None,
    steps: int | None,
    patience: int | None,
    tolerance: float | None,
    validates: bool,
) -> None:
    if epochs is None and steps is None:
        raise ValueError("fit needs a limit: give epochs, steps or both.")
    for name, count in {"epochs": epochs, "steps": steps, "patience": patience}.items():
        if count is not None:
            check_count(name, count)
    if patience is not None and not validates:
        raise ValueError("patience watches the validation loss: give validation data too.")
    if tolerance is not None:
        check_values("tolerance", tolerance, np.isfinite, "it must be finite")


def _explain(status: Status, plan: Plan, inputs: Inputs, end: Progress) -> str:
    """Name the likely cause of a run's end."""
    step = int(end.step)
    if status == Status.BAD_VALIDATION:
        return (
            f"After step {step} the validation loss is not finite, or has no real target. Look in "
            "the validation data for NaN, a label out of range or a mask that is all false."
        )
    too_fast = "Lower the learning rate, or clip with optax.clip_by_global_norm."
    if status == Status.BAD_PARAMS:
        return f"A parameter is not finite after step {step}: a gradient blew up. {too_fast}"

    batching = plan.batching
    index = (step - 1) % batching.count
    size = min(batching.size, batching.length - index * batching.size)
    batch = batching.take(inputs.data, end.order, index, size)
    # Uncompiled, the model's own checks see the values, and raise for a bad label or token.
    measure(plan.objective, end.best_params, end.train.objective_state, batch, inputs.key)
    for path, leaf in jax.tree.leaves_with_path(batch):
        if not np.isfinite(leaf).all():
            return (
                f"The loss is not finite at step {step}, whose batch has NaN or infinity in "
                f"data{jax.tree_util.keystr(path)}. Mask those entries or remove them."
            )
    return f"The loss is not finite at step {step}, although its batch is. {too_fast}"
