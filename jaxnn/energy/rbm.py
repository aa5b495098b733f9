"""The restricted Boltzmann machine."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxnn.core.arrays import add_bias
from jaxnn.core.checks import check_count, check_last_axis, check_params, check_values
from jaxnn.energy.units import Units, check_states, energy_gap, off_value


class RBMParams(struct.PyTreeNode):
    """The couplings between the two layers, and each layer's biases."""

    weights: Float[Array, "visible hidden"]
    visible_bias: Float[Array, " visible"]
    hidden_bias: Float[Array, " hidden"]


@dataclass(frozen=True)
class RBM:
    """A Boltzmann machine with no couplings within a layer (Smolensky 1986).

        E(v, h) = −v·W·h − a·v − b·h

    A binary RBM reads visible values between 0 and 1 as probabilities.

    >>> rbm = RBM(visible=6, hidden=2)
    >>> rbm.hidden_probabilities(rbm.init(jax.random.key(0)), jnp.zeros(6)).tolist()
    [0.5, 0.5]
    """

    visible: int
    hidden: int
    units: Units = "binary"

    def __post_init__(self) -> None:
        check_count("visible", self.visible)
        check_count("hidden", self.hidden)
        off_value(self.units)

    @property
    def size(self) -> int:
        """The number of units."""
        return self.visible + self.hidden

    def init(self, key: Array) -> RBMParams:
        """Small weights and zero biases."""
        weights = 0.01 * jax.random.normal(key, (self.visible, self.hidden))
        return RBMParams(weights, jnp.zeros(self.visible), jnp.zeros(self.hidden))

    def energy(self, params: RBMParams, s: ArrayLike) -> Array:
        """`E(v, h)` of states `[..., visible + hidden]`, the visible units first."""
        check_last_axis("s", s, self.size, "For the visible units alone, use free_energy.")
        self.check_activities("s", s)
        return self._energy(params, jnp.asarray(s))

    def free_energy(self, params: RBMParams, v: ArrayLike) -> Array:
        """`F(v) = −log Σ_h exp(−E(v, h))`, from `[..., visible]` to `[...]`.

        For binary units that is `−a·v − Σ_j softplus(v·W_j + b_j)`.
        """
        self.check_activities("v", v)
        return self._free_energy(params, jnp.asarray(v))

    def hidden_probabilities(self, params: RBMParams, v: ArrayLike) -> Array:
        """`p(h_j on | v)`, from `[..., visible]` to `[..., hidden]`."""
        self.check_activities("v", v)
        return jax.nn.sigmoid(energy_gap(self.hidden_fields(params, v), self.units))

    def visible_probabilities(self, params: RBMParams, h: ArrayLike) -> Array:
        """`p(v_i on | h)`, from `[..., hidden]` to `[..., visible]`."""
        self.check_activities("h", h)
        return jax.nn.sigmoid(energy_gap(self.visible_fields(params, h), self.units))

    @functools.partial(jax.jit, static_argnums=0)
    def hidden_fields(self, params: RBMParams, v: ArrayLike) -> Array:
        """`v·W + b`."""
        check_params(self, params)
        check_last_axis("v", v, self.visible, "Flatten each example to one vector.")
        return add_bias(jnp.asarray(v, params.weights.dtype) @ params.weights, params.hidden_bias)

    @functools.partial(jax.jit, static_argnums=0)
    def visible_fields(self, params: RBMParams, h: ArrayLike) -> Array:
        """`h·Wᵀ + a`."""
        check_params(self, params)
        check_last_axis("h", h, self.hidden)
        sums = jnp.inner(jnp.asarray(h, params.weights.dtype), params.weights)
        return add_bias(sums, params.visible_bias)

    def log_sum_over_layer(self, fields: Array) -> Array:
        """`log Σ_s exp(fields·s)` over all states of a layer, which factorises by unit."""
        return jnp.logaddexp(fields, off_value(self.units) * fields).sum(-1)

    def check_activities(self, name: str, x: ArrayLike) -> None:
        """Require spins of ±1, or binary values from 0 to 1."""
        if self.units == "spin":
            check_states(name, x, self.units)
        else:
            rule = "binary units take values from 0 to 1: scale the data"
            check_values(name, x, lambda x: (x >= 0) & (x <= 1), rule)

    @functools.partial(jax.jit, static_argnums=0)
    def _energy(self, params: RBMParams, s: Array) -> Array:
        v, h = jnp.split(s.astype(params.weights.dtype), [self.visible], axis=-1)
        with jax.default_matmul_precision("highest"):
            return -jnp.sum(self.hidden_fields(params, v) * h, axis=-1) - v @ params.visible_bias

    @functools.partial(jax.jit, static_argnums=0)
    def _free_energy(self, params: RBMParams, v: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            fields = self.hidden_fields(params, v)
            return -self.log_sum_over_layer(fields) - v.astype(fields.dtype) @ params.visible_bias
