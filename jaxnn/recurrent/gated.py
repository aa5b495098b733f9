"""The gated cell: write the equations of one step, and `unroll` supplies the speed."""

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxnn.core import PyTree
from jaxnn.core.arrays import add_bias, cast_like
from jaxnn.core.checks import check_count, check_last_axis, check_params
from jaxnn.core.description import ComparedByValue, describe
from jaxnn.core.parameters import Parameters
from jaxnn.feedforward.regularizers import check_rate
from jaxnn.recurrent.noise import Noise, draw_step_noise, drop_units, zone_out

Projection: TypeAlias = Sequence[Float[Array, "*batch hidden"]]
"""A layer's weighted sums, one array for each gate."""


class GatedParams(Parameters):
    """The weights of all gates side by side, in the order in which the cell unpacks them."""

    input_weights: Float[Array, "inputs gates*hidden"]
    hidden_weights: Float[Array, "hidden gates*hidden"]
    bias: Float[Array, " gates*hidden"]
    hidden_bias: Float[Array, " gates*hidden"] | None = None
    """Only for cells that do more with the two projections than add them, such as the GRU."""
    extra: PyTree = None
    """Any other parameters of the gate function, such as peepholes."""


@dataclass(frozen=True, eq=False)
class GatedCell(ComparedByValue, abc.ABC):
    """A cell of the form `state' = gates(x·W + b, h·U, state)`.

    A subclass sets `gate_count` and writes `gates`. The state is `h: [..., hidden]`, which is also
    the output, or a tuple of arrays that starts with `h` (override `initial_state`).

    Args:
        recurrent_dropout: with a key, the share of `h` that the recurrent projection does not
            see. The same units drop out all through a sequence (Gal and Ghahramani 2016).
        zoneout: with a key, the chance that a unit keeps its value at a step; without one, the
            share of its old value that it keeps (Krueger et al. 2017).

    >>> class Leaky(GatedCell):
    ...     gate_count = 2
    ...     def gates(self, from_input, from_hidden, h, extra):
    ...         leak, candidate = map(jnp.add, from_input, from_hidden)
    ...         return h + jax.nn.sigmoid(leak) * (jnp.tanh(candidate) - h)
    >>> cell = Leaky(inputs=3, hidden=5)
    >>> params = cell.init(jax.random.key(0))
    >>> h, y = cell.step(params, cell.initial_state(params, ()), jnp.ones(3))
    >>> y.shape
    (5,)
    """

    inputs: int
    hidden: int
    _: KW_ONLY
    recurrent_dropout: float = 0.0
    zoneout: float = 0.0
    gate_count: ClassVar[int]

    def __post_init__(self) -> None:
        check_count("inputs", self.inputs)
        check_count("hidden", self.hidden)
        check_rate("recurrent_dropout", self.recurrent_dropout)
        check_rate("zoneout", self.zoneout)

    def __repr__(self) -> str:
        return describe(self)

    @property
    def output_size(self) -> int:
        """The size of `h`, where that is not the size of a gate."""
        return self.hidden

    @property
    def reproject(self) -> Callable[..., Projection] | None:
        """For a cell whose gates act before a product, which costs it the fast schedules.

        `(params, from_input, from_hidden, h) -> from_hidden`.
        """
        return None

    @abc.abstractmethod
    def gates(
        self, from_input: Projection, from_hidden: Projection, state: PyTree, extra: PyTree
    ) -> PyTree:
        """The next state, from the two projections, the state and `params.extra`."""

    def init(self, key: Array) -> GatedParams:
        """For each gate: Glorot input weights, orthogonal recurrent weights and a zero bias."""
        input_keys, hidden_keys = jax.random.split(key, (2, self.gate_count))

        def draw(initializer: Callable, keys: Array, rows: int) -> Array:
            gates = jax.vmap(lambda key: initializer(key, (rows, self.hidden)), out_axes=1)(keys)
            return gates.reshape(rows, -1)

        return GatedParams(
            input_weights=draw(jax.nn.initializers.glorot_uniform(), input_keys, self.inputs),
            hidden_weights=draw(orthogonal, hidden_keys, self.output_size),
            bias=jnp.zeros(self.gate_count * self.hidden),
        )

    def initial_state(self, params: GatedParams, batch_shape: tuple[int, ...]) -> PyTree:
        """Zeros of shape `[*batch_shape, output_size]`."""
        return jnp.zeros((*batch_shape, self.output_size), params.hidden_weights.dtype)

    def step(
        self, params: GatedParams, state: PyTree, x: Array, key: Array | None = None
    ) -> tuple[PyTree, Array]:
        """Read `x: [..., inputs]`; return the next state and `h: [..., hidden]`.

        Dropout is drawn afresh from `key`: only `unroll` knows where sequences begin.
        """
        check_params(self, params)
        check_last_axis("x", x, self.inputs)
        noise = draw_step_noise(key, state, self.recurrent_dropout, self.zoneout)
        state = self.advance(params, state, self.project_input(params, x), noise)
        return state, hidden_of(state)

    def advance(
        self, params: GatedParams, state: PyTree, from_input: Projection, noise: Noise
    ) -> PyTree:
        """The next state, once the input is projected and the noise is drawn."""
        h = drop_units(hidden_of(state), noise.kept, self.recurrent_dropout)
        from_hidden = self.project_hidden(params, h)
        if self.reproject is not None:
            from_hidden = self.reproject(params, from_input, from_hidden, h)
        new = self.update(from_input, from_hidden, state, params.extra)
        return zone_out(new, state, noise.held, self.zoneout)

    def project_input(self, params: GatedParams, x: Array) -> Projection:
        """`x·W + b`, split by gate."""
        return self._project(x, params.input_weights, params.bias)

    def project_hidden(self, params: GatedParams, h: Array) -> Projection:
        """`h·U`, plus the hidden bias if there is one, split by gate."""
        return self._project(h, params.hidden_weights, params.hidden_bias)

    def update(
        self, from_input: Projection, from_hidden: Projection, state: PyTree, extra: PyTree
    ) -> PyTree:
        """`gates`, held to the structure and dtypes of the state."""
        new = jax.tree.leaves(self.gates(from_input, from_hidden, state, extra))
        old, structure = jax.tree.flatten(state)
        if len(new) != len(old):
            raise TypeError(
                f"{type(self).__name__}.gates returned {len(new)} arrays for a state of "
                f"{len(old)}. Return the next state alone, shaped as initial_state is."
            )
        return cast_like(jax.tree.unflatten(structure, new), state)

    def split_gates(self, sums: Array, bias: Array | None, axis: int = -1) -> Projection:
        """`sums + bias`, one array for each gate."""
        # Splitting before the bias is added keeps XLA's CPU loops vectorised.
        gates = jnp.split(sums, self.gate_count, axis)
        biases = [None] * len(gates) if bias is None else jnp.split(bias, len(gates))
        return [add_bias(gate, part, axis) for gate, part in zip(gates, biases, strict=True)]

    def _project(self, x: Array, weights: Array, bias: Array | None) -> Projection:
        return self.split_gates(jnp.asarray(x, weights.dtype) @ weights, bias)


@functools.partial(jax.jit, static_argnums=1)
def orthogonal(key: Array, shape: tuple[int, int]) -> Array:
    """A random matrix with orthonormal rows or columns. Under `vmap`, they are drawn in turn.

    On a CPU, a batch of QR decompositions waits for XLA's threads while it holds one of them, so
    several batches at once can hang for ever.
    """
    draw = functools.partial(jax.nn.initializers.orthogonal(), shape=shape)
    return jax.custom_batching.sequential_vmap(draw)(key)


def chrono_bias(key: Array, units: int, longest: int) -> Array:
    """Biases of a gate that keeps a memory for 1 to `longest` steps (Tallec and Ollivier 2018)."""
    return jnp.log(jax.random.uniform(key, (units,), minval=1, maxval=longest - 1))


def hidden_of(state: PyTree) -> Array:
    """The part of a gated cell's state that is output and fed back."""
    if isinstance(state, tuple | list):
        return state[0]
    if not hasattr(state, "shape"):
        raise TypeError(
            f"A gated cell's state must be an array h or a tuple that starts with h, "
            f"got {type(state).__name__}."
        )
    return state
