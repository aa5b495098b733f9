"""Gibbs and Metropolis: two rules by which a unit answers its gap, `E(off) − E(on)`."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.description import ComparedByValue
from jaxnn.core.random import draw_by_inversion
from jaxnn.energy.chains.fused_sweeps import FusedKernel, can_fuse
from jaxnn.energy.chains.kernel import Conditions, Kernel, KernelSampler, Model
from jaxnn.energy.chains.layer_kernel import LayerKernel
from jaxnn.energy.chains.tile_kernel import TileKernel
from jaxnn.energy.rbm import RBM
from jaxnn.energy.units import Units, switch, thermal_noise

Order: TypeAlias = Literal["colours", "sequential", "random"]

# Were a flip that costs nothing certain, a sweep could undo the last one for ever.
_FREE_FLIP_CHANCE = 0.9


@dataclass(frozen=True, eq=False)
class Gibbs(ComparedByValue, KernelSampler):
    """The heat bath: each unit turns on with probability `σ(gap / T)`.

    Args:
        order: with `"colours"`, units that share no edge go together: those of one colour of the
            graph, or of one layer of an RBM. `"sequential"` and `"random"` take one unit at a
            time, in order or in a new order at each sweep.
        fused: on a Hopper GPU, make many sweeps of a dense float32 machine in one kernel.
    """

    order: Order = "colours"
    fused: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.order not in get_args(Order):
            raise ValueError(f"order must be one of {get_args(Order)}, got {self.order!r}.")

    def kernel(self, model: Model, params: PyTree, conditions: Conditions) -> Kernel:
        if not isinstance(model, RBM):
            kind = FusedKernel if self.fused and can_fuse(model, params) else TileKernel
            return kind(model, params, conditions, self, self.order)
        if self.order == "random":
            raise ValueError("An RBM's layers take turns. For a random order, use to_boltzmann.")
        return LayerKernel(model, params, conditions, self)

    def thresholds(self, key: Array, old: Array, temperature: Array) -> Array:
        """The gap above which each unit turns on."""
        return thermal_noise(key, old.shape, temperature, old.dtype)

    def decide(
        self, gap: Array, threshold: Array, old: Array, temperature: Array, units: Units
    ) -> Array:
        """The units' new values."""
        return switch(gap - threshold, old, units)


class Metropolis(Gibbs):
    """Each unit flips with probability `min(1, exp(−ΔE / T))`, and 0.9 where `ΔE = 0`.

    It flips more often than the heat bath does, and so anneals in fewer sweeps.
    """

    def thresholds(self, key: Array, old: Array, temperature: Array) -> Array:
        affordable = -temperature * draw_by_inversion(key, jnp.log, old.shape, old.dtype)
        return jnp.where(old == 1, affordable, -affordable).astype(old.dtype)

    def decide(
        self, gap: Array, threshold: Array, old: Array, temperature: Array, units: Units
    ) -> Array:
        stays = (gap == 0) & (jnp.abs(threshold) < -math.log(_FREE_FLIP_CHANCE) * temperature)
        return switch(jnp.where(stays, 0, gap - threshold), old, units)
