"""A whole sweep of a dense machine as one GPU kernel, with a warpgroup for each chain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.mosaic import pallas

MOST_SLOTS = 4096
"""A chain's units stay in registers."""
_THREADS = 128


def fused_sweep(
    decide: Callable[[Array, Array, Array, Array], Array],
    matrix: Array,
    turns: Array,
    chains: Array,
    biases: Array,
    thresholds: Array,
    temperature: Array,
) -> tuple[Array, Array]:
    """The chains `[slots, chains]` after these slots' turns, and the change of their energies.

    `decide(field, threshold, old, temperature)` gives a unit's new value. The biases and the
    thresholds have a row for each slot, and broadcast against the chains.
    """
    _, plgpu = pallas()
    (slots, count), padding = chains.shape, -len(chains) % _THREADS

    def by_chain(array: Array) -> Array:
        return jnp.pad(jnp.broadcast_to(array, chains.shape).T, ((0, 0), (0, padding)))

    def run_chain(w: Any, turns: Any, heat: Any, *arrays: Any) -> None:
        chain = lax.axis_index("chain")
        start, bias, threshold, end, change = (array.at[chain] for array in arrays)
        layout = plgpu.Layout.WG_STRIDED(start.shape, 1)
        places = plgpu.broadcasted_iota(jnp.int32, start.shape, 0, layout=layout)

        def update(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (s, total), slot = carry, turns[turn]
            field = jnp.sum(plgpu.load(w.at[slot], layout=layout, optimized=False) * s) + bias[slot]
            new = decide(field, threshold[slot], start[slot], heat[chain])
            return jnp.where(places == slot, new, s), total + (start[slot] - new) * field

        first = plgpu.load(start, layout=layout, optimized=False), jnp.float32(0)
        end[...], total = lax.fori_loop(0, len(turns), update, first)
        change[...] = jnp.full(change.shape, total)

    like = [
        jax.ShapeDtypeStruct((count, size), jnp.float32) for size in (slots + padding, _THREADS)
    ]
    end, change = plgpu.kernel(run_chain, out_type=like, grid=(count,), grid_names=("chain",))(
        jnp.pad(matrix, ((0, 0), (0, padding))),
        turns.astype(jnp.int32),
        jnp.broadcast_to(temperature.ravel(), count).astype(jnp.float32),
        *map(by_chain, (chains, biases, thresholds)),
    )
    return end[:, :slots].T, change[:, 0]
