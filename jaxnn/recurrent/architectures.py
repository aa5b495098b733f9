"""One to many and many to one. Many to many is `unroll` itself."""

from dataclasses import dataclass
from numbers import Integral

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import Cell, Feedforward, PyTree
from jaxnn.core.checks import check_count
from jaxnn.core.parameters import Parameters
from jaxnn.recurrent.composites import is_causal
from jaxnn.recurrent.driver import unroll
from jaxnn.recurrent.per_step import PerStep, check_cell_protocol
from jaxnn.recurrent.readout import Readout, check_readout, read_out
from jaxnn.recurrent.shapes import token_count


@dataclass(frozen=True)
class OneToMany:
    """A sequence from one input, which the layer is given again at every step.

    >>> from jaxnn.recurrent import Jordan
    >>> model = OneToMany(Jordan(inputs=2, hidden=8, outputs=3), steps=10)
    >>> model.apply(model.init(jax.random.key(0)), jnp.ones((4, 2))).shape
    (4, 10, 3)
    """

    layer: Cell
    steps: int

    def __post_init__(self) -> None:
        check_cell_protocol("layer", self.layer)
        check_count("steps", self.steps)

    def init(self, key: Array) -> PyTree:
        """The layer's parameters."""
        return self.layer.init(key)

    def apply(
        self, params: PyTree, x: ArrayLike, mask: ArrayLike | None = None, key: Array | None = None
    ) -> Array:
        """From `[..., inputs]`, or tokens `[...]`, to `[..., steps, outputs]`."""
        axis = -1 if token_count(self.layer) else -2
        xs = jnp.repeat(jnp.expand_dims(jnp.asarray(x), axis), self.steps, axis)
        return unroll(self.layer, params, xs, mask=mask, key=key)[1]


class ManyToOneParams(Parameters):
    """The parameters of the two parts."""

    layer: PyTree
    head: PyTree


@dataclass(frozen=True)
class ManyToOne:
    """One answer for a whole sequence: `head(read_out(unroll(layer, xs), readout))`.

    >>> from jaxnn import Dense
    >>> from jaxnn.recurrent import GRU
    >>> model = ManyToOne(GRU(3, 8), readout="last", head=Dense(8, 2))
    >>> model.apply(model.init(jax.random.key(0)), jnp.ones((4, 10, 3))).shape
    (4, 2)
    """

    layer: Cell
    readout: Readout | int
    head: Feedforward

    def __post_init__(self) -> None:
        check_cell_protocol("layer", self.layer)
        if not isinstance(self.readout, Integral):
            check_readout(str(self.readout))
        if self.readout == "last" and not is_causal(self.layer):
            raise ValueError(
                "At the last step, a layer that reads backward has seen only one input. "
                'Use the readout "ends", "mean" or "max".'
            )
        if not isinstance(self.head, Feedforward):
            raise TypeError(f"head must be a feedforward model, such as Dense, got {self.head!r}.")

    def init(self, key: Array) -> ManyToOneParams:
        layer_key, head_key = jax.random.split(key)
        return ManyToOneParams(self.layer.init(layer_key), self.head.init(head_key))

    def apply(
        self,
        params: ManyToOneParams,
        xs: ArrayLike,
        mask: ArrayLike | None = None,
        key: Array | None = None,
    ) -> Array:
        """From `[..., time, inputs]`, or tokens `[..., time]`, to `[..., outputs]`."""
        layer_key, head_key = (None, None) if key is None else jax.random.split(key)
        _, ys = unroll(self.layer, params.layer, xs, mask=mask, key=layer_key)
        summary = read_out(ys, self.readout, mask)
        return PerStep(self.head).step(params.head, (), summary, head_key)[1]
