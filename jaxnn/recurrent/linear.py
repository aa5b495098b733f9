"""Cells that are linear in their state, and so can run in parallel over time."""

import abc
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.arrays import cast_like
from jaxnn.core.checks import check_count
from jaxnn.core.description import ComparedByValue, describe
from jaxnn.feedforward import Dense, DenseParams
from jaxnn.recurrent.gated import chrono_bias


@dataclass(frozen=True, eq=False)
class LinearCell(ComparedByValue, abc.ABC):
    """A cell of the form `h' = a(x) ⊙ h + b(x)`. A subclass writes `init` and `coefficients`."""

    inputs: int
    hidden: int

    def __post_init__(self) -> None:
        check_count("inputs", self.inputs)
        check_count("hidden", self.hidden)

    @abc.abstractmethod
    def init(self, key: Array) -> PyTree:
        """Draw the parameters."""

    @abc.abstractmethod
    def coefficients(self, params: PyTree, x: Array) -> tuple[Array, Array]:
        """`a` and `b`, each `[..., hidden]`, for `x: [..., inputs]`."""

    def initial_state(self, params: PyTree, batch_shape: tuple[int, ...]) -> Array:
        """Zeros of shape `[*batch_shape, hidden]`."""
        dtype = jnp.result_type(float, *jax.tree.leaves(params))
        return jnp.zeros((*batch_shape, self.hidden), dtype)

    def step(
        self, params: PyTree, state: Array, x: Array, key: Array | None = None
    ) -> tuple[Array, Array]:
        """Read `x: [..., inputs]`; the next state is also the output."""
        a, b = self.coefficients(params, x)
        h = cast_like(a * state + b, state)
        return h, h


@dataclass(frozen=True, eq=False)
class MinGRU(LinearCell):
    """The minimal GRU (Feng et al. 2024), whose gate and candidate see only the input.

        z = σ(x·W_z + b_z)
        h' = (1 − z) ⊙ h + z ⊙ (x·W_n + b_n)

    With `chrono`, the gates start with memories of up to that many steps.

    >>> MinGRU(inputs=3, hidden=5).init(jax.random.key(0)).weights.shape
    (3, 10)
    """

    _: KW_ONLY
    chrono: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chrono is not None:
            check_count("chrono", self.chrono, minimum=2)

    def __repr__(self) -> str:
        return describe(self)

    def init(self, key: Array) -> DenseParams:
        key, chrono_key = jax.random.split(key)
        params = Dense(self.inputs, 2 * self.hidden).init(key)
        if self.chrono is None:
            return params
        keep = chrono_bias(chrono_key, self.hidden, self.chrono)
        return params.replace(bias=params.bias.at[: self.hidden].set(-keep))

    def coefficients(self, params: DenseParams, x: Array) -> tuple[Array, Array]:
        gate, candidate = jnp.split(Dense(self.inputs, 2 * self.hidden).apply(params, x), 2, -1)
        z = jax.nn.sigmoid(gate)
        return 1 - z, z * candidate
