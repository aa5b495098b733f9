"""Sweeps of a general Boltzmann machine. Units that are coupled are never updated together."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.one_kernel import in_one_kernel
from jaxnn.core.substitution import in_turn_under_vmap
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains import neighbours
from jaxnn.energy.chains.kernel import Conditions, Kernel, Rule
from jaxnn.energy.chains.neighbours import Sums, as_indices, rows_of, set_rows, take
from jaxnn.energy.chains.tiling import (
    Group,
    Tiling,
    choose_tiling,
    on_a_cpu,
    stored_tiling,
    vector_lanes,
)
from jaxnn.energy.units import Units, energy_gap

# Where units have this many neighbours, it pays to fill a CPU's last vector with idle chains.
_MANY_TERMS = 16
# Under `vmap`, a CPU launches each unit's update by itself. That pays only for many small members.
_FEW_MEMBERS, _MANY_SLOTS, _MANY_CHAINS = 8, 64, 64


class _Given(NamedTuple):
    """What does not depend on the other units' updates, for each slot and chain."""

    biases: Array
    thresholds: Array
    old: Array


class Moved(NamedTuple):
    """The info of a sweep."""

    energy_change: Array


class TileKernel(Kernel):
    """Chains are `[slots, chains]`, so that a unit's values in all chains lie together.

    Args:
        order: `"colours"`, or one unit at a time in `"sequential"` or `"random"` order.
        first: the units before this one are left as they are, at no cost.
        lone: there is one chain, so vectors are to be filled with units.
    """

    def __init__(
        self,
        machine: Boltzmann,
        params: BoltzmannParams,
        conditions: Conditions,
        rule: Rule,
        order: str,
        first: int = 0,
        lone: bool = False,
    ) -> None:
        super().__init__(machine, params, conditions)
        self.rule, self.order, self.first = rule, order, first
        self.tiling = choose_tiling(machine, order, first, lone)
        if machine.is_sparse:
            sums = functools.partial(neighbours.by_lists, machine, params.couplings)
        else:
            self.matrix = self.enter(self.enter(machine.to_matrix(params)[0]))
            sums = functools.partial(neighbours.by_matrix, self.matrix)
        self.sums = list(map(sums, self.tiling.groups))
        has_many_terms = 2 * machine.edge_count >= _MANY_TERMS * machine.size
        self.lanes = vector_lanes() if on_a_cpu() and has_many_terms else 1
        biases, (clamp, evidence) = params.biases[None], conditions
        self.biases = self.enter(biases if evidence is None else biases + evidence)
        self.clamp = None if clamp is None else self.enter(clamp)
        start = self.tiling.groups[0].start
        self.updated = slice(start, start + sum(g.tiles * g.rows for g in self.tiling.groups))

    def for_one_chain(self) -> Kernel:
        arguments = self.model, self.params, self.conditions, self.rule, self.order, self.first
        return TileKernel(*arguments, lone=True) if self.model.is_sparse else self

    def enter(self, state: Array) -> Array:
        return _into_slots(self.tiling, state)

    def leave(self, chains: Array) -> Array:
        return _out_of_slots(self.tiling, chains)

    def store(self, chains: Array) -> Array:
        return _into_slots(stored_tiling(self.model, self.order), self.leave(chains))

    def restore(self, stored: Array) -> Array:
        return self.enter(_out_of_slots(stored_tiling(self.model, self.order), stored))

    def sweep(self, key: Array, chains: Array, temperature: Array) -> tuple[Array, Moved]:
        (slots, count), run = chains.shape, functools.partial(self._sweep, key, chains, temperature)
        if not on_a_cpu():
            return run()
        fills_vectors = count >= _MANY_CHAINS or (count == 1 and self.model.is_sparse)
        is_large = fills_vectors and slots >= _MANY_SLOTS
        return in_turn_under_vmap(run, math.inf if is_large else _FEW_MEMBERS)

    def _sweep(self, key: Array, chains: Array, temperature: Array) -> tuple[Array, Moved]:
        updated, temperature = self.updated, jnp.reshape(temperature, (1, -1))
        orders, thresholds = self.draw_sweep(key, chains[updated], temperature)
        count, widen = chains.shape[1], functools.partial(_widen, self.lanes)
        chains, temperature = widen(chains), widen(temperature)
        given = _Given(widen(self.biases[updated]), widen(thresholds), chains[updated])

        walk = self._walk_blocks if self.tiling.in_blocks else self._walk
        change = jnp.zeros_like(chains[0])
        for group, sums, tiles in zip(self.tiling.groups, self.sums, orders, strict=True):
            own = _part(given, group.start - updated.start, group.tiles * group.rows)
            chains, by_group = walk(group, sums, tiles, chains, own, temperature)
            change += by_group
        return chains[:, :count], Moved(change[:count])

    def draw_sweep(self, key: Array, old: Array, temperature: Array) -> tuple[list[Array], Array]:
        """The order of each group's tiles, and the thresholds of the updated slots.

        Each unit has one turn, so all that does not depend on the others is settled beforehand.
        """
        turns, groups = self.tiling.turns, self.tiling.groups
        orders = [jnp.arange(g.tiles) if turns is None else as_indices(turns) for g in groups]
        if self.order == "random":
            order_key, key = jax.random.split(key)
            orders = [jax.random.permutation(order_key, tiles) for tiles in orders]
        thresholds = self.rule.thresholds(key, old, temperature)
        if self.clamp is not None:
            stay = jnp.where(old == 1, -jnp.inf, jnp.inf)
            thresholds = jnp.where(self.clamp[self.updated], stay, thresholds)
        return orders, thresholds

    def energy(self, chains: Array) -> Array:
        if self.first:
            return super().energy(chains)
        with jax.default_matmul_precision("highest"):
            if self.model.is_sparse:
                by_group = zip(self.tiling.groups, self.sums, strict=True)
                fields = jnp.concatenate([_all_sums(*both, chains) for both in by_group])
            else:
                fields = self.matrix @ chains
            # A product is faster than a reduction.
            return -jnp.ones(len(chains), chains.dtype) @ (chains * (fields / 2 + self.biases))

    def _walk(
        self, group: Group, sums: Sums, tiles: Array, s: Array, given: _Given, temperature: Array
    ) -> tuple[Array, Array]:
        """Update these tiles in turn; return the chains, and the change of each one's energy."""

        def update(carry: tuple[Array, Array], tile: Array) -> tuple[tuple[Array, Array], None]:
            (s, change), (biases, thresholds, old) = carry, _part(given, tile * rows, rows)
            fields = sums(tile, s) + biases
            new = answer_field(self.rule, self.model.units, fields, thresholds, old, temperature)
            s = set_rows(s, new, group.start + tile * rows)
            return (s, change + (old - new) * fields), None

        rows = group.rows
        s, change = in_one_kernel(lambda: lax.scan(update, (s, jnp.zeros_like(s[:rows])), tiles)[0])
        return s, change.sum(0)

    def _walk_blocks(
        self, group: Group, sums: Sums, tiles: Array, s: Array, given: _Given, temperature: Array
    ) -> tuple[Array, Array]:
        """A block is a small machine of its own, to whose biases one product adds all the rest."""
        rows, singly = group.rows, Group(0, group.rows, 1)

        def update(s: Array, tile: Array) -> tuple[Array, Array]:
            start = tile * rows
            own = _part(given, start, rows)
            if rows < len(s):
                s = set_rows(s, jnp.zeros_like(own.old), start)
                own = own._replace(biases=own.biases + sums(tile, s))
            within = lax.dynamic_slice(self.matrix, (start, start), (rows, rows))
            block, change = self._walk(
                singly,
                neighbours.by_matrix(within, singly),
                jnp.arange(rows),
                own.old,
                own,
                temperature,
            )
            return set_rows(s, block, start), change

        s, changes = lax.scan(update, s, tiles)
        return s, changes.sum(0)


def answer_field(
    rule: Rule, units: Units, field: Array, threshold: Array, old: Array, heat: Array
) -> Array:
    """The new values of units that feel this field."""
    return rule.decide(energy_gap(field, units), threshold, old, heat, units)


def _widen(lanes: int, array: Array) -> Array:
    """Zero columns up to a multiple of `lanes`. A single column broadcasts, or is a lone chain."""
    columns = array.shape[1]
    return array if columns == 1 else jnp.pad(array, ((0, 0), (0, -columns % lanes)))


def _into_slots(tiling: Tiling, state: Array) -> Array:
    if tiling.units is None:
        return state.T
    return state.T.at[as_indices(tiling.units)].get(mode="fill", fill_value=0)


def _out_of_slots(tiling: Tiling, chains: Array) -> Array:
    return chains.T if tiling.slots is None else take(chains, tiling.slots).T


def _part(given: _Given, start: Array | int, rows: int) -> _Given:
    return _Given(*(rows_of(array, start, rows) for array in given))


def _all_sums(group: Group, sums: Sums, s: Array) -> Array:
    tiles = jnp.arange(group.tiles)
    return in_one_kernel(lambda: lax.map(lambda t: sums(t, s), tiles)).reshape(-1, s.shape[1])
