"""Many sweeps of a dense machine in one GPU kernel, with a warpgroup for each chain."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.mosaic import pallas, platform_obstacle
from jaxnn.core.substitution import substitute
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains.tile_kernel import Moved, TileKernel, answer_field
from jaxnn.energy.units import off_value

# A chain's units stay in registers.
_MOST_UNITS, _THREADS = 4096, 128
# The noise of all of a call's sweeps is drawn before it, and the states are kept after each.
_MOST_SWEEPS, _MOST_UPDATES = 32, 2**24


def can_fuse(machine: Boltzmann, params: BoltzmannParams) -> bool:
    """Whether the kernel can sweep this machine here."""
    fits = not machine.is_sparse and machine.size <= _MOST_UNITS
    return fits and params.biases.dtype == "float32" and not platform_obstacle()


class FusedKernel(TileKernel):
    """The same draws and the same rule. Where the GPU kernel cannot run, the plain sweeps do."""

    def stride(self, chains: Array) -> int:
        return max(1, min(_MOST_SWEEPS, _MOST_UPDATES // chains.size))

    def sweep(self, key: Array, chains: Array, temperature: Array) -> tuple[Array, Moved]:
        swept = self.sweeps(key[None], chains, jnp.asarray(temperature)[None])
        return jax.tree.map(lambda a: a[0], swept)

    def sweeps(self, keys: Array, chains: Array, temperatures: Array) -> tuple[Array, Moved]:
        (group,), units = self.tiling.groups, self.model.units

        def draw(key: Array, heat: Array) -> tuple[Array, Array]:
            # A threshold may depend on a unit's old value, which only the kernel will know.
            (orders, if_off), (_, if_on) = (
                self.draw_sweep(key, jnp.full_like(chains, value), heat)
                for value in (off_value(units), 1)
            )
            # The units of a tile give the same result one after another as together.
            turns = orders[0][:, None] * group.rows + jnp.arange(group.rows)[None]
            return turns.ravel(), jnp.stack([if_off, if_on])

        heats = temperatures.reshape(len(keys), 1, -1)
        turns, thresholds = jax.vmap(draw)(keys, heats)
        tiled = TileKernel(self.model, self.params, self.conditions, self.rule, self.order)
        plain = functools.partial(tiled.sweeps, keys, chains, temperatures)
        kernel = functools.partial(_run, functools.partial(answer_field, self.rule, units))
        return substitute(
            "cuda", plain, kernel, self.matrix, turns, chains, self.biases, thresholds, heats
        )


def _run(
    decide: Callable[[Array, Array, Array, Array], Array],
    matrix: Array,
    turns: Array,
    chains: Array,
    biases: Array,
    thresholds: Array,
    temperatures: Array,
) -> tuple[Array, Moved]:
    """What `sweeps` returns.

    Args:
        decide: `(field, threshold, old, temperature) -> new`.
        turns: the slots in their order, `[sweeps, slots]`.
        thresholds: for a unit that was off and for one that was on, `[sweeps, 2, slots, chains]`.
    """
    _, plgpu = pallas()
    (sweeps, slots), count = turns.shape, chains.shape[1]
    padding = (0, 0), (0, -slots % _THREADS)

    def by_chain(array: Array) -> Array:
        return jnp.moveaxis(jnp.broadcast_to(array, (*array.shape[:-1], count)), -1, 0)

    def run_chain(w: Any, turns: Any, *arrays: Any) -> None:
        start, bias, threshold, heat, states, change = (
            a.at[lax.axis_index("chain")] for a in arrays
        )
        layout = plgpu.Layout.WG_STRIDED(start.shape, 1)
        places = plgpu.broadcasted_iota(jnp.int32, start.shape, 0, layout=layout)
        load = functools.partial(plgpu.load, layout=layout, optimized=False)

        def update(sweep: Array, turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (s, total), slot = carry, turns[sweep, turn]
            field, old = jnp.sum(load(w.at[slot]) * s) + bias[slot], states[sweep, slot]
            own = jnp.where(old == 1, threshold[sweep, 1, slot], threshold[sweep, 0, slot])
            new = decide(field, own, old, heat[sweep, 0])
            return jnp.where(places == slot, new, s), total + (old - new) * field

        def make_sweep(sweep: Array, s: Array) -> Array:
            s, total = lax.fori_loop(
                0, slots, functools.partial(update, sweep), (s, jnp.float32(0))
            )
            states[sweep + 1], change[sweep] = s, jnp.full(_THREADS, total)
            return s

        states[0] = first = load(start)
        lax.fori_loop(0, sweeps, make_sweep, first)

    shapes = (count, sweeps + 1, slots + padding[1][1]), (count, sweeps, _THREADS)
    like = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    states, changes = plgpu.kernel(run_chain, out_type=like, grid=(count,), grid_names=("chain",))(
        jnp.pad(matrix, padding),
        turns.astype(jnp.int32),
        jnp.pad(chains.T, padding),
        *map(by_chain, (biases, thresholds, temperatures.astype(jnp.float32))),
    )
    return jnp.moveaxis(states[:, 1:, :slots], 0, -1), Moved(changes[..., 0].T)
