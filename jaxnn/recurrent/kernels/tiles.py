"""A tile: 64 units of 8 sequences, in the registers of one warpgroup.

Each thread has two neighbouring units of two sequences, so it reads and writes arrays
`[time, batch, units]` as they lie. A tensor core gives a thread the same two sequences, but rows
that are 8 apart. With the weights' rows shuffled to suit, its result is a tile as it stands.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.core.mosaic import low_level, pallas

SEQUENCES, UNITS = TILE = 8, 64


def layout() -> Any:
    """Which thread has which entries of a tile."""
    _, plgpu = pallas()
    tiling = plgpu.Tiling(((SEQUENCES, UNITS), (SEQUENCES, 16), (2, 2)))
    return plgpu.Layout.TILED(tiling, warp_dims=(-5,), lane_dims=(-3, -4), vector_dim=-1)


def load(ref: Any) -> Array:
    """A tile, straight from memory."""
    return pallas()[1].load(ref, layout=layout(), optimized=False)


def in_place(tile: Array) -> Array:
    """A tile, even if it is a constant, which has no layout yet."""
    return pallas()[1].layout_cast(tile, layout())


def power_of_two(largest: Array) -> tuple[Array, Array]:
    """What to take out of float32 numbers for the largest to be near 2¹⁴; and its inverse.

    Float16 then holds them with all its digits, down to 2⁻²⁸ of the largest.
    """
    one = np.int32(1 << 23)  # in the bits of the exponent, where 127 stands for 2⁰
    exponent = lax.bitcast_convert_type(largest, jnp.int32) & (255 * one)
    exponent = jnp.maximum(exponent - 14 * one, one)
    size, inverse = (
        lax.bitcast_convert_type(e, jnp.float32) for e in (exponent, 254 * one - exponent)
    )
    return size, inverse


def shuffle_rows(weights: Array) -> Array:
    """`[..., units, from]`, with the even units first among each warp's 16."""
    by_warp = weights.reshape(*weights.shape[:-2], -1, 8, 2, weights.shape[-1])
    return by_warp.swapaxes(-2, -3).reshape(weights.shape)


def from_product(product: Array) -> Array:
    """The tile of a product `[units, sequences]` by shuffled weights. No data moves."""
    (_, plgpu), mgpu = pallas(), low_level()

    def rename(_: Any, array: Any) -> Any:
        from jax.extend.mlir import ir
        from jaxlib.mlir.dialects import vector

        even, odd = array.registers.flat
        pairs = [vector.shuffle(even, odd, ir.DenseI64ArrayAttr.get([s, s + 2])) for s in (0, 1)]
        return in_layout(mgpu, pairs, layout().to_mgpu(), TILE)

    like = plgpu.ShapeDtypeStruct(TILE, jnp.float32, layout())
    return plgpu.inline_mgpu(arg_types=(plgpu.Layout.WGMMA,), return_type=like)(rename)(product)


def in_layout(mgpu: Any, registers: Any, arrangement: Any, shape: tuple[int, int]) -> Any:
    """Each thread's registers, taken to be an array of that layout and shape."""
    arranged = np.array([*registers], object).reshape(arrangement.registers_shape(shape))
    return mgpu.FragmentedArray(_registers=arranged, _layout=arrangement, _is_signed=None)
