"""Paths from a distribution whose Z is known, at β = 0, to a machine's own, at β = 1."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.arrays import add_bias
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains.clamped import clamped_phase
from jaxnn.energy.chains.kernel import Conditions
from jaxnn.energy.chains.samplers import Gibbs
from jaxnn.energy.chains.tile_kernel import TileKernel
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.units import random_states


class MachinePath:
    """`p_β(s) ∝ exp(−β·E(s))`, from the uniform distribution."""

    def __init__(self, machine: Boltzmann, params: BoltzmannParams) -> None:
        self.machine, self.params = machine, params
        self.kernel = TileKernel(machine, params, Conditions(), Gibbs(), "colours")
        self.log_z = machine.size * math.log(2)
        """At β = 0."""

    def draw(self, key: Array, runs: int) -> PyTree:
        """Exact samples at β = 0."""
        shape = runs, self.machine.size
        return self.kernel.enter(
            random_states(key, shape, self.machine.units, self.params.biases.dtype)
        )

    def at_data(self, key: Array, v: Array) -> PyTree:
        """Chains that start at these visible patterns."""
        return self.kernel.enter(
            clamped_phase(key, self.machine, self.params, v, None, jnp.ones(10))
        )

    def log_ratio(self, chains: PyTree, old: Array, new: Array) -> Array:
        """How much each chain's log-weight rises from one β to another."""
        return (old - new) * self.kernel.energy(chains)

    def move(self, key: Array, chains: PyTree, beta: Array) -> PyTree:
        """A sweep that leaves `p_β` as it is."""
        return self.kernel.sweep(key, chains, 1 / jnp.maximum(beta, 1e-30))[0]


class RBMPath:
    """From independent visible units with the fields `base` (Salakhutdinov and Murray 2008).

    The chains are the visible units alone, since the hidden ones are summed out.
    """

    def __init__(self, rbm: RBM, params: RBMParams, base: Array) -> None:
        self.rbm, self.params, self.base = rbm, params, base
        self.log_z = rbm.visible_layer.log_sum(base).sum() + rbm.hidden * math.log(2)

    def draw(self, key: Array, runs: int) -> Array:
        return self.rbm.visible_layer.draw(key, jnp.tile(self.base, (runs, 1)))

    def at_data(self, key: Array, v: Array) -> Array:
        return v

    def log_ratio(self, v: Array, old: Array, new: Array) -> Array:
        rbm, params = self.rbm, self.params
        fields, log_sum = rbm.hidden_fields(params, v), rbm.hidden_layer.log_sum
        own = rbm.features(v) @ (params.visible_bias - self.base)
        return (new - old) * own + (log_sum(new * fields) - log_sum(old * fields)).sum(-1)

    def move(self, key: Array, v: Array, beta: Array) -> Array:
        rbm, (hidden_key, visible_key) = self.rbm, jax.random.split(key)
        h = rbm.hidden_layer.draw(hidden_key, beta * rbm.hidden_fields(self.params, v))
        fields = add_bias(beta * rbm.visible_fields(self.params, h), (1 - beta) * self.base)
        return rbm.visible_layer.draw(visible_key, fields)
