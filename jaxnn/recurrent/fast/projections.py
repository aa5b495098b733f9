"""A step's two projections, with the weights arranged once for a whole loop."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxnn.recurrent.fast.layouts import Rows
from jaxnn.recurrent.gated import GatedCell, GatedParams, Projection

# With more inputs than this, and than half the units, two products are faster than one.
_FEW_INPUTS = 96


class Projector:
    """`x·W + b` and `h·U + d`, in a layout.

    For gates that read nothing but the sum of the two, `summed` gives that sum and `None`. It may
    then take one product, `[x h]·[W; U]`.
    """

    def __init__(self, cell: GatedCell, layout: Rows, params: GatedParams, summed: bool) -> None:
        self._cell, self._layout, self._params, self._summed = cell, layout, params, summed
        few = cell.inputs <= max(_FEW_INPUTS, cell.hidden // 2)
        self._merged = summed and few and layout.merges_products
        weights = [params.input_weights, params.hidden_weights]
        self._multipliers = list(map(layout.multiplier, self._merge(weights, 0)))

    def __call__(self, x: Array, h: Array) -> tuple[Projection, Projection | None]:
        return self.split(self.multiply(x, h))

    def multiply(self, x: Array, h: Array) -> list[Array]:
        """The products alone."""
        factors = [x, h.astype(self._params.hidden_weights.dtype)]
        pairs = zip(self._multipliers, self._merge(factors, self._layout.feature_axis), strict=True)
        return [times(factor) for times, factor in pairs]

    def split(self, products: list[Array]) -> tuple[Projection, Projection | None]:
        """The projections of the input and of `h`, from those products."""
        params, layout = self._params, self._layout
        by_gate = functools.partial(self._cell.split_gates, axis=layout.feature_axis)
        first, *rest = (layout.trim(product, len(params.bias)) for product in products)
        if self._merged:
            bias = params.bias if params.hidden_bias is None else params.bias + params.hidden_bias
            return by_gate(first, bias), None
        both = by_gate(first, params.bias), by_gate(rest[0], params.hidden_bias)
        return (list(map(jnp.add, *both)), None) if self._summed else both

    def _merge(self, pair: list[Array], axis: int) -> list[Array]:
        return [jnp.concatenate(pair, axis)] if self._merged else pair
