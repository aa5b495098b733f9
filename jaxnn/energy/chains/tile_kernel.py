"""Sweeps of a general Boltzmann machine. Units that are coupled are never updated together."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains import tiling
from jaxnn.energy.chains.kernel import Conditions, Kernel, Rule
from jaxnn.energy.colouring import adjacency
from jaxnn.energy.units import energy_gap

# XLA's CPU code for a sum that is written out beats its reduction, but compiles for each term.
_LONGEST_WRITTEN_SUM = 64

_rows = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
_set_rows = functools.partial(lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)
_entry = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


class Moved(NamedTuple):
    """The info of a sweep."""

    energy_change: Array


class TileKernel(Kernel):
    """Chains are `[slots, chains]`, so that a unit's values in all chains lie together.

    Args:
        order: `"colours"`, or one unit at a time in `"sequential"` or `"random"` order.
        first: the units before this one are left as they are, at no cost.
    """

    def __init__(
        self,
        machine: Boltzmann,
        params: BoltzmannParams,
        conditions: Conditions,
        rule: Rule,
        order: str,
        first: int = 0,
    ) -> None:
        super().__init__(machine, params, conditions)
        self.rule, self.order, self.first = rule, order, first
        self.tiling = (tiling.by_colour if order == "colours" else tiling.one_by_one)(
            machine, first
        )
        self.sums = [self._neighbour_sums(group) for group in self.tiling.groups]
        biases, (clamp, evidence) = params.biases[None], conditions
        self.biases = self.enter(biases if evidence is None else biases + evidence)
        self.clamp = None if clamp is None else self.enter(clamp)
        start = self.tiling.groups[0].start
        self.updated = slice(start, start + sum(g.tiles * g.rows for g in self.tiling.groups))

    def enter(self, state: Array) -> Array:
        if self.tiling.units is None:
            return state.T
        return state.T.at[_indices(self.tiling.units)].get(mode="fill", fill_value=0)

    def leave(self, chains: Array) -> Array:
        return chains.T if self.tiling.slots is None else _take(chains, self.tiling.slots).T

    def sweep(self, key: Array, chains: Array, temperature: Array) -> tuple[Array, Moved]:
        units, updated = self.model.units, self.updated
        temperature = jnp.reshape(temperature, (1, -1))
        order_key, key = jax.random.split(key) if self.order == "random" else (None, key)
        # Each unit has one turn, so all that does not depend on the others is settled here.
        old, biases = chains[updated], self.biases[updated]
        thresholds = self.rule.thresholds(key, old, temperature)
        if self.clamp is not None:
            stay = jnp.where(old == 1, -jnp.inf, jnp.inf)
            thresholds = jnp.where(self.clamp[updated], stay, thresholds)

        def update(group: tiling.Group, sums: Callable, carry: tuple, tile: Array) -> tuple:
            (s, all_fields), slot = carry, group.start + tile * group.rows
            own = functools.partial(_rows, start_index=slot - updated.start, slice_size=group.rows)
            # Read back, or XLA would add the neighbours up once for each use.
            all_fields = _set_rows(all_fields, sums(tile, s) + own(biases), slot - updated.start)
            fields = own(all_fields)
            new = self.rule.decide(
                energy_gap(fields, units), own(thresholds), own(old), temperature, units
            )
            return (_set_rows(s, new, slot), all_fields), None

        carry = chains, jnp.zeros_like(old)
        for group, sums in zip(self.tiling.groups, self.sums, strict=True):
            tiles = jnp.arange(group.tiles, dtype=jnp.int32)
            tiles = tiles if order_key is None else jax.random.permutation(order_key, tiles)
            carry, _ = lax.scan(functools.partial(update, group, sums), carry, tiles)
        chains, fields = carry
        return chains, Moved(_sum_slots((old - chains[updated]) * fields))

    def energy(self, chains: Array) -> Array:
        if self.first or self.order != "colours":
            return super().energy(chains)
        with jax.default_matmul_precision("highest"):
            if self.model.is_sparse:
                by_group = [
                    lax.map(functools.partial(sums, s=chains), jnp.arange(group.tiles))
                    for group, sums in zip(self.tiling.groups, self.sums, strict=True)
                ]
                fields = jnp.concatenate([f.reshape(-1, chains.shape[1]) for f in by_group])
            else:
                fields = self._matrix @ chains
        return -_sum_slots(chains * (fields / 2 + self.biases))

    def _neighbour_sums(self, group: tiling.Group) -> Callable[..., Array]:
        """`(tile, s) -> Σ_j w_ij·s_j` for the tile's units, `[rows, chains]`."""
        if not self.model.is_sparse:
            w = self._matrix = self.enter(self.enter(self.model.to_matrix(self.params)[0]))
            return lambda tile, s: _rows(w, group.start + tile * group.rows, group.rows) @ s
        couplings = jnp.pad(self.params.couplings, (1, 0))
        if group.neighbours is None or group.edges is None:
            return _one_sparse_unit(self.model, couplings, group.start)
        weights, neighbours = _take(couplings, group.edges), _indices(group.neighbours)

        def sums(tile: Array, s: Array) -> Array:
            w, values = _entry(weights, tile), _take(s, _entry(neighbours, tile))
            if len(w) > _LONGEST_WRITTEN_SUM:
                return jnp.einsum("dr,drc->rc", w, values)
            return functools.reduce(jnp.add, [w[d, :, None] * values[d] for d in range(len(w))])

        return sums


def _one_sparse_unit(machine: Boltzmann, couplings: Array, first: int) -> Callable[..., Array]:
    links = adjacency(machine.size, machine.edges)
    bounds, neighbours = _indices(links.indptr), _indices(np.pad(links.indices, (0, 1)))
    weights = _take(couplings, np.pad(links.data, (0, 1)))

    def sums(tile: Array, s: Array) -> Array:
        def add(entry: Array, total: Array) -> Array:
            return total + weights[entry] * _rows(s, neighbours[entry], 1)

        return lax.fori_loop(bounds[first + tile], bounds[first + tile + 1], add, 0 * s[:1])

    return sums


def _indices(array: np.ndarray | Array) -> Array:
    # The barrier stops XLA from folding arithmetic on them, which would take it seconds.
    return lax.optimization_barrier(array) if isinstance(array, np.ndarray) else array


def _take(array: Array, indices: np.ndarray | Array) -> Array:
    return array.at[_indices(indices)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _sum_slots(x: Array) -> Array:
    return jnp.matmul(jnp.ones(len(x), x.dtype), x, precision="highest")  # faster than a reduction
