"""The LSTM and its variants, written with the tools that a user has for their own cells."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxnn.core.arrays import per_unit
from jaxnn.core.checks import check_activation, check_count
from jaxnn.core.parameters import Parameters
from jaxnn.recurrent.gated import GatedCell, GatedParams, Projection, chrono_bias, orthogonal

# The rows of the layer norms' parameters; the first four are also the order of the gates.
_INPUT, _FORGET, _CANDIDATE, _OUTPUT, _MEMORY = range(5)
_LAYER_NORM_EPSILON = 1e-5


class LSTMState(NamedTuple):
    """The output `h` and the memory cells `c`."""

    hidden: Float[Array, "*batch outputs"]
    memory: Float[Array, "*batch hidden"]


class LSTMGates(NamedTuple):
    """The values inside a step: the three gates, the candidate, and the memory that they leave."""

    input: Array
    forget: Array
    candidate: Array
    output: Array
    memory: Array


class LSTMExtra(Parameters):
    """`params.extra` of an LSTM with any of these options."""

    peepholes: Float[Array, "3 hidden"] | None = None
    """To the input, forget and output gates."""
    projection: Float[Array, "hidden outputs"] | None = None
    gains: Float[Array, "5 hidden"] | None = None
    """Of the layer norms: the four gates', then the memory's."""
    shifts: Float[Array, "5 hidden"] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class LSTM(GatedCell):
    """Long short-term memory (Hochreiter and Schmidhuber 1997), with a forget gate.

        i, f, g, o = x·W + h·U + b
        c' = σ(f) ⊙ c + σ(i) ⊙ tanh(g)
        h' = σ(o) ⊙ tanh(c')

    The forget gate's bias starts at 1, so that memories and gradients last from the outset.

    Args:
        peepholes: add `p ⊙ c` to `i` and `f`, and `p ⊙ c'` to `o` (Gers and Schmidhuber 2000).
        projection: multiply `h'` by a matrix that takes it to this size (Sak et al. 2014).
        layer_norm: normalise each of `i, f, g, o`, and the `c'` inside `h'` (Ba et al. 2016).
        activation: in place of tanh.
        gate_activation: in place of σ.
        chrono: start the forget and input gates with memories of up to this many steps.

    >>> LSTM(inputs=3, hidden=2).init(jax.random.key(0)).bias.tolist()
    [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]
    """

    _: KW_ONLY
    peepholes: bool = False
    projection: int | None = None
    layer_norm: bool = False
    activation: Callable[[Array], Array] = jnp.tanh
    gate_activation: Callable[[Array], Array] = jax.nn.sigmoid
    chrono: int | None = None
    gate_count = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation("activation", self.activation)
        check_activation("gate_activation", self.gate_activation)
        if self.projection is not None:
            check_count("projection", self.projection)
        if self.chrono is not None:
            check_count("chrono", self.chrono, minimum=2)

    @property
    def output_size(self) -> int:
        return self.projection or self.hidden

    def gates(
        self, from_input: Projection, from_hidden: Projection, state: LSTMState, extra: LSTMExtra
    ) -> LSTMState:
        *_, o, c = self.inner_values(from_input, from_hidden, state, extra)
        h = o * self.activation(*self._normalize([c], _MEMORY, extra))
        return LSTMState(h @ jnp.asarray(extra.projection) if self.projection else h, c)

    def inner_values(
        self, from_input: Projection, from_hidden: Projection, state: LSTMState, extra: LSTMExtra
    ) -> LSTMGates:
        """A step up to its output."""

        def peep(row: int, c: Array) -> Array | int:
            return per_unit(jnp.asarray(extra.peepholes)[row], c) * c if self.peepholes else 0

        i, f, g, o = self._normalize(list(map(jnp.add, from_input, from_hidden)), _INPUT, extra)
        _, c = state
        i = self.gate_activation(i + peep(0, c))
        f = self.gate_activation(f + peep(1, c))
        g = self.activation(g)
        c = f * c + i * g
        o = self.gate_activation(o + peep(2, c))
        return LSTMGates(i, f, g, o, c)

    def _normalize(self, vs: list[Array], first_row: int, extra: LSTMExtra) -> list[Array]:
        if not self.layer_norm:
            return vs
        v = jnp.stack(vs)  # so that they share each sum
        rows, batch_axes = slice(first_row, first_row + len(v)), range(1, v.ndim - 1)
        gain, shift = (
            jnp.expand_dims(jnp.asarray(p)[rows], batch_axes) for p in (extra.gains, extra.shifts)
        )
        centred = v - v.mean(-1, keepdims=True)
        variance = jnp.mean(centred**2, -1, keepdims=True)
        return list(gain * centred * jax.lax.rsqrt(variance + _LAYER_NORM_EPSILON) + shift)

    def init(self, key: Array) -> GatedParams:
        key, chrono_key, projection_key = jax.random.split(key, 3)
        params, extra = super().init(key), LSTMExtra()
        offsets = jnp.zeros((5, self.hidden)).at[_FORGET].set(1)
        if self.chrono is not None:
            keep = chrono_bias(chrono_key, self.hidden, self.chrono)
            offsets = offsets.at[_FORGET].set(keep).at[_INPUT].set(-keep)
        if self.layer_norm:  # the norm would take a bias's mean away
            extra = extra.replace(gains=jnp.ones_like(offsets), shifts=offsets)
        else:
            params = params.replace(bias=offsets[:_MEMORY].ravel())
        if self.peepholes:
            extra = extra.replace(peepholes=jnp.zeros((3, self.hidden)))
        if self.projection:
            shape = self.hidden, self.projection
            extra = extra.replace(projection=orthogonal(projection_key, shape))
        return params.replace(extra=extra if jax.tree.leaves(extra) else None)

    def initial_state(self, params: GatedParams, batch_shape: tuple[int, ...]) -> LSTMState:
        h = super().initial_state(params, batch_shape)
        return LSTMState(h, jnp.zeros((*batch_shape, self.hidden), h.dtype))
