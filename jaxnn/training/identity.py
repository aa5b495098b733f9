"""What makes a run the same run, so that it never resumes another's checkpoint.

Functions cannot be compared, and their source may change harmlessly. So the loss and the optimiser
are known by what they do: a few steps on one batch, from the start and from the checkpoint.
"""

import functools
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.devices import replicate, shard_rows, to_numpy
from jaxnn.training.progress import Progress, Recipe, Settings, take_step
from jaxnn.training.sources import yields_batches
from jaxnn.training.step import TrainState

STEPS_FROM_START = 8
"""Enough for a learning rate that warms up from zero to show."""

_DIGESTED_BYTES = 2**28
# With another JAX or other devices, rounding differs, and a sampler may then draw differently.
_SAME_SETUP, _OTHER_SETUP = 1e-4, 5e-2
# Raise this when a release orders a model's sums differently.
_ARITHMETIC = 1


def describe_run(
    settings: Settings, first: Progress, data: dict[str, PyTree], **options: Any
) -> dict:
    """The facts that must match exactly, by the name that an error gives them."""
    return {
        "model or optimizer (its arrays' shapes)": [
            [list(leaf.shape), str(leaf.dtype)] for leaf in jax.tree.leaves(first.train)
        ],
        "loss (its metrics)": sorted(first.epoch_loss.metrics),
        "key": to_numpy(settings.key).tolist(),
        "patience": settings.patience,
        "tolerance": str(settings.tolerance),
        **{name: _digest(arrays) for name, arrays in data.items()},
        **options,
    }


def describe_setup(recipe: Recipe) -> list:
    """What changes the rounding."""
    devices = jax.devices()[0].device_kind, recipe.mesh and recipe.mesh.size
    return [jax.__version__, *devices, _ARITHMETIC]


def probe(
    recipe: Recipe, settings: Settings, progress: Progress, batch: PyTree, steps: int
) -> dict:
    """A few numbers each for the parameters, and for the loss and the update of some steps."""
    batch = replicate(batch, recipe.mesh)
    found = _probe(recipe, settings, progress.train, progress.step, batch, steps)
    return {name: values.tolist() for name, values in jax.device_get(found).items()}


def first_difference(saved: dict, found: dict, same_setup: bool) -> str | None:
    """The name of what differs between two probes by more than rounding."""
    tolerance = _SAME_SETUP if same_setup else _OTHER_SETUP
    for name in ("params", "loss", "optimizer"):
        a, b = np.array(saved[name]), np.array(found[name])
        # An update is the difference of two parameters, and has their rounding.
        floor = {"params": 0, "loss": 1e-7, "optimizer": 2e-8 * saved["params"][0]}[name]
        if not np.allclose(a, b, 0, tolerance * np.nan_to_num(abs(a[0])) + floor, equal_nan=True):
            return name if name != "optimizer" else "optimizer or loss"
    return None


@functools.partial(jax.jit, static_argnames="recipe")
def _probe(
    recipe: Recipe, settings: Settings, train: TrainState, step: Array, batch: PyTree, steps: int
) -> dict[str, Array]:
    def go_on(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, mean = take_step(
            recipe, settings, carry[0], step + index, shard_rows(batch, recipe.mesh)
        )
        return state, jnp.where(index == 0, mean.value, carry[1])

    after, loss = lax.fori_loop(0, steps, go_on, (train, jnp.zeros((), float)))
    update = jax.tree.map(jnp.subtract, after.params, train.params)
    found = {"params": _summary(train.params), "loss": loss[None], "optimizer": _summary(update)}
    return replicate(found, recipe.mesh)


def _summary(tree: PyTree) -> Array:
    """The whole norm, then each array's norm and its projection on a fixed direction."""
    leaves = [jnp.real(leaf).ravel().astype(jnp.float32) for leaf in jax.tree.leaves(tree)]
    norms = jnp.array([jnp.linalg.norm(leaf) for leaf in leaves])
    along = [jnp.sum(leaf * (jnp.arange(len(leaf)) % 7 - 3) / 2) for leaf in leaves]
    return jnp.concatenate([jnp.linalg.norm(norms)[None], norms, jnp.array(along)])


def _digest(data: PyTree) -> list | str:
    """Each array's shape and checksum; of a very large one, that of evenly spaced rows."""
    if yields_batches(data):
        return "batches"
    digests = []
    for array in map(np.asarray, jax.tree.leaves(data)):
        rows = array[:: 1 + array.nbytes // _DIGESTED_BYTES]
        checksum = 0
        for part in np.array_split(rows, 1 + rows.nbytes // 2**22):
            checksum = zlib.crc32(part.tobytes(), checksum)
        digests.append([list(array.shape), checksum])
    return digests
