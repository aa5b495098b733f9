"""Networks that feed their own outputs back."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core.checks import check_activation, check_count, check_last_axis, check_values
from jaxnn.core.description import describe
from jaxnn.feedforward import MLP, Dense, DenseParams, MLPParams, identity


@dataclass(frozen=True)
class FullyRecurrent:
    """Units that are all connected, with no hidden layer: each is an input and an output.

        s' = φ(s·W + b + x)

    `x: [..., units]` reaches each unit directly. To set the units instead, pass `state`.

    >>> net = FullyRecurrent(units=3)
    >>> net.step(net.init(jax.random.key(0)), jnp.zeros(3), jnp.zeros(3))[1].tolist()
    [0.5, 0.5, 0.5]
    """

    units: int
    activation: Callable[[Array], Array] = jax.nn.sigmoid

    def __post_init__(self) -> None:
        check_count("units", self.units)
        check_activation("activation", self.activation)

    def __repr__(self) -> str:
        return describe(self)

    @property
    def inputs(self) -> int:
        """The size of an input."""
        return self.units

    def init(self, key: Array) -> DenseParams:
        return Dense(self.units, self.units).init(key)

    def initial_state(self, params: DenseParams, batch_shape: tuple[int, ...]) -> Array:
        return jnp.zeros((*batch_shape, self.units), params.weights.dtype)

    def step(
        self, params: DenseParams, state: Array, x: Array, key: Array | None = None
    ) -> tuple[Array, Array]:
        check_last_axis("x", x, self.units)
        fields = Dense(self.units, self.units).apply(params, state)
        state = self.activation(fields + jnp.asarray(x, fields.dtype))
        return state, state


@dataclass(frozen=True)
class Jordan:
    """A perceptron that reads its input and a trace of its own outputs (Jordan 1986).

        y = MLP([x, context])
        context' = y + decay · context

    The state is the context, `[..., outputs]`; by default just the previous output.

    >>> net = Jordan(inputs=2, hidden=8, outputs=3)
    >>> [layer.weights.shape for layer in net.init(jax.random.key(0)).layers]
    [(5, 8), (8, 3)]
    """

    inputs: int
    hidden: int
    outputs: int
    _: KW_ONLY
    activation: Callable[[Array], Array] = jnp.tanh
    output_activation: Callable[[Array], Array] = identity
    decay: float = 0.0

    def __post_init__(self) -> None:
        check_count("inputs", self.inputs, minimum=0)
        check_count("hidden", self.hidden)
        check_count("outputs", self.outputs)
        check_activation("activation", self.activation)
        check_activation("output_activation", self.output_activation)
        check_values("decay", self.decay, lambda d: (d >= 0) & (d <= 1), "it lies in [0, 1]")

    def __repr__(self) -> str:
        return describe(self)

    @property
    def mlp(self) -> MLP:
        """The perceptron inside."""
        sizes = self.inputs + self.outputs, self.hidden, self.outputs
        return MLP(sizes, self.activation, output_activation=self.output_activation)

    def init(self, key: Array) -> MLPParams:
        return self.mlp.init(key)

    def initial_state(self, params: MLPParams, batch_shape: tuple[int, ...]) -> Array:
        return jnp.zeros((*batch_shape, self.outputs), params.layers[0].weights.dtype)

    def step(
        self, params: MLPParams, state: Array, x: Array, key: Array | None = None
    ) -> tuple[Array, Array]:
        check_last_axis("x", x, self.inputs)
        y = self.mlp.apply(params, jnp.concatenate([x, state], axis=-1))
        return y + self.decay * state, y
