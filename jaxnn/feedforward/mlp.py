"""The multilayer perceptron."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core.checks import check_activation, check_count, check_params
from jaxnn.core.description import describe
from jaxnn.core.parameters import Parameters
from jaxnn.feedforward.activations import identity, relu
from jaxnn.feedforward.layers import Dense, DenseParams
from jaxnn.feedforward.regularizers import check_rate, dropout

Activation = Callable[[Array], Array]


class MLPParams(Parameters):
    """The layers' parameters, from the input to the output."""

    layers: tuple[DenseParams, ...]


@dataclass(frozen=True)
class MLP:
    """Layers of `y_l = φ(y_{l−1}·W_l + b_l)`.

    Args:
        sizes: the number of inputs, then of units in each layer.
        activation: φ of the hidden layers.
        output_activation: φ of the last layer. The default leaves logits.
        dropout: the share of hidden units dropped when `apply` is given a key.
        input_dropout: the same for the inputs.

    >>> mlp = MLP((4, 16, 3))
    >>> mlp.apply(mlp.init(jax.random.key(0)), jnp.ones((10, 4))).shape
    (10, 3)
    """

    sizes: Sequence[int]
    activation: Activation = relu
    _: KW_ONLY
    output_activation: Activation = identity
    dropout: float = 0.0
    input_dropout: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", tuple(self.sizes))  # a list would not hash
        if len(self.sizes) < 2:
            raise ValueError(f"sizes needs at least the inputs and the outputs, got {self.sizes}.")
        for size in self.sizes:
            check_count("Each of sizes", size)
        check_activation("activation", self.activation)
        check_activation("output_activation", self.output_activation)
        check_rate("dropout", self.dropout)
        check_rate("input_dropout", self.input_dropout)

    def __repr__(self) -> str:
        return describe(self)

    @property
    def inputs(self) -> int:
        """The size of an input."""
        return self.sizes[0]

    @property
    def layers(self) -> tuple[tuple[Dense, Activation], ...]:
        """Each layer's affine map and activation."""
        activations = [self.activation] * (len(self.sizes) - 2) + [self.output_activation]
        return tuple(zip((Dense(*s) for s in pairwise(self.sizes)), activations, strict=True))

    def init(self, key: Array) -> MLPParams:
        """Glorot weights and zero biases."""
        pairs = zip(self.layers, jax.random.split(key, len(self.layers)), strict=True)
        return MLPParams(tuple(dense.init(key) for (dense, _), key in pairs))

    @functools.partial(jax.jit, static_argnums=0)
    def apply(self, params: MLPParams, x: ArrayLike, key: Array | None = None) -> Array:
        """From `[..., sizes[0]]` to `[..., sizes[-1]]`. No key means no dropout."""
        check_params(self, params)
        y = jnp.asarray(x)
        for depth, (dense, activation) in enumerate(self.layers):
            if key is not None:
                rate = self.dropout if depth else self.input_dropout
                y = dropout(jax.random.fold_in(key, depth), y, rate)
            y = activation(dense.apply(params.layers[depth], y))
        return y
