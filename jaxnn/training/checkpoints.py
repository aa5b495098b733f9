"""Saving a run through Orbax, and resuming it."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxnn.core import PyTree
from jaxnn.core.devices import is_key, replicate, to_numpy
from jaxnn.training import identity
from jaxnn.training.feeds import Rows
from jaxnn.training.progress import Progress, Recipe, Settings, Status
from jaxnn.training.results import join_rows

FORMAT = 3
"""All formats hold the same, and differ in how the energy models' rules draw."""


class Checkpoints:
    """The last two checkpoints of one run, as `step_N` in a folder. Nothing else there is touched.

    All is stored as NumPy arrays, which know nothing of the devices that they came from.
    """

    def __init__(
        self,
        folder: str | os.PathLike,
        recipe: Recipe,
        settings: Settings,
        facts: dict,
        batch: PyTree,
    ) -> None:
        import orbax.checkpoint as orbax  # late, because it takes a second to import

        self.folder, self.orbax = Path(folder).resolve(), orbax
        self.recipe, self.settings, self.facts, self.batch = recipe, settings, facts, batch
        options = orbax.CheckpointManagerOptions(
            max_to_keep=2,
            step_prefix="step",
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        self.manager = orbax.CheckpointManager(self.folder, options=options)

    def resume(self, first: Progress) -> tuple[Progress, list[Rows]]:
        """The newest checkpoint and its history, or `first` if there is none."""
        step = self.manager.latest_step()
        if step is None:
            self.from_start = self._probe(first, identity.STEPS_FROM_START)
            return first, []
        about = self._read(step, about=self.orbax.args.JsonRestore())
        if about.get("format") not in range(1, FORMAT + 1):
            raise ValueError(
                f"{self.folder} holds a checkpoint of format {about.get('format')}, and this jaxnn "
                f"reads up to format {FORMAT}. Upgrade it."
            )
        for name, fact in self.facts.items():
            self._require(about["facts"].get(name) == fact, name)

        arrays = self._read(step, arrays=self.orbax.args.PyTreeRestore())
        self.batch = _unpack(arrays, "batch", about, self.batch)
        progress = replicate(_unpack(arrays, "progress", about, first), self.recipe.mesh)
        same_setup = about["setup"] == identity.describe_setup(self.recipe)
        self.from_start = self._probe(first, identity.STEPS_FROM_START)
        objective = self.recipe.objective(self.settings)
        is_redrawn = about["format"] < getattr(objective, "draws_since_format", 1)
        for saved, found in zip(
            about["probes"], (self.from_start, self._probe(progress, 1)), strict=True
        ):
            if is_redrawn:  # its steps cannot be replayed, so only its parameters are compared
                saved = found | {"params": saved["params"]}
            difference = identity.first_difference(saved, found, same_setup)
            self._require(difference is None, difference)
        history = _unpack(arrays, "history", about, dict.fromkeys(about["columns"], 0))
        return self._under_new_limits(progress, first), [history] if len(history["epoch"]) else []

    def save(self, progress: Progress, parts: list[Rows]) -> None:
        """Write a checkpoint, which counts only once it is whole."""
        step, history = int(progress.step), dict(join_rows(parts))
        if step == (self.manager.latest_step() or 0):
            return
        about: dict[str, Any] = {
            "format": FORMAT,
            "facts": self.facts,
            "setup": identity.describe_setup(self.recipe),
            "probes": [self.from_start, self._probe(progress, 1)],
            "columns": list(history),
            "empty": {},
        }
        arrays = {}
        for name, tree in {"progress": progress, "history": history, "batch": self.batch}.items():
            for index, leaf in enumerate(jax.tree.leaves(tree)):
                array = to_numpy(leaf)
                if array.size:
                    arrays[f"{name}_{index}"] = array
                else:  # Orbax refuses these
                    about["empty"][f"{name}_{index}"] = array.shape, str(array.dtype)
        args = self.orbax.args
        both = args.Composite(arrays=args.PyTreeSave(arrays), about=args.JsonSave(about))
        self.manager.save(step, args=both, force=True)

    def _under_new_limits(self, progress: Progress, first: Progress) -> Progress:
        """A run that reached its limit goes on under a higher one."""
        step, epoch, status = int(progress.step), int(progress.epoch), int(progress.status)
        steps_left = self.settings.last_step - step
        epochs_left = self.settings.last_epoch - epoch
        room, at_limit = min(steps_left, epochs_left), status == Status.LIMIT
        is_beyond = room < 0 or (epochs_left == 0 and int(progress.position) > 0)
        if is_beyond or (room == 0 and status == Status.RUNNING):
            raise ValueError(
                f"The checkpoint in {self.folder} is at step {step}, after {epoch} epochs, which "
                "this run's limit does not go beyond. Raise the limit, or choose another folder."
            )
        return progress.replace(status=first.status) if at_limit and room else progress

    def _probe(self, progress: Progress, steps: int) -> dict:
        return identity.probe(self.recipe, self.settings, progress, self.batch, steps)

    def _read(self, step: int, **item: Any) -> Any:
        try:
            return self.manager.restore(step, args=self.orbax.args.Composite(**item))[
                next(iter(item))
            ]
        except (OSError, KeyError, ValueError) as error:
            raise ValueError(
                f"{self.folder / f'step_{step}'} is damaged, or not a checkpoint of fit. Move it "
                "away to resume from an earlier one, or choose another folder."
            ) from error

    def _require(self, holds: bool, name: str | None) -> None:
        if not holds:
            raise ValueError(
                f"The checkpoint in {self.folder} is of another run, with different {name}. It was "
                "left as it is. Choose another folder, or delete that one."
            )


def _unpack(arrays: dict, name: str, about: dict, like: PyTree) -> PyTree:
    def restore(label: str, old: Any) -> Any:
        array = np.zeros(*about["empty"][label]) if label in about["empty"] else arrays[label]
        if is_key(old):
            return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=jax.random.key_impl(old))
        return jax.numpy.asarray(array) if isinstance(old, jax.Array) else np.asarray(array)

    leaves, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(
        structure, [restore(f"{name}_{i}", old) for i, old in enumerate(leaves)]
    )
