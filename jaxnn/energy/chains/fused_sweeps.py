"""Many sweeps of a dense machine in one GPU kernel.

A warp keeps every unit's field in its registers, for a chain or two. The units take their turns in
blocks of 32, one to a lane, and each adds its change, times its row of weights, to all the fields.
"""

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

_MOST_UNITS = 4096
_WARPS, _LANES, _VECTOR = 4, 32, 4
# The noise of all of a call's sweeps is drawn before it, and the states are kept after each.
# Each call sums the fields afresh, so their rounding builds up over no more sweeps than these.
_MOST_SWEEPS, _MOST_UPDATES = 32, 2**24
# Turns that are written out together, so that their rows are fetched ahead.
_TURNS_AT_ONCE = 8
# Two chains share each row that a warp reads, while its registers hold the fields of both.
_MOST_UNITS_FOR_TWO = 2048


def can_fuse(machine: Boltzmann, params: BoltzmannParams) -> bool:
    """Whether the kernel can sweep this machine here."""
    fits = not machine.is_sparse and machine.size <= _MOST_UNITS
    return fits and params.biases.dtype == "float32" and not platform_obstacle()


class FusedKernel(TileKernel):
    """The same draws and the same rule. Where the GPU kernel cannot run, the plain sweeps do."""

    def stride(self, chains: Array) -> int:
        return (
            1 if self.order == "random" else max(1, min(_MOST_SWEEPS, _MOST_UPDATES // chains.size))
        )

    def sweep(self, key: Array, chains: Array, temperature: Array) -> tuple[Array, Moved]:
        swept = self.sweeps(key[None], chains, jnp.asarray(temperature)[None])
        return jax.tree.map(lambda a: a[0], swept)

    def sweeps(self, keys: Array, chains: Array, temperatures: Array) -> tuple[Array, Moved]:
        """In a random order, there may be only one."""
        (group,), units = self.tiling.groups, self.model.units

        def draw(key: Array, heat: Array) -> tuple[Array, list[Array]]:
            # A threshold may depend on a unit's old value, which only the kernel will know.
            (orders, if_off), (_, if_on) = (
                self.draw_sweep(key, jnp.full_like(chains, value), heat)
                for value in (off_value(units), 1)
            )
            # The units of a tile give the same result one after another as together.
            turns = orders[0][:, None] * group.rows + jnp.arange(group.rows)[None]
            return turns.ravel(), [if_off, if_on]

        heats = temperatures.reshape(len(keys), 1, -1)
        turns, thresholds = jax.vmap(draw)(keys, heats)
        is_shuffled = self.order == "random" or self.tiling.turns is not None
        tiled = TileKernel(self.model, self.params, self.conditions, self.rule, self.order)
        plain = functools.partial(tiled.sweeps, keys, chains, temperatures)
        kernel = functools.partial(_run, functools.partial(answer_field, self.rule, units))
        given = self.matrix, chains, self.biases, thresholds, heats
        return substitute("cuda", plain, kernel, turns[0] if is_shuffled else None, *given)


def _run(
    decide: Callable[[Array, Array, Array, Array], Array],
    turns: Array | None,
    matrix: Array,
    chains: Array,
    biases: Array,
    thresholds: list[Array],
    temperatures: Array,
) -> tuple[Array, Moved]:
    """What `sweeps` returns.

    Args:
        decide: `(field, threshold, old, temperature) -> new`.
        turns: the slots in their order, unless they lie in it.
        thresholds: for a unit that was off and for one that was on, `[sweeps, slots, chains]`.
    """
    _, plgpu = pallas()
    sweeps, slots, count = thresholds[0].shape
    together = _WARPS * (2 if slots <= _MOST_UNITS_FOR_TWO else 1)
    more_chains, more_slots = (0, -count % together), (0, -slots % (_LANES * _VECTOR))

    def in_order(array: Array) -> Array:
        return array if turns is None else array[..., turns, :]

    def by_chain(array: Array, padding: tuple[int, int] = more_slots) -> Array:
        rows = jnp.broadcast_to(array, (*array.shape[:-1], count)).swapaxes(-1, -2)
        return jnp.pad(rows, [(0, 0)] * (array.ndim - 2) + [more_chains, padding])

    fields = jnp.matmul(matrix, chains, precision="highest") + biases
    heats = jnp.broadcast_to(temperatures.astype(jnp.float32), (sweeps, _LANES, count))
    start, heats = by_chain(in_order(chains)), by_chain(heats, (0, 0))
    states, changes = plgpu.kernel(
        functools.partial(_run_block, decide, -(-slots // _LANES)),
        out_type=(
            jax.ShapeDtypeStruct((sweeps + 1, *start.shape), jnp.float32),
            jax.ShapeDtypeStruct(heats.shape, jnp.float32),
        ),
        scratch_types=[plgpu.SMEM((together, start.shape[1]), jnp.float32)],
        grid=(len(start) // together,),
        grid_names=("chains",),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )(
        jnp.pad(in_order(in_order(matrix).T), more_slots),
        start,
        by_chain(in_order(fields)),
        [by_chain(in_order(own)) for own in thresholds],
        heats,
    )
    states = states[1:, :count, :slots].swapaxes(1, 2)
    states = states if turns is None else states[:, jnp.argsort(turns)]
    return states, Moved(changes[:, :count].sum(-1))


def _run_block(
    decide: Callable,
    blocks: int,
    matrix: Any,
    start: Any,
    first_fields: Any,
    thresholds: list,
    heats: Any,
    states: Any,
    changes: Any,
    board: Any,
) -> None:
    """The fields pass through `board`, in shared memory, for a block's own to be picked out."""
    pl, plgpu = pallas()
    chains = pl.ds(lax.axis_index("chains") * len(board), len(board))
    wide, narrow = _layout(_VECTOR), _layout(1)
    lane = plgpu.broadcasted_iota(jnp.int32, (len(board), _LANES), 1, layout=narrow)

    def load(ref: Any, layout: Any = narrow) -> Array:
        return plgpu.load(ref, layout=layout, optimized=False)

    def spread(values: Array, axis: int, like: Array, layout: Any) -> Array:
        return plgpu.layout_cast(lax.broadcast_in_dim(values, like.shape, (axis,)), layout)

    def update_block(sweep: Array, block: Array, carry: tuple) -> tuple:
        (fields, change), units = carry, pl.ds(block * _LANES, _LANES)
        old, heat = load(states.at[sweep, chains, units]), load(heats.at[sweep, chains])
        if_off, if_on = (load(own.at[sweep, chains, units]) for own in thresholds)
        threshold = jnp.where(old == 1, if_on, if_off)

        def take_turns(group: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            fields, own = carry
            for index in range(_TURNS_AT_ONCE):
                turn = group * _TURNS_AT_ONCE + index
                row = matrix.at[block * _LANES + turn]
                move = jnp.where(lane == turn, decide(own, threshold, old, heat) - old, 0).sum(1)
                # A unit's own field stays as it was at its turn.
                within = spread(load(row.at[units], narrow.reduce(0)), 1, own, narrow)
                own += spread(move, 0, own, narrow) * jnp.where(lane > turn, within, 0)
                weights = spread(load(row, wide.reduce(0)), 1, fields, wide)
                fields += spread(move, 0, fields, wide) * weights
            return fields, own

        board[...] = fields
        both = fields, load(board.at[:, units])
        fields, own = lax.fori_loop(0, _LANES // _TURNS_AT_ONCE, take_turns, both)
        states[sweep + 1, chains, units] = new = decide(own, threshold, old, heat)
        return fields, change + (old - new) * own

    def make_sweep(sweep: Array, fields: Array) -> Array:
        carry = fields, plgpu.layout_cast(jnp.zeros(lane.shape, jnp.float32), narrow)
        fields, change = lax.fori_loop(0, blocks, functools.partial(update_block, sweep), carry)
        changes[sweep, chains] = change
        return fields

    states[0, chains] = load(start.at[chains], wide)
    lax.fori_loop(0, len(heats), make_sweep, load(first_fields.at[chains], wide))


def _layout(vector: int) -> Any:
    """For `[chains, units]`: a chain to a warp, and so many neighbouring units to a lane."""
    _, plgpu = pallas()
    tiling = plgpu.Tiling(((_WARPS, _LANES * vector), (vector,)))
    return plgpu.Layout.TILED(tiling, warp_dims=(-3,), lane_dims=(-2,), vector_dim=-1)
