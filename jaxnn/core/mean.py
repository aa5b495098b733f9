"""A loss that remembers how many targets it is the mean of."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike


class Mean(struct.PyTreeNode):
    """`total / count`, kept apart so that batches are weighed by their real targets.

    >>> float(Mean(total=6.0, count=2).merge(Mean(total=2.0, count=2)).value)
    2.0
    """

    total: ArrayLike
    count: ArrayLike
    metrics: dict[str, "Mean"] = struct.field(default_factory=dict)
    """Other means, which `fit` records beside this one."""

    @property
    def value(self) -> Array:
        """The mean; zero, with a zero gradient, when there is no target."""
        total = jnp.asarray(self.total)
        count = jnp.asarray(self.count, jnp.result_type(total, float))
        return jnp.where(count > 0, total / jnp.where(count > 0, count, 1), 0)

    def merge(self, other: "Mean") -> "Mean":
        """The mean over the targets of both."""
        return jax.tree.map(jnp.add, self, other)

    def with_metrics(self, **metrics: "Mean | ArrayLike") -> "Mean":
        """Add columns to `fit`'s history. A plain number weighs as much as this mean does."""
        means = {
            name: x if isinstance(x, Mean) else Mean(jnp.multiply(x, self.count), self.count)
            for name, x in metrics.items()
        }
        return Mean(self.total, self.count, self.metrics | means)

    def __float__(self) -> float:
        return float(self.value)
