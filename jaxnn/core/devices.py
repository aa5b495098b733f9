"""Sharing rows between devices, which may belong to several processes."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnn.core.checks import is_concrete
from jaxnn.core.protocols import PyTree

_AXIS = "rows"


def flat_mesh(mesh: Mesh | None) -> Mesh | None:
    """All of a mesh's devices along one axis, whose sharding the compiler propagates."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise TypeError(
            f"mesh must be a Mesh, as jax.make_mesh returns, got {type(mesh).__name__}."
        )
    return Mesh(mesh.devices.ravel(), (_AXIS,), axis_types=(jax.sharding.AxisType.Auto,))


def replicate(tree: PyTree, mesh: Mesh | None) -> PyTree:
    """A copy on every device. Each process must pass the same values."""
    if mesh is None:
        return tree
    everywhere = NamedSharding(mesh, PartitionSpec())
    if not is_concrete(tree):
        return jax.lax.with_sharding_constraint(tree, everywhere)

    def place(leaf: PyTree) -> Array:
        if isinstance(leaf, Array) and leaf.sharding == everywhere:
            return leaf
        if is_key(leaf):
            return jax.random.wrap_key_data(
                place(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf)
            )
        values = np.asarray(leaf)
        values = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
        return jax.make_array_from_callback(values.shape, everywhere, lambda part: values[part])

    return jax.tree.map(place, tree)


def shard_rows(tree: PyTree, mesh: Mesh | None) -> PyTree:
    """Inside compiled code, split each array's first axis between the devices."""
    if mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec(_AXIS)))


def sharded_like(function: Callable, array: Array, batch_axes: int) -> Callable:
    """A function whose results have the batch axes of `array`, and are sharded as those are.

    On a mesh of explicit axes, which `jax.make_mesh` gives, every array made inside it would
    otherwise need its sharding spelled out.
    """
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return function
    by_batch = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:batch_axes]))
    return jax.sharding.auto_axes(function, out_sharding=by_batch)


def is_sharded_explicitly(tree: PyTree) -> bool:
    """Whether some array's type shares an axis out, which can then not be merged or looped over."""
    return any(any(jax.typeof(array).sharding.spec) for array in jax.tree.leaves(tree))


def varying_like(tree: PyTree, like: PyTree) -> PyTree:
    """Inside `shard_map`, `tree` typed as differing between devices wherever any of `like` does.

    A loop's carry must start with the type that it ends with.
    """

    def axes_of(array: Array) -> frozenset:
        return jax.typeof(array).manual_axis_type.varying

    def cast(array: Array) -> Array:
        missing = tuple(sorted(axes - axes_of(array), key=str))
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    axes = frozenset().union(*map(axes_of, jax.tree.leaves(like)))
    return jax.tree.map(cast, tree)


def is_key(leaf: PyTree) -> bool:
    """Whether this is one of JAX's typed keys, which NumPy cannot hold."""
    return isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def local(tree: PyTree) -> PyTree:
    """This process's own copy of arrays that are on every device."""
    return jax.tree.map(lambda a: a.addressable_data(0) if isinstance(a, Array) else a, tree)


def to_numpy(leaf: PyTree) -> np.ndarray:
    """An array's values, or a key's bits."""
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
