"""The Elman cell and the GRU, written with the tools that a user has for their own cells."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.checks import check_activation, check_count
from jaxnn.recurrent.gated import GatedCell, GatedParams, Projection, chrono_bias


@dataclass(frozen=True, eq=False, repr=False)
class Elman(GatedCell):
    """The simple recurrent network (Elman 1990).

        h' = φ(x·W + h·U + b)

    >>> Elman(inputs=3, hidden=5).init(jax.random.key(0)).hidden_weights.shape
    (5, 5)
    """

    activation: Callable[[Array], Array] = jnp.tanh
    gate_count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation("activation", self.activation)

    def gates(
        self, from_input: Projection, from_hidden: Projection, state: Array, extra: PyTree
    ) -> Array:
        return self.activation(from_input[0] + from_hidden[0])


@dataclass(frozen=True, eq=False, repr=False)
class GRU(GatedCell):
    """The gated recurrent unit (Cho et al. 2014).

        r = σ(x·W_r + b_r + h·U_r + d_r)
        z = σ(x·W_z + b_z + h·U_z + d_z)
        n = tanh(x·W_n + b_n + r ⊙ (h·U_n + d_n))
        h' = (1 − z) ⊙ n + z ⊙ h

    `d` is `params.hidden_bias`.

    Args:
        reset_after: reset after the product, as above and in PyTorch. Otherwise before it, as in
            the paper: `(r ⊙ h)·U_n + d_n`, which has no fast schedule.
        activation: in place of tanh.
        gate_activation: in place of σ.
        chrono: start the update gates with memories of up to this many steps.

    >>> GRU(inputs=3, hidden=5).init(jax.random.key(0)).input_weights.shape
    (3, 15)
    """

    _: KW_ONLY
    reset_after: bool = True
    activation: Callable[[Array], Array] = jnp.tanh
    gate_activation: Callable[[Array], Array] = jax.nn.sigmoid
    chrono: int | None = None
    gate_count = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation("activation", self.activation)
        check_activation("gate_activation", self.gate_activation)
        if self.chrono is not None:
            check_count("chrono", self.chrono, minimum=2)

    def gates(
        self, from_input: Projection, from_hidden: Projection, state: Array, extra: PyTree
    ) -> Array:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = from_input, from_hidden
        r, z = self.gate_activation(x_r + h_r), self.gate_activation(x_z + h_z)
        n = self.activation(x_n + (r * h_n if self.reset_after else h_n))
        return (1 - z) * n + z * state

    @property
    def reproject(self) -> Callable[..., Projection] | None:
        return None if self.reset_after else self._reset_before

    def _reset_before(
        self, params: GatedParams, from_input: Projection, from_hidden: Projection, h: Array
    ) -> Projection:
        r = self.gate_activation(from_input[0] + from_hidden[0])
        return *from_hidden[:2], self.project_hidden(params, r * h)[2]

    def init(self, key: Array) -> GatedParams:
        key, chrono_key = jax.random.split(key)
        params, bias = super().init(key), jnp.zeros((3, self.hidden))
        if self.chrono is not None:
            bias = bias.at[1].set(chrono_bias(chrono_key, self.hidden, self.chrono))
        return params.replace(bias=bias.ravel(), hidden_bias=params.bias)
