"""A cell made from a plain step function."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.checks import check_count


@dataclass(frozen=True)
class FunctionCell:
    """Any `transition(params, state, x) -> (state, y)` as a cell for `unroll`.

    Args:
        transition: one step, for `x: [..., inputs]` with any batch axes. If `unroll` is given a
            key, it also receives `key=`, a new one at each step.
        state: the size of a state that starts as zeros, or a function
            `(params, batch_shape) -> state`.
        initializer: `key -> params`. Leave it out if there are none, or you make them yourself.

    >>> from jaxnn.recurrent import unroll
    >>> def leaky_sum(decay, total, x):
    ...     total = decay * total + x
    ...     return total, total
    >>> _, ys = unroll(FunctionCell(leaky_sum, state=1), 0.5, jnp.ones((3, 1)))
    >>> ys[:, 0].tolist()
    [1.0, 1.5, 1.75]
    """

    transition: Callable[..., tuple[PyTree, PyTree]]
    state: int | Callable[[PyTree, tuple[int, ...]], PyTree]
    initializer: Callable[[Array], PyTree] | None = None

    def __post_init__(self) -> None:
        if not callable(self.state):
            check_count("state", self.state)

    def init(self, key: Array) -> PyTree:
        return None if self.initializer is None else self.initializer(key)

    def initial_state(self, params: PyTree, batch_shape: tuple[int, ...]) -> PyTree:
        if callable(self.state):
            return self.state(params, batch_shape)
        return jnp.zeros((*batch_shape, self.state))

    def step(
        self, params: PyTree, state: PyTree, x: Array, key: Array | None = None
    ) -> tuple[PyTree, PyTree]:
        if key is None:
            return self.transition(params, state, x)
        return self.transition(params, state, x, key=key)
