"""The kernel: a loop over time that keeps the recurrent weights on the chip.

Eight sequences go together, through a cluster with one block for every 64 units. Arrays are stacks
of planes, `[time, sequences, planes × units]`, which each thread reads some steps ahead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.mosaic import pallas
from jaxnn.recurrent.kernels import tiles
from jaxnn.recurrent.kernels.products import Products, Scratch
from jaxnn.recurrent.kernels.tiles import SEQUENCES, UNITS

MOST_UNITS = 8 * UNITS
"""A cluster has up to eight blocks."""
# By the number of blocks: shorter steps must read further ahead, and have the registers for it.
_STEPS_AHEAD = {1: 2}

Tiles = list[Array]


class Loop(NamedTuple):
    """What a step does.

    `step(products, carry, fixed, inputs) -> (operands, carry, outputs)`, where the products are
    those of the weights with the operands of the step before. Forward, the operand is `h`, at
    first the start of the carry, and each gate has a product. In reverse each gate has an operand,
    and their one product is already added to the start of the carry.
    """

    step: Callable[[Tiles, Tiles, Tiles, list[Tiles]], tuple[Tiles, Tiles, list[Tiles]]]
    outputs: Sequence[tuple[int, Any]]
    """The planes and the dtype of each."""
    reverse: bool


def run_loop(
    loop: Loop, weights: Array, carry: Array, fixed: Array, inputs: list[Array], flags: list[Array]
) -> tuple[Array, list[Array]]:
    """The last carry, and the outputs of all steps.

    Args:
        weights: `[from, gates, to]` of the forward product, in half precision.
        carry: `[1, sequences, planes × units]`, in float32; `fixed` likewise.
        flags: further inputs, whose planes are one tile wide and serve all units.
    """
    _, plgpu = pallas()
    (units, gates, _), (time, batch, _) = weights.shape, inputs[0].shape
    blocks = units // UNITS
    squares = weights.reshape(blocks, UNITS, gates, blocks, UNITS)
    squares = squares.transpose((3, 0, 2, 1, 4) if loop.reverse else (3, 2, 0, 4, 1))
    outputs = [jax.ShapeDtypeStruct((time, batch, k * units), dtype) for k, dtype in loop.outputs]
    cluster: dict = {"cluster": (blocks,), "cluster_names": ("block",)} if blocks > 1 else {}
    last, results = plgpu.kernel(
        functools.partial(_run_block, loop),
        out_type=(jax.ShapeDtypeStruct(carry.shape, carry.dtype), outputs),
        scratch_types=[Scratch.allocate(squares, loop.reverse)],
        grid=(batch // SEQUENCES,),
        grid_names=("sequences",),
        compiler_params=plgpu.CompilerParams(
            approx_math=True,
            unsafe_no_auto_barriers=True,
            reduction_scratch_bytes=1024,
            lowering_semantics=plgpu.LoweringSemantics.Lane,
        ),
        **cluster,
    )(tiles.shuffle_rows(squares), jnp.concatenate([carry, fixed], -1), inputs, flags)
    return last, results


def _run_block(
    loop: Loop,
    weights: Any,
    given: Any,
    inputs: list,
    flags: list,
    last: Any,
    outputs: list,
    scratch: Scratch,
) -> None:
    pl, _ = pallas()
    blocks, time = len(weights), len(inputs[0])
    block = lax.axis_index("block") if blocks > 1 else 0
    sequences = pl.ds(lax.axis_index("sequences") * SEQUENCES, SEQUENCES)
    ahead = min(_STEPS_AHEAD.get(blocks, 1), time)

    def places(stack: Any, t: Array | int, shared: bool = False) -> list:
        first, width = (0, UNITS) if shared else (block * UNITS, blocks * UNITS)
        starts = range(0, stack.shape[-1], width)
        return [stack.at[t, sequences, pl.ds(start + first, UNITS)] for start in starts]

    def time_of(turn: Array) -> Array:
        return time - 1 - turn if loop.reverse else turn

    def fetch(turn: Array) -> list[Tiles]:
        t = time_of(jnp.minimum(turn, time - 1))
        sources = [places(stack, t) for stack in inputs] + [places(f, t, True) for f in flags]
        return jax.tree.map(tiles.load, sources, is_leaf=lambda ref: not isinstance(ref, list))

    def take_steps(count: int, group: Array, state: tuple) -> tuple:
        products, carry, fetched = state
        for index, now in enumerate(fetched[:count]):
            turn, now = group * ahead + index, jax.tree.map(lambda a: a.astype(jnp.float32), now)
            stepped = loop.step(products, carry, fixed, now)
            operands, carry, results = jax.tree.map(tiles.in_place, stepped)
            size = multiplier.start(operands, turn + first_exchange)
            if index == 0:  # a thread waits for all its reads at once, so they start together
                fetched = fetch_group(group + 1)
            for stack, values in zip(outputs, results, strict=True):
                for place, tile in zip(places(stack, time_of(turn)), values, strict=True):
                    place[...] = tile.astype(stack.dtype)
            products = multiplier.finish(size, turn + first_exchange)
            if loop.reverse:
                products, carry = [], [carry[0] + products[0], *carry[1:]]
        return products, carry, fetched

    def fetch_group(group: Array) -> list:
        return [fetch(group * ahead + index) for index in range(ahead)]

    for mailbox in scratch.mailbox:
        mailbox.open()
    multiplier = Products(weights.at[block], scratch, loop.reverse)
    starting, carried = list(map(tiles.load, places(given, 0))), len(places(last, 0))
    carry, fixed, zero = starting[:carried], starting[carried:], jnp.int32(0)
    first_exchange = 0 if loop.reverse else 1
    products = [] if loop.reverse else multiplier.finish(multiplier.start(carry[:1], zero), zero)

    state = products, carry, fetch_group(zero)
    state = lax.fori_loop(0, time // ahead, functools.partial(take_steps, ahead), state)
    _, carry, _ = take_steps(time % ahead, zero + time // ahead, state)
    for place, tile in zip(places(last, 0), carry, strict=True):
        place[...] = tile
    for mailbox in scratch.mailbox:
        mailbox.meet()
