"""Checking the arguments that `fit` and `sweep` share."""

import math

import numpy as np
import optax
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.checks import check_count, check_values
from jaxnn.training.batching import Batching, plan_batches, to_devices
from jaxnn.training.device_loop import Datasets, Plan
from jaxnn.training.objectives import as_objective
from jaxnn.training.progress import Recipe, Settings
from jaxnn.training.sources import Source

ADAM = optax.adam(1e-3)
MOST_STEPS = 2**31 - 1


def check_optimizer(optimizer: object) -> None:
    """Require an Optax transformation."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be like optax.adam(1e-3), got {optimizer!r}.")


def settings_for(
    key: Array,
    epochs: int | None,
    steps: int | None,
    patience: int | None,
    tolerance: float | None,
    validation: PyTree,
) -> Settings:
    """When a run stops."""
    if epochs is None and steps is None:
        raise ValueError("Training needs a limit: give epochs, steps or both.")
    for name, count in {"epochs": epochs, "steps": steps, "patience": patience}.items():
        if count is not None:
            check_count(name, count)
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss: give validation data too.")
    if tolerance is not None:
        check_values("tolerance", tolerance, np.isfinite, "it must be finite")
    _check_length(min(steps or math.inf, epochs or math.inf))
    last_step, last_epoch, wait = (
        int(min(n or math.inf, MOST_STEPS)) for n in (steps, epochs, patience)
    )
    target = -math.inf if tolerance is None else float(tolerance)
    return Settings(key, {}, {}, last_step, last_epoch, target, wait)


def on_device(
    recipe: Recipe,
    settings: Settings,
    data: PyTree,
    validation: PyTree,
    batch_size: int | None,
    shuffle: bool,
) -> tuple[Settings, Plan, Datasets]:
    """Check the data, decide its batches and copy it to the devices."""
    objective, mesh, held_out = as_objective(recipe.loss), recipe.mesh, None
    batching = plan_batches("data", objective, data, batch_size, shuffle, mesh)
    if validation is not None:
        held_out = plan_batches("validation", objective, validation, batch_size, False, mesh)
        validation = to_devices(objective, validation, mesh)
    datasets = Datasets(to_devices(objective, data, mesh), validation)
    return _with_last_step(settings, batching), Plan(recipe, batching, held_out), datasets


def as_sources(
    recipe: Recipe,
    settings: Settings,
    data: PyTree,
    validation: PyTree,
    batch_size: int | None,
    shuffle: bool,
) -> tuple[Settings, Source, Source | None]:
    """The same for data that streams."""
    objective, held_out = as_objective(recipe.loss), None
    source = Source("data", objective, data, batch_size, shuffle, recipe.mesh)
    if validation is not None:
        held_out = Source("validation", objective, validation, batch_size, False, recipe.mesh)
    if batch_size is not None and not any(s and s.batching for s in (source, held_out)):
        raise ValueError("An iterable brings its own batches: leave batch_size out.")
    if source.is_single_pass and settings.last_epoch == MOST_STEPS:
        settings = settings._replace(last_epoch=1)
    for each in (source, held_out):
        if each and each.is_single_pass and settings.last_epoch > 1:
            raise ValueError(
                f"{each.name} is an iterator, which one epoch uses up. Pass an iterable that "
                "starts over, or a function from a key to an iterator."
            )
    return _with_last_step(settings, source.batching), source, held_out


def _with_last_step(settings: Settings, batching: Batching | None) -> Settings:
    if batching is None:
        return settings
    steps = settings.last_epoch * batching.count
    if settings.last_step == MOST_STEPS:
        _check_length(steps)
    return settings._replace(last_step=min(settings.last_step, steps))


def _check_length(steps: float) -> None:
    if steps > MOST_STEPS:
        raise ValueError(f"A run may have at most {MOST_STEPS:,} steps, got {steps:,}.")
