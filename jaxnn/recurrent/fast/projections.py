"""A step's two projections, with the weights arranged once for a whole loop."""

import jax.numpy as jnp
from jax import Array

from jaxnn.recurrent.fast.layouts import Rows
from jaxnn.recurrent.gated import GatedCell, GatedParams, Projection


class Projector:
    """`x·W + b` and `h·U + d`, in a layout.

    Where the gates read only their sum, `merged` finds it by one product: `[x h]·[W; U]`.
    """

    def __init__(self, cell: GatedCell, layout: Rows, params: GatedParams, merged: bool) -> None:
        self._cell, self._layout, self._params, self._merged = cell, layout, params, merged
        weights = [params.input_weights, params.hidden_weights]
        self._multipliers = list(map(layout.multiplier, self._merge(weights, 0)))

    def __call__(self, x: Array, h: Array) -> tuple[Projection, Projection]:
        return self.split(self.multiply(x, h))

    def multiply(self, x: Array, h: Array) -> list[Array]:
        """The products alone."""
        factors = [x, h.astype(self._params.hidden_weights.dtype)]
        pairs = zip(self._multipliers, self._merge(factors, self._layout.feature_axis), strict=True)
        return [times(factor) for times, factor in pairs]

    def split(self, products: list[Array]) -> tuple[Projection, Projection]:
        """The projections of the input and of `h`, from those products."""
        params, layout = self._params, self._layout
        sums = [layout.trim(product, params.hidden_weights.shape[1]) for product in products]
        from_input, from_hidden = (sums[0], jnp.zeros_like(sums[0])) if self._merged else sums
        return (
            self._cell.split_gates(from_input, params.bias, layout.feature_axis),
            self._cell.split_gates(from_hidden, params.hidden_bias, layout.feature_axis),
        )

    def _merge(self, pair: list[Array], axis: int) -> list[Array]:
        return [jnp.concatenate(pair, axis)] if self._merged else pair
