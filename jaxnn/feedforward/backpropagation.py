"""Backpropagation written out, for looking at. Training uses `jax.grad`, which gives the same."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Mean
from jaxnn.feedforward.layers import DenseParams
from jaxnn.feedforward.losses import squared_error
from jaxnn.feedforward.mlp import MLP, MLPParams


class Backpropagation(NamedTuple):
    """Everything that one forward and one backward pass compute, first layer first."""

    error: Array
    """E, the value of the loss."""
    fields: tuple[Array, ...]
    """v_l, each layer's weighted sums."""
    outputs: tuple[Array, ...]
    """y_l = φ(v_l)."""
    deltas: tuple[Array, ...]
    """δ_l = ∂E/∂v_l, the local gradients. Some textbooks give them the opposite sign."""
    gradients: MLPParams
    """∂E/∂W_l and ∂E/∂b_l."""


def delta_rule(
    mlp: MLP,
    params: MLPParams,
    x: ArrayLike,
    targets: ArrayLike,
    loss: Callable[[Array, ArrayLike], Mean] = squared_error,
) -> Backpropagation:
    """The generalised delta rule (Rumelhart, Hinton and Williams 1986), without dropout.

        δ_L = φ′(v_L) ⊙ ∂E/∂y_L        δ_l = φ′(v_l) ⊙ δ_{l+1}·W_{l+1}ᵀ
        ∂E/∂W_l = y_{l−1}ᵀ·δ_l          ∂E/∂b_l = Σ δ_l

    `x` is `[..., inputs]`, and each δ_l is `[..., units]`.

    >>> mlp = MLP((2, 3, 1), activation=jax.nn.sigmoid)
    >>> passes = delta_rule(mlp, mlp.init(jax.random.key(0)), jnp.ones((4, 2)), jnp.ones((4, 1)))
    >>> [delta.shape for delta in passes.deltas]
    [(4, 3), (4, 1)]
    """
    loss(mlp.apply(params, x), targets)  # uncompiled, so that the loss can check the targets
    return _delta_rule(mlp, params, jnp.asarray(x), targets, loss)


@functools.partial(jax.jit, static_argnames=("mlp", "loss"))
def _delta_rule(
    mlp: MLP, params: MLPParams, x: Array, targets: Array, loss: Callable[[Array, Array], Mean]
) -> Backpropagation:
    fields, outputs, slopes = [], [x], []
    for (dense, activation), layer in zip(mlp.layers, params.layers, strict=True):
        fields.append(dense.apply(layer, outputs[-1]))
        y, times_slope = jax.vjp(activation, fields[-1])  # a Jacobian, so that softmax works too
        outputs.append(y)
        slopes.append(times_slope)

    error, d_output = jax.value_and_grad(lambda y: loss(y, targets).value)(outputs[-1])
    deltas: list[Array] = []
    gradients: list[DenseParams] = []
    examples = tuple(range(x.ndim - 1))
    for depth in reversed(range(len(fields))):
        (delta,) = slopes[depth](d_output)
        d_weights = jnp.tensordot(outputs[depth].astype(delta.dtype), delta, (examples, examples))
        deltas.insert(0, delta)
        gradients.insert(0, DenseParams(d_weights, delta.sum(examples)))
        d_output = delta @ params.layers[depth].weights.T
    return Backpropagation(
        error, tuple(fields), tuple(outputs[1:]), tuple(deltas), MLPParams(tuple(gradients))
    )
