"""The classic cells. Each is written once, with the tools that a user has for their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid
from jaxtyping import Float

from jaxnn.core import PyTree
from jaxnn.recurrent.gated import GatedCell, GatedParams, Projection


@dataclass(frozen=True, eq=False)
class Elman(GatedCell):
    """The simple recurrent network (Elman 1990).

        h' = φ(x·W + h·U + b)

    >>> import jax
    >>> Elman(inputs=3, hidden=5).init(jax.random.key(0)).hidden_weights.shape
    (5, 5)
    """

    activation: Callable[[Array], Array] = jnp.tanh
    gate_count = 1

    def gates(
        self, from_input: Projection, from_hidden: Projection, state: Array, extra: PyTree
    ) -> Array:
        return self.activation(from_input[0] + from_hidden[0])


class LSTMState(NamedTuple):
    """The output `h` and the memory cells `c`."""

    hidden: Float[Array, "*batch hidden"]
    memory: Float[Array, "*batch hidden"]


class LSTM(GatedCell):
    """Long short-term memory (Hochreiter and Schmidhuber 1997), with a forget gate.

        i, f, g, o = x·W + h·U + b
        c' = σ(f) ⊙ c + σ(i) ⊙ tanh(g)
        h' = σ(o) ⊙ tanh(c')

    The forget gate's bias starts at 1, so that memories and gradients last from the outset.

    >>> import jax
    >>> LSTM(inputs=3, hidden=2).init(jax.random.key(0)).bias.tolist()
    [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]
    """

    gate_count = 4

    def gates(
        self, from_input: Projection, from_hidden: Projection, state: LSTMState, extra: PyTree
    ) -> LSTMState:
        i, f, g, o = map(jnp.add, from_input, from_hidden)
        _, c = state
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        return LSTMState(sigmoid(o) * jnp.tanh(c), c)

    def init(self, key: Array) -> GatedParams:
        params = super().init(key)
        return params.replace(bias=params.bias.at[self.hidden : 2 * self.hidden].set(1))

    def initial_state(self, params: GatedParams, batch_shape: tuple[int, ...]) -> LSTMState:
        zeros = super().initial_state(params, batch_shape)
        return LSTMState(zeros, zeros)


class GRU(GatedCell):
    """The gated recurrent unit (Cho et al. 2014), resetting after the product as PyTorch does.

        r = σ(x·W_r + b_r + h·U_r + d_r)
        z = σ(x·W_z + b_z + h·U_z + d_z)
        n = tanh(x·W_n + b_n + r ⊙ (h·U_n + d_n))
        h' = (1 − z) ⊙ n + z ⊙ h

    `d` is `params.hidden_bias`.

    >>> import jax
    >>> GRU(inputs=3, hidden=5).init(jax.random.key(0)).input_weights.shape
    (3, 15)
    """

    gate_count = 3

    def gates(
        self, from_input: Projection, from_hidden: Projection, state: Array, extra: PyTree
    ) -> Array:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = from_input, from_hidden
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        n = jnp.tanh(x_n + r * h_n)
        return (1 - z) * n + z * state

    def init(self, key: Array) -> GatedParams:
        params = super().init(key)
        return params.replace(hidden_bias=jnp.zeros_like(params.bias))
