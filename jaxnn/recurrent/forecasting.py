"""Forecasts of several steps, from a layer that predicts one."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Cell, PyTree
from jaxnn.core.checks import check_count, check_values, is_concrete
from jaxnn.recurrent.composites import check_causal
from jaxnn.recurrent.driver import unroll
from jaxnn.recurrent.per_step import Layer, as_cell
from jaxnn.recurrent.shapes import as_sequences, token_count


def forecast(
    layer: Layer,
    params: PyTree,
    history: ArrayLike,
    horizon: int,
    *,
    mask: ArrayLike | None = None,
    future: ArrayLike | None = None,
) -> Array:
    """Predict `horizon` steps, feeding each prediction back. Gradients flow through the feedback.

    Args:
        layer: outputs, at each step, the next step's first `outputs` columns.
        params: its parameters.
        history: `[..., time, columns]`. NaN in a predicted column is a missing value: the layer's
            own prediction stands in for it, or zero at the first step.
        horizon: how many steps to predict.
        mask: bool `[..., time]`, for histories of different lengths.
        future: the other columns at the predicted steps, `[..., horizon, columns − outputs]`.
            The last step's are never read, so a horizon of 1 needs none.

    Returns:
        `[..., horizon, outputs]`.

    >>> from jaxnn import Dense
    >>> from jaxnn.feedforward import DenseParams
    >>> halve = DenseParams(weights=jnp.array([[0.5]]), bias=jnp.zeros(1))
    >>> forecast(Dense(1, 1), halve, jnp.array([[8.0], [jnp.nan]]), horizon=2).tolist()
    [[2.0], [1.0]]
    """
    layer = as_cell("layer", layer)
    check_causal(layer, "forecast")
    if token_count(layer):
        raise TypeError("forecast continues a series of numbers. For tokens, use generate.")
    check_count("horizon", horizon)
    history, mask = as_sequences(layer, history, mask)
    *batch_shape, time, columns = history.shape
    if time == 0:
        raise ValueError("history has no steps.")
    outputs = _run_one_step.eval_shape(layer, params, history).shape[-1]
    if outputs > columns:
        raise ValueError(f"layer predicts {outputs} columns, but history has only {columns}.")

    shape = *batch_shape, horizon, columns - outputs
    if future is None and (outputs == columns or horizon == 1):
        future = np.zeros(shape, np.float32)
    if future is None or np.shape(future) != shape:
        raise ValueError(
            f"layer predicts {outputs} of {columns} columns, so future must give the others, "
            f"{list(shape)}, got {None if future is None else list(np.shape(future))}."
        )
    rule = "only a predicted column may have gaps: fill or mask the others"
    if is_concrete(history, mask):
        spared = np.arange(columns) < outputs
        spared = spared if mask is None else spared | ~np.asarray(mask)[..., None]
        check_values("history", history, lambda x: np.isfinite(x) | spared, rule)
    future = jnp.asarray(future)
    if is_concrete(future):
        check_values("future", np.asarray(future)[..., :-1, :], np.isfinite, rule)
    return _forecast(_FedBack(layer, outputs), params, history, mask, future)


@dataclass(frozen=True)
class _FedBack:
    """A layer that reads its last prediction wherever its input is NaN."""

    layer: Cell
    outputs: int

    def init(self, key: Array) -> PyTree:
        return self.layer.init(key)

    def initial_state(self, params: PyTree, batch_shape: tuple[int, ...]) -> tuple[PyTree, Array]:
        nothing = jnp.zeros((*batch_shape, self.outputs))
        return self.layer.initial_state(params, batch_shape), nothing

    def step(
        self, params: PyTree, state: tuple[PyTree, Array], x: Array, key: Array | None = None
    ) -> tuple[tuple[PyTree, Array], Array]:
        (inner, predicted), (own, others) = state, jnp.split(x, [self.outputs], axis=-1)
        x = jnp.concatenate([jnp.where(jnp.isnan(own), predicted, own), others], axis=-1)
        inner, y = self.layer.step(params, inner, x)
        return (inner, y), y


@functools.partial(jax.jit, static_argnames="cell")
def _forecast(
    cell: _FedBack, params: PyTree, history: Array, mask: Array | None, future: Array
) -> Array:
    state, _ = unroll(cell, params, history, mask=mask)
    unknown = jnp.full((*future.shape[:-1], cell.outputs), jnp.nan)
    _, ys = unroll(cell, params, jnp.concatenate([unknown, future], -1)[..., :-1, :], state)
    return jnp.concatenate([state[1][..., None, :].astype(ys.dtype), ys], axis=-2)


@functools.partial(jax.jit, static_argnames="layer")
def _run_one_step(layer: Cell, params: PyTree, history: Array) -> Array:
    return unroll(layer, params, history[..., :1, :])[1]
