"""Parallel tempering, with swaps that alternate (Syed et al. 2022) and a ladder that adapts."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.checks import check_count, check_values
from jaxnn.energy.chains.kernel import Conditions, Kernel, KernelSampler, Model
from jaxnn.energy.chains.samplers import Gibbs

_AS_GOOD_AS_INFINITE = 1e30


class Swaps(NamedTuple):
    """The info of a sweep, from the coldest rung to the hottest."""

    rates: Array
    """The chance of a swap between each rung and the next, `[rungs − 1]`."""
    ladder: Array
    """Each rung's inverse temperature as a share of the coldest's, `[rungs]`."""


@dataclass(frozen=True)
class ParallelTempering(KernelSampler):
    """Each chain has a copy on every rung of a ladder of temperatures, and neighbours swap.

    A barrier that a cold chain cannot cross is crossed higher up. The coldest rung has the
    temperature asked for, and is what is returned. During the warm-up the rungs move until all
    swaps are equally likely.

    Args:
        rungs: how many temperatures.
        sampler: `Gibbs` or `Metropolis`, for the sweeps between swaps.
        hottest: the top rung's temperature as a multiple of the coldest's; by default infinite.
    """

    rungs: int = 8
    sampler: Gibbs = Gibbs()
    hottest: float | None = None

    def __post_init__(self) -> None:
        check_count("rungs", self.rungs, minimum=2)
        if type(self.sampler).step is not KernelSampler.step or not isinstance(self.sampler, Gibbs):
            raise TypeError(f"sampler must be Gibbs or Metropolis, got {self.sampler!r}.")
        if self.hottest is not None:
            rule = "it must be finite and above 1"
            check_values("hottest", self.hottest, lambda t: np.isfinite(t) & (t > 1), rule)

    def kernel(self, model: Model, params: PyTree, conditions: Conditions) -> Kernel:
        if model.units == "gaussian" and self.hottest is None:
            raise ValueError("Gaussian units have no infinite temperature: set hottest.")
        return _TemperedKernel(self, model, params, conditions)


class _Ladders(NamedTuple):
    copies: PyTree
    """The inner kernel's chains, `rungs × chains` of them."""
    rung: Array
    """Where each copy stands, `[rungs, chains]`. Swapping these is cheaper than moving states."""
    ladder: Array
    parity: Array


class _TemperedKernel(Kernel):
    def __init__(
        self, options: ParallelTempering, model: Model, params: PyTree, conditions: Conditions
    ) -> None:
        super().__init__(model, params, conditions)
        self.rungs, self.top = options.rungs, 1 / (options.hottest or np.inf)
        self.inner = options.sampler.kernel(model, params, jax.tree.map(self._copy, conditions))

    def enter(self, state: Array) -> _Ladders:
        rung = jnp.broadcast_to(jnp.arange(self.rungs)[:, None], (self.rungs, len(state)))
        ladder = jnp.linspace(1, self.top, self.rungs, dtype=jnp.promote_types(state.dtype, "f"))
        return _Ladders(self.inner.enter(self._copy(state)), rung, ladder, jnp.zeros((), int))

    def leave(self, chains: _Ladders) -> Array:
        states = self.inner.leave(chains.copies).reshape(*chains.rung.shape, -1)
        return jnp.take_along_axis(states, chains.rung.argmin(0)[None, :, None], axis=0)[0]

    def store(self, chains: _Ladders) -> _Ladders:
        return chains._replace(copies=self.inner.store(chains.copies))

    def restore(self, stored: _Ladders) -> _Ladders:
        return stored._replace(copies=self.inner.restore(stored.copies))

    def sweep(self, key: Array, chains: _Ladders, temperature: Array) -> tuple[_Ladders, Swaps]:
        copies, rung, ladder, parity = chains
        sweep_key, swap_key = jax.random.split(key)
        heat = jnp.where(ladder > 0, temperature / ladder, _AS_GOOD_AS_INFINITE)
        heat = jnp.minimum(heat, _AS_GOOD_AS_INFINITE)
        copies, _ = self.inner.sweep(sweep_key, copies, heat[rung].ravel())

        energies = self.inner.energy(copies).reshape(rung.shape)
        by_rung = jnp.zeros_like(energies).at[rung, jnp.arange(rung.shape[1])[None]].set(energies)
        gain = jnp.diff(ladder)[:, None] * jnp.diff(by_rung, axis=0)
        chances = jnp.where(gain >= 0, 1, jnp.exp(gain / temperature))
        has_turn = (jnp.arange(self.rungs - 1) % 2 == parity)[:, None]
        swaps = (has_turn & (jax.random.uniform(swap_key, chances.shape) < chances)).astype(int)
        moves = jnp.pad(swaps, ((0, 1), (0, 0))) - jnp.pad(swaps, ((1, 0), (0, 0)))
        rung += jnp.take_along_axis(moves, rung, axis=0)
        return _Ladders(copies, rung, ladder, 1 - parity), Swaps(chances.mean(1), ladder)

    def adapt(self, chains: _Ladders, info: Swaps, sweeps_done: Array) -> _Ladders:
        """Widen each gap whose swaps are likelier than those above it (Vousden et al. 2016)."""
        # Rescaled so that the top rung is at infinity, which no other can then pass.
        heat = (1 - self.top) / (chains.ladder[:-1] - self.top)
        gaps = jnp.diff(heat) * jnp.exp(-3 * jnp.diff(info.rates) / jnp.sqrt(sweeps_done + 10))
        gaps = jnp.clip(gaps, 1e-4 * heat[:-1], 1e4 if self.top else 1e20)
        inner = self.top + (1 - self.top) / (1 + jnp.cumsum(gaps))
        return chains._replace(ladder=chains.ladder.at[1:-1].set(inner.astype(chains.ladder.dtype)))

    def _copy(self, rows: Array) -> Array:
        return jnp.tile(rows, (self.rungs, 1))
