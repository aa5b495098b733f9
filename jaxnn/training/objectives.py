"""Losses and objectives, brought to the one form that training uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import Loss, Mean, Objective, PyTree
from jaxnn.core.arrays import cast_like
from jaxnn.core.checks import check_count, check_hashable


@dataclass(frozen=True)
class TruncatedBPTT:
    """Backpropagation through `window` steps at a time, carrying the state between windows.

    The data is `[streams, time, ...]`. Each batch holds the next `window` steps of every stream,
    so nothing is shuffled. The state starts afresh with each epoch and each validation.

    Args:
        loss: `(params, state, batch, key) -> (scalar or Mean, state)`.
        initial_state: `(params, batch_shape) -> state`, as a cell's method of that name is.
        window: how many steps the gradient reaches back.

    >>> from jaxnn import fit, recurrent, squared_error
    >>> cell = recurrent.GRU(1, 8)
    >>> def loss(params, state, batch, key):
    ...     state, ys = recurrent.unroll(cell, params, batch["x"], state)
    ...     return squared_error(ys[..., :1], batch["y"]), state
    >>> wave = jnp.sin(jnp.arange(404.0) / 3).reshape(4, 101, 1)
    >>> key = jax.random.key(0)
    >>> objective = TruncatedBPTT(loss, cell.initial_state, window=20)
    >>> run = fit(key, objective, cell.init(key), {"x": wave[:, :-1], "y": wave[:, 1:]}, epochs=3)
    >>> run.history["step"].tolist()
    [5, 10, 15]
    """

    loss: Callable[[PyTree, PyTree, PyTree, Any], tuple[Any, PyTree]]
    initial_state: Callable[[PyTree, tuple[int, ...]], PyTree]
    window: int

    def __post_init__(self) -> None:
        check_count("window", self.window)

    def init(self, key: Array | None, params: PyTree, batch: PyTree) -> PyTree:
        return self.initial_state(params, jax.tree.leaves(batch)[0].shape[:1])

    def step(
        self, params: PyTree, state: PyTree, batch: PyTree, key: Array | None
    ) -> tuple[Mean, PyTree]:
        return self.loss(params, state, batch, key)


@dataclass(frozen=True)
class _Stateless:
    loss: Loss

    def init(self, key: Array | None, params: PyTree, batch: PyTree) -> None:
        return None

    def step(self, params: PyTree, state: None, batch: PyTree, key: Array | None) -> tuple:
        return self.loss(params, batch, key), None


def as_objective(loss: Loss | Objective) -> Objective:
    """An objective as it is; a plain loss as an objective without state."""
    check_hashable("loss", loss)
    if isinstance(loss, Objective):
        return loss
    if not callable(loss):
        raise TypeError(
            "loss must be a function (params, batch, key) or an objective with init and step, "
            f"got {type(loss).__name__}."
        )
    return _Stateless(loss)


def window_of(objective: Objective) -> int | None:
    """The time steps in a batch if the objective reads streams, else `None`."""
    return getattr(objective, "window", None)


def measure(
    objective: Objective, params: PyTree, state: PyTree, batch: PyTree, key: Array | None
) -> tuple[Mean, PyTree]:
    """`objective.step`, with its loss as a `Mean` of floats and its state in unchanged dtypes."""
    loss, new_state = objective.step(params, state, batch, key)
    parts = jax.tree.leaves(loss) if isinstance(loss, Mean) else [loss]
    if not all(jnp.isscalar(part) for part in parts):
        raise ValueError(
            f"The loss must be a scalar or a Mean of scalars, got {jax.tree.map(jnp.shape, loss)}. "
            "Take the mean over the batch."
        )
    if not isinstance(loss, Mean):
        count = jax.tree.leaves(batch)[0].shape[0 if window_of(objective) is None else 1]
        loss = Mean(jnp.asarray(loss, float) * count, count)
    if taken := set(loss.metrics) & {"epoch", "step", "loss"}:
        raise ValueError(f"The history has a column {taken.pop()!r} already: rename that metric.")
    return _in_floats(loss), cast_like(new_state, state)


def no_loss(like: Mean) -> Mean:
    """The mean of no targets, with the same metrics, to merge others into."""
    return jax.tree.map(lambda _: jnp.zeros((), float), like)


def _in_floats(mean: Mean) -> Mean:
    count = jnp.asarray(mean.count, float)
    total = jnp.where(count > 0, jnp.asarray(mean.total, float), 0)
    return Mean(total, count, {name: _in_floats(metric) for name, metric in mean.metrics.items()})
