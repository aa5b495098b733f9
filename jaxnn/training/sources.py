"""Data that reaches the device a batch at a time."""

import itertools
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxnn.core import Objective, PyTree
from jaxnn.training.batching import Batching, common_shape, plan_batches, to_devices
from jaxnn.training.objectives import window_of


def must_stream(data: PyTree) -> bool:
    """Whether the data is, or may be, larger than memory."""
    return yields_batches(data) or any(isinstance(a, np.memmap) for a in jax.tree.leaves(data))


def yields_batches(data: PyTree) -> bool:
    """Whether this is an iterable of batches, or a function that makes one, and not a pytree."""
    is_opaque = jax.tree_util.all_leaves([data]) and not hasattr(data, "__array__")
    return (
        is_opaque
        and not isinstance(data, str | range)
        and (callable(data) or isinstance(data, Iterable))
    )


class Source:
    """Batches from arrays on the host, from an iterable, or from a function `key -> iterable`."""

    def __init__(
        self,
        name: str,
        objective: Objective,
        data: PyTree,
        batch_size: int | None,
        shuffle: bool,
        mesh: Mesh | None,
    ) -> None:
        self.name, self.objective, self.data, self.mesh = name, objective, data, mesh
        self.batching: Batching | None = None
        if not yields_batches(data):
            self.batching = plan_batches(name, objective, data, batch_size, shuffle, None)
            self.data = jax.tree.map(np.asarray, data)

    @property
    def is_single_pass(self) -> bool:
        """Whether the first epoch uses it up."""
        return isinstance(self.data, Iterator)

    def batches(self, key: Array | None, skip: int = 0) -> Iterator[PyTree]:
        """One epoch's, checked and on the device, after the first `skip`."""
        if self.batching is not None:
            batches = self._from_arrays(self.batching, key, skip)
        else:
            iterable = self.data if isinstance(self.data, Iterable) else self.data(key)
            batches = itertools.islice(iterable, skip, None)
        axes = 1 if window_of(self.objective) is None else 2
        for batch in batches:
            batch = jax.tree.map(lambda a: a if isinstance(a, Array) else np.asarray(a), batch)
            common_shape(f"A batch of {self.name}", batch, axes)
            # A loader may fill the same buffer again, and a CPU device would adopt it as it is.
            own = batch if self.mesh is None else jax.tree.map(np.array, batch)
            yield to_devices(self.objective, own, self.mesh)

    def _from_arrays(self, batching: Batching, key: Array | None, skip: int) -> Iterator[PyTree]:
        order = None if key is None else jax.device_get(batching.draw_order(key))
        for start in range(skip * batching.size, batching.length, batching.size):
            part = slice(start, start + batching.size)
            index = (slice(None),) * batching.axis + (part if order is None else order[part],)
            yield jax.tree.map(lambda array, index=index: array[index], self.data)
