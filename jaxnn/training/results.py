"""What training returns, and what it says when it diverges."""

from dataclasses import dataclass
from typing import Literal, cast

import jax
import numpy as np

from jaxnn.core import PyTree
from jaxnn.core.checks import check_finite_params
from jaxnn.core.devices import local
from jaxnn.training.feeds import Feed, Rows
from jaxnn.training.objectives import measure
from jaxnn.training.progress import Progress, Recipe, Settings, Status
from jaxnn.training.step import TrainState

StopReason = Literal["limit", "tolerance", "patience", "diverged", "interrupted"]


@dataclass(frozen=True)
class Run:
    """The result of `fit`."""

    params: PyTree
    """Those of the epoch with the lowest validation loss; without validation, the last."""
    history: Rows
    """`epoch`, `step`, `loss`, the loss's metrics and, with validation, `validation_loss` etc."""
    best_epoch: int
    """The epoch, counted from 1, that `params` is from."""
    stopped_by: StopReason
    state: TrainState
    """The state after the last good step, from which `train_step` can go on."""


class DivergenceError(FloatingPointError):
    """Training met a value that is not finite. `run` holds all that came before it."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run


def join_rows(parts: list[Rows]) -> Rows:
    """The parts end to end."""
    names = dict.fromkeys(["epoch", "step", "loss", *(name for part in parts for name in part)])
    return {n: np.concatenate([part[n] for part in parts] or [np.zeros(0)]) for n in names}


def as_run(progress: Progress, history: Rows) -> Run:
    """A run as it stands."""
    name = Status(int(progress.status)).name.lower().replace("running", "interrupted")
    reason = cast(StopReason, "diverged" if name.startswith("bad") else name)
    return Run(progress.best_params, history, int(progress.best_epoch), reason, progress.train)


def explain_divergence(recipe: Recipe, settings: Settings, feed: Feed, end: Progress) -> str:
    """Name the step and the likely cause."""
    status, step = Status(int(end.status)), int(end.step) + 1
    if status == Status.BAD_VALIDATION:
        return (
            f"After step {step - 1} the validation loss is not finite, or has no real target. Look "
            "in the validation data for NaN, a label out of range or a mask that is all false."
        )
    batch, (train, key) = feed.next_batch(end), local((end.train, settings.key))
    check_finite_params(train.params)  # as they were given
    # Uncompiled, the model's own checks see the values, and raise for a bad label or token.
    measure(recipe.objective(settings), train.params, train.objective_state, batch, key)
    gaps = [
        f"data{jax.tree_util.keystr(path)}"
        for path, leaf in jax.tree.leaves_with_path(batch)
        if not np.isfinite(leaf).all()
    ]
    what = "The loss" if status == Status.BAD_LOSS else "The gradient or its update"
    too_fast = "Lower the learning rate, or clip with optax.clip_by_global_norm."
    if gaps:
        return (
            f"{what} is not finite at step {step}, whose batch has NaN or infinity in {gaps[0]}. "
            "Mask those entries or remove them. If they are masked, a gradient exploded. "
            + too_fast
        )
    return f"{what} is not finite at step {step}, whose batch is: a gradient exploded. {too_fast}"
