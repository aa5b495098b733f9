"""A step's product with the recurrent weights, of which each block has its 64 units' share.

Forward, every block sends its part of `h` to all, and computes its own units' gates. In reverse,
every block multiplies its own units' `δ`, and sends each of the others what that adds to theirs.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.mosaic import low_level, pallas
from jaxnn.recurrent.kernels import tiles
from jaxnn.recurrent.kernels.mailbox import Mailbox, swizzling
from jaxnn.recurrent.kernels.tiles import SEQUENCES, TILE, UNITS

# A warpgroup's registers hold so many squares of 64 × 64 weights. The rest lie in shared memory.
_HELD, _MOST_IN_MEMORY = 8, 23


class Scratch(NamedTuple):
    """A block's shared memory. Each list is empty where its entry is not needed."""

    weights: list
    operands: list
    mailbox: list[Mailbox]

    @classmethod
    def allocate(cls, weights: Array, reverse: bool) -> "Scratch":
        _, plgpu = pallas()
        (blocks, results, operands, *_), half = weights.shape, weights.dtype
        memory = functools.partial(plgpu.SMEM, dtype=half, transforms=swizzling(half))
        spilled = min(results * operands - _HELD, _MOST_IN_MEMORY)
        return cls(
            [memory((spilled, UNITS, UNITS))] if spilled > 0 else [],
            [memory((2, operands, *TILE))] if reverse or blocks == 1 else [],
            [Mailbox.allocate(blocks, jnp.float32 if reverse else half)] if blocks > 1 else [],
        )


class Products:
    """Between `start` and `finish`, the tiles are on their way and a block is free for other work.

    Args:
        weights: this block's `[results, operands, to, from]`, with shuffled rows.
    """

    def __init__(self, weights: Any, scratch: Scratch, reverse: bool) -> None:
        _, plgpu = pallas()
        self._scratch, self._reverse = scratch, reverse
        self._half, (self._results, self._operands) = weights.dtype, weights.shape[:2]
        self._load = functools.partial(plgpu.load, layout=plgpu.Layout.MMA_LHS(self._half))
        self._held: dict[tuple[int, int], Array] = {}
        self._spilled: dict[tuple[int, int], Any] = {}
        for square in itertools.product(range(self._results), range(self._operands)):
            values = self._load(weights.at[square], optimized=False)
            if scratch.weights and len(self._spilled) < scratch.weights[0].shape[0]:
                self._spilled[square] = scratch.weights[0].at[len(self._spilled)]
                self._spilled[square][...] = values
            else:
                self._held[square] = values
        _synchronize()

    def start(self, operands: list[Array], turn: Array) -> Array | int:
        """Hand over this block's operands. Returns what `finish` must multiply by."""
        size: Array | int = 1
        if self._reverse and self._half == jnp.float16:
            # However a sequence's gradient fades or explodes, this keeps it in float16's range.
            largest = functools.reduce(jnp.maximum, map(jnp.abs, operands)).max(1)
            spread = tiles.in_place(lax.broadcast_in_dim(largest, TILE, (0,)))
            size, inverse = tiles.power_of_two(spread)
            operands = [tile * inverse for tile in operands]
        for number, tile in enumerate(operands):
            if self._scratch.operands:
                self._scratch.operands[0][turn & 1, number] = tile.astype(self._half)
            else:
                for block in range(self._operands):
                    self._scratch.mailbox[0].send(tile.astype(self._half), turn, block)
        return size

    def finish(self, size: Array | int, turn: Array) -> list[Array]:
        """Forward, a tile for each gate; in reverse, one tile."""
        _, plgpu = pallas()
        if self._scratch.operands:
            _synchronize()
            (source,) = self._scratch.operands
        else:
            self._scratch.mailbox[0].wait(turn)
            source = self._scratch.mailbox[0].slots
        as_columns = functools.partial(plgpu.load, layout=plgpu.Layout.MMA_RHS(self._half))
        operands = [as_columns(source.at[turn & 1, k].T) for k in range(self._operands)]
        results = (self._multiply(result, operands) * size for result in range(self._results))
        if not (self._reverse and self._scratch.mailbox):
            return list(results)
        (mailbox,) = self._scratch.mailbox
        for block, summand in enumerate(results):
            mailbox.send(summand, turn, block)
        mailbox.wait(turn)
        return [mailbox.total(turn)]

    def _multiply(self, result: int, operands: list[Array]) -> Array:
        _, plgpu = pallas()
        zeros = plgpu.layout_cast(jnp.zeros((UNITS, SEQUENCES), jnp.float32), plgpu.Layout.WGMMA)

        def weights(square: tuple[int, int]) -> Array:
            return self._held[square] if square in self._held else self._load(self._spilled[square])

        # Sums of their own let the squares overlap in the tensor cores.
        first, *rest = (plgpu.mma(zeros, weights((result, k)), x) for k, x in enumerate(operands))
        return tiles.from_product(sum(rest, first))


def _synchronize() -> None:
    """Wait for the block's four warps."""
    pallas()[1].inline_mgpu()(lambda _: low_level().warpgroup_barrier())()
