"""The kernel: a loop over time that keeps the recurrent weights on the chip.

Sixteen sequences go together. Each warpgroup owns 64 of their units and those units' weights, and
at every step hands its part of the product's operand to the others. Up to 128 units they share a
block, and beyond that each is a block of a cluster. All else moves by asynchronous copy, a few
steps ahead or behind. Arrays are stacks of planes, `[planes, units, time × sequences]`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.mosaic import pallas

UNITS, SEQUENCES = 64, 16
"""The shape of a tile."""
MOST_UNITS = 256
_MOST_UNITS_IN_A_BLOCK = 128
# A warpgroup's registers hold this many columns of weights. The rest wait in shared memory.
_HELD_COLUMNS = 512
_STEPS_AHEAD = 2

Tiles = list[Array]


class Loop(NamedTuple):
    """What a step does.

    `step(products, carry, fixed, inputs) -> (shared, carry, outputs)`, where the products are
    those of the weights with what the step before shared. Forward that is `[h]`, at first the
    start of the carry. In reverse it is a tile for each gate, at first zero.
    """

    step: Callable[[Tiles, Tiles, Tiles, list[Tiles]], tuple[Tiles, Tiles, list[Tiles]]]
    outputs: Sequence[tuple[int, Any]]
    """The planes and the dtype of each."""
    reverse: bool


class _Scratch(NamedTuple):
    inputs: list
    outputs: list
    shared: Any
    """Two copies, so that one is written while the other is read."""
    inputs_arrived: Any
    shared_arrived: Any
    spilled: list
    """The weights that are not in registers, and their barrier."""
    cluster: list


def run_loop(
    loop: Loop, weights: Array, carry: Array, fixed: Array, inputs: list[Array]
) -> tuple[Array, list[Array]]:
    """The last carry, and the outputs of all steps.

    Args:
        weights: `[gates, to, from]`, in half precision.
        carry: `[planes, units, sequences]`, in float32; `fixed` likewise.
        inputs: planes that are one tile high serve all units.
    """
    _, plgpu = pallas()
    (gates, units, _), columns = weights.shape, inputs[0].shape[-1]
    parts, in_cluster = units // UNITS, units > _MOST_UNITS_IN_A_BLOCK
    groups, shares = 1 if in_cluster else parts, gates if loop.reverse else 1

    def tiled(shape: tuple[int, ...], dtype: Any) -> Any:  # a product's operands share a swizzle
        swizzle = plgpu.SwizzleTransform(SEQUENCES * jnp.dtype(dtype).itemsize)
        return plgpu.SMEM(shape, dtype, transforms=(plgpu.TilingTransform((8, SEQUENCES)), swizzle))

    spilled = max(0, gates - _HELD_COLUMNS // units)
    scratch = _Scratch(
        [tiled((groups * _STEPS_AHEAD, len(a), UNITS, SEQUENCES), a.dtype) for a in inputs],
        [tiled((groups * 2, planes, UNITS, SEQUENCES), dtype) for planes, dtype in loop.outputs],
        tiled((2, shares * units, SEQUENCES), weights.dtype),
        plgpu.Barrier(num_arrivals=len(inputs), num_barriers=groups * _STEPS_AHEAD),
        plgpu.Barrier(num_arrivals=parts * (shares if in_cluster else 1), num_barriers=2),
        [tiled((spilled, UNITS, units), weights.dtype), plgpu.Barrier()] if spilled else [],
        [plgpu.ClusterBarrier(collective_axes=("part",))] if in_cluster else [],
    )
    placing: dict = {"num_threads": parts, "thread_name": "part"}
    if in_cluster:
        placing = {"cluster": (parts,), "cluster_names": ("part",)}
    outputs = [jax.ShapeDtypeStruct((k, units, columns), dtype) for k, dtype in loop.outputs]
    last, *results = plgpu.kernel(
        functools.partial(_run_warpgroup, loop, len(inputs)),
        out_type=(jax.ShapeDtypeStruct(carry.shape, carry.dtype), *outputs),
        scratch_types=list(scratch),
        grid=(carry.shape[-1] // SEQUENCES,),
        grid_names=("sequences",),
        compiler_params=plgpu.CompilerParams(approx_math=True, reduction_scratch_bytes=0),
        **placing,
    )(weights, jnp.concatenate([carry, fixed]), *inputs)
    return last, results


def _run_warpgroup(loop: Loop, input_count: int, weights: Any, given: Any, *rest: Any) -> None:
    pl, plgpu = pallas()
    inputs, (last, *outputs) = rest[:input_count], rest[input_count : -len(_Scratch._fields)]
    scratch = _Scratch(*rest[-len(_Scratch._fields) :])
    (gates, units, _), (carried, _, batch) = weights.shape, last.shape
    time, part = inputs[0].shape[-1] // batch, lax.axis_index("part")
    group, first_sequence = 0 if scratch.cluster else part, lax.axis_index("sequences") * SEQUENCES
    own_units, own_sequences = pl.ds(part * UNITS, UNITS), pl.ds(first_sequence, SEQUENCES)
    load = functools.partial(plgpu.load, layout=plgpu.Layout.WGMMA)

    def tile_at(planes: Any, turn: Array) -> Any:
        column = (time - 1 - turn if loop.reverse else turn) * batch + first_sequence
        rows = own_units if planes.shape[1] == units else pl.ds(0, UNITS)
        return planes.at[:, rows, pl.ds(column, SEQUENCES)]

    def fetch(turn: Array) -> None:
        slot = group * _STEPS_AHEAD + lax.rem(turn, _STEPS_AHEAD)
        for source, ring in zip(inputs, scratch.inputs, strict=True):
            arrived = scratch.inputs_arrived.at[slot]
            plgpu.copy_gmem_to_smem(tile_at(source, turn), ring.at[slot], arrived)

    def take_step(turn: Array, carry: Tiles) -> Tiles:
        copy, slot = lax.rem(turn, 2), group * _STEPS_AHEAD + lax.rem(turn, _STEPS_AHEAD)
        plgpu.barrier_wait(scratch.inputs_arrived.at[slot])
        now = [
            [load(ring.at[slot, plane]).astype(jnp.float32) for plane in range(ring.shape[1])]
            for ring in scratch.inputs
        ]
        products = _multiply(scratch, matrices, copy, loop.reverse)
        shared, carry, results = loop.step(products, carry, fixed, now)
        _share(scratch, shared, part, units, 1 - copy)
        _send(scratch, results, group * 2 + copy, [tile_at(planes, turn) for planes in outputs])
        pl.when(turn + _STEPS_AHEAD < time)(lambda: fetch(turn + _STEPS_AHEAD))
        return carry

    for turn in range(min(_STEPS_AHEAD, time)):
        fetch(jnp.int32(turn))
    held = min(gates, _HELD_COLUMNS // units)
    matrices = [load(weights.at[gate, own_units], optimized=False) for gate in range(held)]
    for gate in range(held, gates):
        spilled, arrived = scratch.spilled
        plgpu.copy_gmem_to_smem(weights.at[gate, own_units], spilled.at[gate - held], arrived)
        plgpu.barrier_wait(arrived)
        matrices.append(spilled.at[gate - held])
    tiles = [
        load(given.at[k, own_units, own_sequences], optimized=False) for k in range(len(given))
    ]
    carry, fixed = tiles[:carried], tiles[carried:]
    zeros = plgpu.layout_cast(jnp.zeros_like(carry[0]), plgpu.Layout.WGMMA)

    _meet(scratch)
    _share(scratch, [zeros] * gates if loop.reverse else carry[:1], part, units, 0)
    for plane, tile in enumerate(lax.fori_loop(0, time, take_step, carry)):
        last[plane, own_units, own_sequences] = tile
    plgpu.barrier_wait(scratch.shared_arrived.at[time % 2])
    plgpu.wait_smem_to_gmem(0)
    _meet(scratch)


def _multiply(scratch: _Scratch, matrices: list, copy: Array, by_gate: bool) -> Tiles:
    """Wait for all that the last step shared, and multiply it by each gate's weights."""
    pl, plgpu = pallas()
    plgpu.barrier_wait(scratch.shared_arrived.at[copy])
    if scratch.cluster:
        plgpu.commit_smem()

    def accumulate(*sums: Any) -> Tiles:
        for gate, (total, matrix) in enumerate(zip(sums, matrices, strict=True)):
            units = matrix.shape[1]
            plgpu.wgmma(
                total, matrix, scratch.shared.at[copy, pl.ds(by_gate * gate * units, units)]
            )
        return [total[...] for total in sums]

    return pl.run_scoped(accumulate, *[plgpu.ACC((UNITS, SEQUENCES), jnp.float32)] * len(matrices))


def _share(scratch: _Scratch, tiles: Tiles, part: Array, units: int, copy: Array | int) -> None:
    pl, plgpu = pallas()
    arrived = scratch.shared_arrived.at[copy]
    for number, tile in enumerate(tiles):
        place = scratch.shared.at[copy, pl.ds(number * units + part * UNITS, UNITS)]
        rounded = tile.astype(place.dtype)
        if scratch.cluster:
            for block in map(jnp.int32, range(units // UNITS)):
                target = {"cluster_idx": block, "cluster_dim": "part"}
                plgpu.async_store_smem(rounded, place, arrived, optimized=False, **target)
        else:
            place[...] = rounded
    if not scratch.cluster:
        plgpu.commit_smem()
        plgpu.barrier_arrive(arrived)


def _send(scratch: _Scratch, results: list[Tiles], slot: Array, destinations: list) -> None:
    _, plgpu = pallas()
    plgpu.wait_smem_to_gmem(1, wait_read_only=True)  # until this slot's last contents have left
    for ring, tiles in zip(scratch.outputs, results, strict=True):
        for plane, tile in enumerate(tiles):
            ring[slot, plane] = tile.astype(ring.dtype)
    plgpu.commit_smem()
    for ring, destination in zip(scratch.outputs, destinations, strict=True):
        plgpu.copy_smem_to_gmem(ring.at[slot], destination, commit_group=False)
    plgpu.commit_smem_to_gmem_group()


def _meet(scratch: _Scratch) -> None:
    """A block may write to another only while that one is running."""
    _, plgpu = pallas()
    for barrier in scratch.cluster:
        plgpu.barrier_arrive(barrier)
        plgpu.barrier_wait(barrier)
