"""Networks whose memory is a line of past values."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxnn.core.checks import check_activation, check_count, check_last_axis
from jaxnn.core.description import describe
from jaxnn.feedforward import MLP, MLPParams, identity
from jaxnn.recurrent.composites import Stack


@dataclass(frozen=True)
class DelayLine:
    """Outputs the last `window` inputs side by side, newest first, with zeros before the start.

    >>> from jaxnn.recurrent import unroll
    >>> unroll(DelayLine(inputs=1, window=2), (), jnp.array([[1.0], [2.0], [3.0]]))[1].tolist()
    [[1.0, 0.0], [2.0, 1.0], [3.0, 2.0]]
    """

    inputs: int
    window: int

    def __post_init__(self) -> None:
        check_count("inputs", self.inputs)
        check_count("window", self.window)

    def init(self, key: Array) -> tuple[()]:
        return ()

    def initial_state(self, params: tuple[()], batch_shape: tuple[int, ...]) -> Array:
        return jnp.zeros((*batch_shape, self.window - 1, self.inputs))

    def step(
        self, params: tuple[()], state: Array, x: Array, key: Array | None = None
    ) -> tuple[Array, Array]:
        check_last_axis("x", x, self.inputs)
        line = _push(x, state)
        return line[..., :-1, :], _side_by_side(line)


def windowed_mlp(inputs: int, window: int, mlp: MLP) -> Stack:
    """The baseline without recurrence: `mlp` reads the last `window` inputs at each step.

    >>> windowed_mlp(inputs=3, window=5, mlp=MLP((15, 32, 1)))
    Stack(layers=(DelayLine(inputs=3, window=5), MLP(sizes=(15, 32, 1))))
    """
    if mlp.inputs != inputs * window:
        raise ValueError(f"mlp must take inputs × window = {inputs * window} features, got {mlp}.")
    return Stack([DelayLine(inputs, window), mlp])


class NARXState(NamedTuple):
    """The two delay lines, newest first."""

    inputs: Float[Array, "*batch input_delays external"]
    outputs: Float[Array, "*batch delays outputs"]


@dataclass(frozen=True)
class NARX:
    """The delay-line network: a perceptron over recent inputs and outputs (Lin et al. 1996).

        y_t = MLP([x_t, …, x_{t − input_delays}, y_{t−1}, …, y_{t − delays}])

    It runs free, on its own outputs; `external`, the size of `x`, may be 0. `teacher_forced()`
    is the same network fed with the true ones.

    >>> import jax
    >>> from jaxnn.recurrent import unroll
    >>> net = NARX(external=0, hidden=5, outputs=1, delays=4)
    >>> params, known = net.init(jax.random.key(0)), jnp.ones((10, 1))
    >>> state, one_step_ahead = unroll(net.teacher_forced(), params, known)
    >>> unroll(net, params, jnp.zeros((30, 0)), state)[1].shape
    (30, 1)
    """

    external: int
    hidden: int
    outputs: int
    delays: int
    _: KW_ONLY
    input_delays: int = 0
    activation: Callable[[Array], Array] = jnp.tanh
    output_activation: Callable[[Array], Array] = identity
    forced: bool = False

    def __post_init__(self) -> None:
        check_count("external", self.external, minimum=0)
        check_count("hidden", self.hidden)
        check_count("outputs", self.outputs)
        check_count("delays", self.delays)
        check_count("input_delays", self.input_delays, minimum=0)
        check_activation("activation", self.activation)
        check_activation("output_activation", self.output_activation)

    def __repr__(self) -> str:
        return describe(self)

    def teacher_forced(self) -> "NARX":
        """A cell with the same parameters and state, whose input is `[x_t, true y_t]`.

        It still predicts `y_t` from the past alone, and then puts the true one in the line.
        """
        return dataclasses.replace(self, forced=True)

    @property
    def inputs(self) -> int:
        """The size of an input."""
        return self.external + (self.outputs if self.forced else 0)

    @property
    def mlp(self) -> MLP:
        """The perceptron inside."""
        taps = (1 + self.input_delays) * self.external + self.delays * self.outputs
        sizes = taps, self.hidden, self.outputs
        return MLP(sizes, self.activation, output_activation=self.output_activation)

    def init(self, key: Array) -> MLPParams:
        return self.mlp.init(key)

    def initial_state(self, params: MLPParams, batch_shape: tuple[int, ...]) -> NARXState:
        dtype = params.layers[0].weights.dtype
        return NARXState(
            jnp.zeros((*batch_shape, self.input_delays, self.external), dtype),
            jnp.zeros((*batch_shape, self.delays, self.outputs), dtype),
        )

    def step(
        self, params: MLPParams, state: NARXState, x: Array, key: Array | None = None
    ) -> tuple[NARXState, Array]:
        fix = "With teacher forcing, the true outputs follow the external inputs."
        check_last_axis("x", x, self.inputs, fix)
        x, true_y = jnp.split(x, [self.external], axis=-1)
        xs, ys = _push(x, state[0]), state[1]
        y = self.mlp.apply(params, jnp.concatenate([_side_by_side(xs), _side_by_side(ys)], -1))
        ys = _push(true_y if self.forced else y, ys)
        return NARXState(xs[..., :-1, :], ys[..., :-1, :]), y


def _push(newest: Array, line: Array) -> Array:
    return jnp.concatenate([jnp.asarray(newest, line.dtype)[..., None, :], line], axis=-2)


def _side_by_side(line: Array) -> Array:
    return line.reshape(*line.shape[:-2], line.shape[-2] * line.shape[-1])
