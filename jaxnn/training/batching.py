"""How a data set is cut into batches inside compiled code."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxnn.core import Objective, PyTree
from jaxnn.core.checks import check_count
from jaxnn.core.devices import replicate, shard_rows
from jaxnn.training.objectives import window_of

_ALIGNMENT = 64


@dataclass(frozen=True)
class Batching:
    """`length` positions along `axis`, taken `size` at a time. The last batch may be short."""

    axis: int
    length: int
    size: int
    shuffle: bool
    mesh: Mesh | None = None

    @property
    def count(self) -> int:
        """Batches in an epoch."""
        return -(-self.length // self.size)

    @property
    def runs(self) -> list[tuple[int, int]]:
        """For the full batches and then any short one: their size, and the index they end at."""
        full, rest = divmod(self.length, self.size)
        return [(self.size, full), (rest, full + 1)] if rest else [(self.size, full)]

    def draw_order(self, key: Array) -> Array | None:
        """The order of the rows for one epoch, or `None` for the order given."""
        if not self.shuffle:
            return None
        # One sort, where jax.random.permutation makes several to break ties that do no harm here.
        return jnp.argsort(jax.random.bits(key, (self.length,), jnp.uint32), stable=False)

    def take(self, data: PyTree, order: Array | None, index: Array | int, size: int) -> PyTree:
        """Batch number `index`, which has `size` positions."""
        start = index * self.size
        if order is None:
            batch = jax.tree.map(
                lambda a: lax.dynamic_slice_in_dim(a, start, size, self.axis), data
            )
        else:
            rows = shard_rows(lax.dynamic_slice_in_dim(order, start, size), self.mesh)
            batch = jax.tree.map(lambda a: a.at[rows].get(mode="promise_in_bounds"), data)
        return shard_rows(batch, self.mesh)


def plan_batches(
    name: str,
    objective: Objective,
    data: PyTree,
    batch_size: int | None,
    shuffle: bool,
    mesh: Mesh | None,
) -> Batching:
    """Check the shapes of a data set, and decide its batches."""
    window = window_of(objective)
    axis = 0 if window is None else 1
    shape = common_shape(name, data, axis + 1)
    if batch_size is not None:
        check_count("batch_size", batch_size)
        if window is not None and batch_size != shape[0]:
            raise ValueError(
                f"Every batch holds all {shape[0]} streams of {name}, but batch_size is "
                f"{batch_size}. Leave it out, and shape the data as [streams, time, ...]."
            )
    length = shape[axis]
    size = min(window or batch_size or length, length)
    return Batching(axis, length, int(size), shuffle and window is None and size < length, mesh)


def to_devices(objective: Objective, data: PyTree, mesh: Mesh | None) -> PyTree:
    """Let the objective check the values, and give each device a copy."""
    if hasattr(objective, "check_data"):
        objective.check_data(data)
    return jax.tree.map(_to_device, data) if mesh is None else replicate(data, mesh)


def _to_device(array: ArrayLike) -> Array:
    if isinstance(array, Array):
        return array
    # A CPU device adopts an aligned buffer as it is, and NumPy fills one several times faster
    # than JAX would make its own copy.
    source = np.asarray(array)
    dtype = jax.dtypes.canonicalize_dtype(source.dtype)
    size = source.size * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(source.shape)
    aligned[...] = source
    return jax.device_put(aligned)


def common_shape(name: str, data: PyTree, axes: int) -> tuple[int, ...]:
    """The leading axes that all arrays of a data set or a batch must share."""
    layout = "[rows, ...]" if axes == 1 else "[streams, time, ...]"
    shapes = {}
    for path, leaf in jax.tree.leaves_with_path(data):
        label = name + jax.tree_util.keystr(path)
        if np.ndim(leaf) < axes:
            raise ValueError(
                f"{label} must be an array {layout}, got a {type(leaf).__name__} of shape "
                f"{list(np.shape(leaf))}. Turn lists of numbers into arrays with np.asarray."
            )
        if not isinstance(leaf, Array) and np.asarray(leaf).dtype.kind in "OSUMm":
            raise TypeError(f"{label} must hold numbers. Encode text, dates and missing values.")
        shapes[label] = np.shape(leaf)[:axes]
    if len(set(shapes.values())) > 1:
        found = ", ".join(f"{label} has {list(shape)}" for label, shape in shapes.items())
        raise ValueError(f"All arrays must agree in their leading {layout}, but {found}.")
    shape = next(iter(shapes.values()), (0,))
    if 0 in shape:
        raise ValueError(f"{name} is empty.")
    return shape
