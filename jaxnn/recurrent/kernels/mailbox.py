"""Passing tiles between the blocks of a cluster, through their shared memory.

Pallas's own `async_store_smem` has each thread signal the receiver, behind a fence that waits for
all its writes to device memory. Here the receiver counts the bytes, and nothing is fenced.

A mailbox has two copies, used in turn. No block gets two turns ahead of another, since each needs
all the others' tiles of one turn to make its own of the next.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.mosaic import low_level, pallas
from jaxnn.recurrent.kernels import tiles
from jaxnn.recurrent.kernels.tiles import SEQUENCES, TILE, UNITS


class Mailbox(NamedTuple):
    """A slot for a tile from each block: in half precision an operand, in float32 a summand."""

    slots: Any
    counters: Any
    meeting: Any

    @classmethod
    def allocate(cls, blocks: int, dtype: Any) -> "Mailbox":
        _, plgpu = pallas()
        # Summands lie in the order of the threads, which spreads them over the memory's banks.
        shape = (UNITS, SEQUENCES) if dtype == jnp.float32 else TILE
        return cls(
            plgpu.SMEM((2, blocks, *shape), dtype, transforms=swizzling(dtype)),
            plgpu.SMEM((4,), jnp.int32),
            plgpu.ClusterBarrier(collective_axes=("block",)),
        )

    def open(self) -> None:
        """Return once every block can receive."""
        (_, plgpu), mgpu = pallas(), low_level()

        @plgpu.inline_mgpu(arg_types=(plgpu.RefType(),))
        def initialize(_: Any, counters: Any) -> None:
            mgpu.BarrierRef.initialize(mgpu.memref_slice(counters, mgpu.ds(0, 2)))

        initialize(self.counters)
        plgpu.commit_smem()
        self.meet()

    def meet(self) -> None:
        """Wait for all blocks. One may be written to only while it is running."""
        _, plgpu = pallas()
        plgpu.barrier_arrive(self.meeting)
        plgpu.barrier_wait(self.meeting)

    def send(self, tile: Array, turn: Array, receiver: int) -> None:
        """Start to copy a tile to this block's slot in the receiver's mailbox."""
        (_, plgpu), mgpu = pallas(), low_level()
        is_a_summand = tile.dtype == jnp.float32
        slot = plgpu.RefType(swizzling(tile.dtype))

        @plgpu.inline_mgpu(arg_types=(tiles.layout(), slot, plgpu.RefType()))
        def store(_: Any, tile: Any, slot: Any, counter: Any) -> None:
            from jax.extend.mlir import ir
            from jaxlib.mlir.dialects import gpu

            if is_a_summand:
                shape = UNITS, SEQUENCES
                tile = tiles.in_layout(mgpu, tile.registers.flat, mgpu.WGMMA_LAYOUT, shape)
                slot = mgpu.memref_reshape(slot, (1, 1, *shape))
            block = gpu.Dimension.x, mgpu.c(receiver, ir.IndexType.get())
            swizzle = 16 if is_a_summand else 128
            tile.store_tiled_async(slot, _barrier(counter), *block, swizzle, optimized=False)

        store(tile, self.slots.at[turn & 1, lax.axis_index("block")], self._counter(turn))

    def wait(self, turn: Array) -> None:
        """Return once all of this turn's tiles have come."""
        (_, plgpu), mgpu = pallas(), low_level()
        size = self.slots.size // 2 * self.slots.dtype.itemsize

        @plgpu.inline_mgpu(arg_types=(plgpu.RefType(), plgpu.Layout.WG_SPLAT(())))
        def wait(_: Any, counter: Any, phase: Any) -> None:
            _barrier(counter).arrive_expect_tx(size, mgpu.single_thread_predicate())
            _barrier(counter).wait_parity(phase.registers.item())

        wait(self._counter(turn), (turn & 2) != 0)

    def total(self, turn: Array) -> Array:
        """The sum of the summands that have come."""
        (_, plgpu), mgpu = pallas(), low_level()
        like = plgpu.ShapeDtypeStruct(TILE, jnp.float32, tiles.layout())

        @plgpu.inline_mgpu(arg_types=(plgpu.Layout.WGMMA,), return_type=like)
        def as_a_tile(_: Any, array: Any) -> Any:
            return tiles.in_layout(mgpu, array.registers.flat, tiles.layout().to_mgpu(), TILE)

        load = functools.partial(plgpu.load, layout=plgpu.Layout.WGMMA, optimized=False)
        first, *rest = (load(self.slots.at[turn & 1, b]) for b in range(self.slots.shape[1]))
        return as_a_tile(sum(rest, first))

    def _counter(self, turn: Array) -> Any:
        return self.counters.at[pallas()[0].ds(2 * (turn & 1), 2)]


def swizzling(dtype: Any) -> tuple:
    """How a product's operands lie in shared memory, so that no two rows share a bank."""
    _, plgpu = pallas()
    return (
        () if dtype == jnp.float32 else (plgpu.TilingTransform(TILE), plgpu.SwizzleTransform(128))
    )


def _barrier(counter: Any) -> Any:
    from jax.extend.mlir import ir

    mgpu = low_level()
    first = mgpu.c(0, ir.IntegerType.get_signless(32))
    return mgpu.BarrierRef(mgpu.utils.memref_ptr(counter), first, None, 1)
