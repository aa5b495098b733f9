"""Settling the units of a general machine that the data leaves free."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains.kernel import Conditions, Noiseless, Rule
from jaxnn.energy.chains.samplers import Gibbs
from jaxnn.energy.chains.tile_kernel import TileKernel
from jaxnn.energy.units import Units, mean_state, off_value, random_states


@dataclass(frozen=True)
class _MeanField(Noiseless):
    """Each unit takes its mean given the others' means, which never lowers the bound on log p."""

    def decide(
        self, gap: Array, threshold: Array, old: Array, temperature: Array, units: Units
    ) -> Array:
        return mean_state((gap - threshold) / temperature.astype(gap.dtype), units)


def clamped_phase(
    key: Array,
    machine: Boltzmann,
    params: BoltzmannParams,
    v: Array,
    known: Array | None,
    temperatures: Array,
    mean_field: bool = False,
) -> Array:
    """Whole states for `v: [rows, visible]`, after a sweep at each of the temperatures."""
    if known is None and not machine.hidden:
        return v
    start_key, key = jax.random.split(key)
    state = random_states(start_key, (len(v), machine.size), machine.units, v.dtype)
    if mean_field:
        state = jnp.full_like(state, (1 + off_value(machine.units)) / 2)
    widen = (0, 0), (0, machine.hidden)
    clamp = jnp.pad(jnp.ones_like(v, bool) if known is None else known, widen)
    rule: Rule = _MeanField() if mean_field else Gibbs()
    conditions, first = (Conditions(), machine.visible) if known is None else (Conditions(clamp), 0)
    kernel = TileKernel(machine, params, conditions, rule, "colours", first)
    chains = kernel.enter(jnp.where(clamp, jnp.pad(v, widen), state))
    return kernel.leave(kernel.sweep_at_each(key, chains, temperatures))
