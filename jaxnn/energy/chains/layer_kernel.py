"""Sweeps of an RBM: the whole hidden layer, then the whole visible one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core.arrays import add_bias, pad_to_cache_lines
from jaxnn.energy.chains.kernel import Conditions, Kernel, Rule
from jaxnn.energy.layers import TwoState, VisibleLayer
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.units import energy_gap


class LayerKernel(Kernel):
    """Chains are `(v, h)`. Visible units with more than two states are drawn outright."""

    def __init__(self, rbm: RBM, params: RBMParams, conditions: Conditions, rule: Rule) -> None:
        super().__init__(rbm, params, conditions)
        self.rule = rule
        self.up = _fields_through(params.weights, params.hidden_bias)
        # Without a column added, XLA would leave the transposition to every product.
        self.down = _fields_through(
            jnp.pad(params.weights.T, ((0, 0), (0, 1))), params.visible_bias
        )

    def enter(self, state: Array) -> tuple[Array, Array]:
        return state[:, : self.model.visible], state[:, self.model.visible :]

    def leave(self, chains: tuple[Array, Array]) -> Array:
        return jnp.concatenate(chains, axis=1)

    def sweep(
        self, key: Array, chains: tuple[Array, Array], temperature: Array
    ) -> tuple[tuple[Array, Array], None]:
        rbm, temperature = self.model, jnp.reshape(temperature, (-1, 1))
        clamp, evidence = ((None, None) if c is None else self.enter(c) for c in self.conditions)

        def draw(key: Array, layer: VisibleLayer, fields: Array, side: int) -> Array:
            old, extra, fixed = chains[side], evidence[side], clamp[side]
            fields = fields if extra is None else fields + extra
            if isinstance(layer, TwoState):
                thresholds = self.rule.thresholds(key, old, temperature)
                gap = energy_gap(fields, layer.units)
                new = self.rule.decide(gap, thresholds, old, temperature, layer.units)
            else:
                new = layer.draw(key, fields, temperature)
            return new if fixed is None else jnp.where(fixed, old, new)

        hidden_key, visible_key = jax.random.split(key)
        h = draw(hidden_key, rbm.hidden_layer, self.up(rbm.features(chains[0])), 1)
        v = draw(visible_key, rbm.visible_layer, self.down(h), 0)
        return (v, h), None


def _fields_through(weights: Array, bias: Array) -> Callable[[Array], Array]:
    """A layer's fields from the other's values, with the weights laid out once for all sweeps."""
    padded = pad_to_cache_lines(weights)
    return lambda x: add_bias((x.astype(padded.dtype) @ padded)[:, : len(bias)], bias)
