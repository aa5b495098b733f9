"""The general Boltzmann machine."""

import functools
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxnn.core.arrays import add_bias
from jaxnn.core.checks import check_count, check_last_axis, check_params, check_values, is_concrete
from jaxnn.energy.graph import Graph
from jaxnn.energy.units import Units, check_states, energy_gap, off_value

MOST_UNITS = 16_384
"""Computations go through the dense matrix of couplings, which takes 1 GiB at this size."""


class BoltzmannParams(struct.PyTreeNode):
    """One coupling an edge and one bias a unit, so that no update can break the symmetry."""

    couplings: Float[Array, " edges"]
    biases: Float[Array, " units"]


@dataclass(frozen=True)
class Boltzmann:
    """A Boltzmann machine (Ackley, Hinton and Sejnowski 1985): `p(s) ∝ exp(−E(s) / T)`, with

        E(s) = −Σ_{i<j} w_ij·s_i·s_j − Σ_i b_i·s_i

    A state is `[..., visible + hidden]`, the visible units first. Every pair of units is coupled,
    unless a `graph` says which.

    >>> machine = Boltzmann(visible=2, hidden=0)
    >>> params = machine.from_matrix(jnp.array([[0.0, 2.0], [2.0, 0.0]]), jnp.array([0.5, 0.0]))
    >>> machine.energy(params, jnp.array([[1, 1], [1, -1]])).tolist()
    [-2.5, 1.5]
    """

    visible: int
    hidden: int = 0
    units: Units = "spin"
    _: KW_ONLY
    graph: Graph | None = None

    def __post_init__(self) -> None:
        check_count("visible", self.visible)
        check_count("hidden", self.hidden, minimum=0)
        off_value(self.units)
        if self.size > MOST_UNITS:
            raise ValueError(f"A machine may have at most {MOST_UNITS:,} units, got {self.size:,}.")
        if self.graph is not None and self.graph.size != self.size:
            raise ValueError(f"graph must have visible + hidden = {self.size} units: {self.graph}.")

    @property
    def size(self) -> int:
        """The number of units."""
        return self.visible + self.hidden

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """The pair of units `[edges, 2]` that each coupling joins."""
        graph = self.graph or Graph(self.size, np.transpose(np.triu_indices(self.size, 1)))
        return graph.edges

    def init(self, key: Array) -> BoltzmannParams:
        """Small couplings, which tell the hidden units apart, and zero biases."""
        couplings = 0.01 * jax.random.normal(key, (len(self.edges),))
        return BoltzmannParams(couplings, jnp.zeros(self.size))

    def from_matrix(self, w: ArrayLike, b: ArrayLike) -> BoltzmannParams:
        """Parameters from a symmetric `w: [size, size]` with a zero diagonal, and `b: [size]`."""
        if np.shape(w) != (self.size, self.size) or np.shape(b) != (self.size,):
            raise ValueError(
                f"w and b must have shapes {[self.size] * 2} and {[self.size]}, for visible and "
                f"hidden units together, got {list(np.shape(w))} and {list(np.shape(b))}."
            )
        check_values("b", b, np.isfinite, "biases must be finite")
        if is_concrete(w):
            self._check_matrix(np.asarray(w, float))
        w = jnp.asarray(w)
        w = w.astype(jnp.result_type(w, float) if jnp.issubdtype(w.dtype, jnp.floating) else float)
        return BoltzmannParams(self.on_edges(w / 2 + w.T / 2), jnp.asarray(b, w.dtype))

    @functools.partial(jax.jit, static_argnums=0)
    def to_matrix(self, params: BoltzmannParams) -> tuple[Array, Array]:
        """The `(w, b)` that `from_matrix` takes."""
        check_params(self, params)
        flat = jnp.zeros(self.size**2, params.couplings.dtype)
        flat = flat.at[self._places()].set(params.couplings, unique_indices=True)
        upper = flat.reshape(self.size, self.size)
        return upper + upper.T, params.biases

    @functools.partial(jax.jit, static_argnums=0)
    def on_edges(self, matrix: Array) -> Array:
        """The entries of a `[size, size]` matrix, in the order of the couplings."""
        return matrix.reshape(-1)[self._places()]

    def energy(self, params: BoltzmannParams, s: ArrayLike) -> Array:
        """`E(s) = −s·w·s/2 − b·s`, from `[..., size]` to `[...]`."""
        return self._energy(params, self._as_states(s))

    def gaps(self, params: BoltzmannParams, s: ArrayLike) -> Array:
        """Each unit's `E(off) − E(on)` while the others stay as they are, `[..., size]`."""
        return self._gaps(params, self._as_states(s))

    @functools.partial(jax.jit, static_argnums=0)
    def _energy(self, params: BoltzmannParams, s: Array) -> Array:
        w, b = self.to_matrix(params)
        s = s.astype(w.dtype)
        return -jnp.sum(s * add_bias(jnp.matmul(s, w, precision="highest") / 2, b), axis=-1)

    @functools.partial(jax.jit, static_argnums=0)
    def _gaps(self, params: BoltzmannParams, s: Array) -> Array:
        w, b = self.to_matrix(params)
        return energy_gap(add_bias(s.astype(w.dtype) @ w, b), self.units)

    def _places(self) -> Array:
        """Where each edge lies in the flattened matrix."""
        # The barrier stops XLA from folding index arithmetic, which would take it seconds.
        return lax.optimization_barrier(self.edges[:, 0] * self.size + self.edges[:, 1])

    def _as_states(self, s: ArrayLike) -> Array:
        check_last_axis("s", s, self.size, "A state lists the visible, then the hidden units.")
        check_states("s", s, self.units)
        return jnp.asarray(s)

    def _check_matrix(self, w: np.ndarray) -> None:
        check_values("w", w, np.isfinite, "couplings must be finite")
        check_values("The diagonal of w", np.diag(w), lambda d: d == 0, "it must be zero")
        rounding = 1e-6 * np.abs(w).max()
        rule = "w must be symmetric: for a triangle, pass w + w.T"
        check_values("w", w, lambda w: np.abs(w - w.T) <= rounding, rule)
        if self.graph is not None:
            joined = np.zeros(w.shape, bool)
            joined[tuple(self.edges.T)] = True
            rule = "the graph has no such edge"
            check_values("w", w, lambda w: joined | joined.T | (w == 0), rule)
