"""The part of `fit` that runs in Python: pacing, the bar, the callback and the checkpoints."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.experimental import multihost_utils

from jaxnn.training.checkpoints import Checkpoints
from jaxnn.training.feeds import Feed, Rows
from jaxnn.training.progress import Progress, Recipe, Settings, Status
from jaxnn.training.results import DivergenceError, Run, as_run, explain_divergence, join_rows

# Long enough to hide the cost of a call; short enough for a live bar and a prompt Ctrl-C.
SECONDS_PER_CALL = 0.5


class Watchers(NamedTuple):
    """Who is told how a run goes."""

    bar: Any
    callback: Callable[[dict[str, float]], object] | None
    checkpoints: Checkpoints | None
    seconds_between_saves: float


def next_stride(steps: int, began: float) -> int:
    """How many steps fill a call, given how many were taken since `began`."""
    return max(1, min(int(steps * SECONDS_PER_CALL / (time.perf_counter() - began)), 2**30))


def supervise(
    recipe: Recipe,
    settings: Settings,
    feed: Feed,
    progress: Progress,
    history: list[Rows],
    watchers: Watchers,
) -> Run:
    """Train to the end. Whatever stops it sooner is raised with the run so far as its `run`."""
    bar, callback, checkpoints, seconds = watchers
    is_shared = recipe.mesh is not None and recipe.mesh.is_multi_process
    step, stride, saved_at = int(progress.step), 1, time.perf_counter()
    standing = progress, len(history)  # one assignment, so that Ctrl-C cannot part the two
    try:
        bar.update(step)
        while int(progress.status) == Status.RUNNING:
            began = time.perf_counter()
            progress, parts = feed.advance(progress, min(step + stride, settings.last_step))
            history += (parts := [part for part in parts if len(part["epoch"])])
            standing, taken = (progress, len(history)), int(progress.step) - step
            step, stride = step + taken, next_stride(taken, began)
            is_due = time.perf_counter() - saved_at >= seconds
            if is_shared:  # all processes must make the same calls
                stride, is_due = multihost_utils.broadcast_one_to_all(
                    np.array([stride, is_due], np.int32)
                ).tolist()
            if checkpoints and is_due and int(progress.status) == Status.RUNNING:
                checkpoints.save(progress, history)
                saved_at = time.perf_counter()
            _report(bar, callback, parts, taken)

        run = as_run(progress, join_rows(history))
        if run.stopped_by == "diverged":
            raise DivergenceError(explain_divergence(recipe, settings, feed, progress), run)
        if checkpoints:
            checkpoints.save(progress, history)
        return run
    except (Exception, KeyboardInterrupt) as error:
        progress, history = standing[0], history[: standing[1]]
        error.run = as_run(progress, join_rows(history))  # type: ignore[union-attr]
        error.add_note(
            f"The run up to step {int(progress.step)} is this exception's `run`; in a notebook, "
            "sys.last_value.run. Its `params` are the best epoch's, its `state` the last step's."
        )
        # Other processes would not join in a save. Nor may its failure hide this error.
        if checkpoints and not is_shared and int(progress.status) == Status.RUNNING:
            try:
                checkpoints.save(progress, history)
            except Exception as failure:
                error.add_note(f"It could not be saved: {failure!r}")
        raise


def _report(bar: Any, callback: Callable | None, parts: list[Rows], steps: int) -> None:
    if parts:
        rows = join_rows(parts)
        shown = {name: rows[name][-1] for name in ("loss", "validation_loss") if name in rows}
        bar.set_postfix({"epoch": str(rows["epoch"][-1])} | shown, refresh=False)
        if callback is not None:
            for index in range(len(rows["epoch"])):
                callback({name: column[index].item() for name, column in rows.items()})
    bar.update(steps)
