"""The two ways that a batch can lie in memory during a time loop.

A CPU's matrix product repacks its right operand on every call. With a sequence in each row, that
operand is the weights. With a sequence in each column it is the activations, which are smaller,
but the product then needs many columns to fill its vectors.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.core.arrays import pad_to_cache_lines, select
from jaxnn.recurrent.gated import Projection


class Rows:
    """Activations `[batch, features]` and weights `[from, to]`, as everywhere else."""

    feature_axis = -1
    chunk_axis = 0
    """Where time lies in a chunk of steps: next to the batch, so that the two merge for free."""
    merges_products = False
    """Whether it pays to set `x` and `h` side by side, where one product can then serve both."""

    def arrange(self, tree: PyTree, batch_axis: int) -> PyTree:
        """Activations, from the usual layout to this one."""
        return tree

    def restore(self, tree: PyTree, batch_axis: int) -> PyTree:
        """The inverse of `arrange`."""
        return tree

    def orient(self, weights: Array) -> Array:
        """Weights, from the usual layout to this one or back."""
        return weights

    def multiplier(self, weights: Array) -> Callable[[Array], Array]:
        """`x -> x·W`, perhaps with spare features. The weights are arranged once, for a loop."""
        return lambda x: x @ weights

    def trim(self, product: Array, features: int) -> Array:
        """A product without its spare features."""
        return lax.slice_in_dim(product, 0, features, axis=self.feature_axis)

    def outer_sum(self, x: Array, delta: Array) -> Array:
        """`Σ_t x_tᵀ·δ_t`, oriented, for `x: [time, batch, features]` and a chunk of `δ`."""
        return x.reshape(-1, x.shape[-1]).T @ delta.reshape(-1, delta.shape[-1])

    def join(self, gates: Projection) -> Array:
        """All gates in one array."""
        return jnp.concatenate(gates, self.feature_axis)

    def per_sequence(self, function: Callable) -> Callable:
        """A function of activations in the usual layout, applied to them in this one."""
        return function

    def select(self, flags: Array | None, if_true: PyTree, if_false: PyTree) -> PyTree:
        """One of two states for each sequence."""
        return self.per_sequence(select)(flags, if_true, if_false)


class AlignedRows(Rows):
    """Rows for a CPU, with each row of the weights padded so that it starts a line of the cache."""

    merges_products = True

    def multiplier(self, weights: Array) -> Callable[[Array], Array]:
        return super().multiplier(pad_to_cache_lines(weights))


class Columns(Rows):
    """Activations `[features, batch]` and weights `[to, from]`."""

    feature_axis = 0
    chunk_axis = 1

    def arrange(self, tree: PyTree, batch_axis: int) -> PyTree:
        return jax.tree.map(lambda a: jnp.moveaxis(a, batch_axis, -1), tree)

    def restore(self, tree: PyTree, batch_axis: int) -> PyTree:
        return jax.tree.map(lambda a: jnp.moveaxis(a, -1, batch_axis), tree)

    def orient(self, weights: Array) -> Array:
        return weights.T

    def multiplier(self, weights: Array) -> Callable[[Array], Array]:
        return partial(jnp.tensordot, self.orient(weights), axes=1)

    def outer_sum(self, x: Array, delta: Array) -> Array:
        return delta.reshape(len(delta), -1) @ x.reshape(-1, x.shape[-1])

    def join(self, gates: Projection) -> Array:
        # XLA would fuse a concatenation along this axis into a loop that is not vectorised.
        joined = jnp.empty_like(super().join(gates))
        for index, gate in enumerate(gates):
            joined = lax.dynamic_update_slice_in_dim(joined, gate, index * len(gate), 0)
        return joined

    def per_sequence(self, function: Callable) -> Callable:
        return jax.vmap(function, in_axes=-1, out_axes=-1)
