"""The general Boltzmann machine."""

import functools
import math
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxnn.core import PyTree
from jaxnn.core.arrays import add_bias
from jaxnn.core.checks import (
    check_count,
    check_finite_params,
    check_last_axis,
    check_params,
    check_values,
    is_concrete,
)
from jaxnn.core.description import describe
from jaxnn.core.parameters import Parameters
from jaxnn.energy.graph import Graph
from jaxnn.energy.layers import TwoState
from jaxnn.energy.patterns import as_patterns
from jaxnn.energy.units import Units, check_states, energy_gap, off_value

MOST_DENSE_UNITS = 16_384
"""The matrix of couplings takes 1 GiB at this size."""

# From this share of all pairs on, a matrix product is faster than gathering each unit's neighbours.
_DENSE_SHARE = 1 / 12


class BoltzmannParams(Parameters):
    """One coupling an edge and one bias a unit, so that no update can break the symmetry."""

    couplings: Float[Array, " edges"]
    biases: Float[Array, " units"]


@dataclass(frozen=True)
class Boltzmann:
    """A Boltzmann machine (Ackley, Hinton and Sejnowski 1985): `p(s) ∝ exp(−E(s) / T)`, with

        E(s) = −Σ_{i<j} w_ij·s_i·s_j − Σ_i b_i·s_i

    A state is `[..., visible + hidden]`, the visible units first. Every pair of units is coupled,
    unless a `graph` says which. On a graph with few edges, time and memory grow with the edges;
    `sparse` overrides that choice.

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
    sparse: bool | None = None

    def __post_init__(self) -> None:
        check_count("visible", self.visible)
        check_count("hidden", self.hidden, minimum=0)
        off_value(self.units)
        if self.graph is None or self.sparse is False:
            self._check_dense()
        if self.graph is not None and self.graph.size != self.size:
            raise ValueError(f"graph must have visible + hidden = {self.size} units: {self.graph}.")

    def __repr__(self) -> str:
        return describe(self)

    @property
    def size(self) -> int:
        """The number of units."""
        return self.visible + self.hidden

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """The pair of units `[edges, 2]` that each coupling joins."""
        if self.graph is not None:
            return self.graph.edges
        pairs = np.transpose(np.triu_indices(self.size, 1)).astype(np.int32)
        pairs.flags.writeable = False
        return pairs

    @property
    def edge_count(self) -> int:
        """The number of couplings."""
        return math.comb(self.size, 2) if self.graph is None else len(self.graph.edges)

    @property
    def is_sparse(self) -> bool:
        """Whether it computes edge by edge, and never builds the matrix."""
        if self.sparse is not None:
            return self.sparse
        few = self.edge_count < _DENSE_SHARE * math.comb(self.size, 2)
        return few or self.size > MOST_DENSE_UNITS

    @property
    def visible_layer(self) -> TwoState:
        """The kind of the visible units, and of the hidden ones too."""
        return TwoState(self.units)

    def init(self, key: Array, data: PyTree = None) -> BoltzmannParams:
        """Small couplings, which tell the hidden units apart.

        The biases are zero or, given training `data`, match each visible unit's mean.
        """
        couplings, biases = 0.01 * jax.random.normal(key, (self.edge_count,)), jnp.zeros(self.size)
        if data is not None:
            visible = self.visible_layer.fields_for(*as_patterns(self, data))
            biases = biases.at[: self.visible].set(visible)
        return BoltzmannParams(couplings, biases)

    def check_state(self, name: str, s: ArrayLike) -> None:
        """Require that every unit is on or off."""
        check_states(name, s, self.units)

    check_visible = check_state

    def from_matrix(self, w: ArrayLike, b: ArrayLike) -> BoltzmannParams:
        """Parameters from a symmetric `w: [size, size]` with a zero diagonal, and `b: [size]`."""
        if np.shape(w) != (self.size, self.size) or np.shape(b) != (self.size,):
            raise ValueError(
                f"w and b must have shapes {[self.size] * 2} and {[self.size]}, for visible and "
                f"hidden units together, got {list(np.shape(w))} and {list(np.shape(b))}."
            )
        self._check_dense()
        check_values("b", b, np.isfinite, "biases must be finite")
        if is_concrete(w):
            self._check_matrix(np.asarray(w, float))
        w = jnp.asarray(w)
        w = w.astype(jnp.result_type(w, float) if jnp.issubdtype(w.dtype, jnp.floating) else float)
        return BoltzmannParams(self.on_edges(w / 2 + w.T / 2), jnp.asarray(b, w.dtype))

    @functools.partial(jax.jit, static_argnums=0)
    def to_matrix(self, params: BoltzmannParams) -> tuple[Array, Array]:
        """The `(w, b)` that `from_matrix` takes."""
        self._check_dense()
        check_params(self, params)
        flat = jnp.zeros(self.size**2, params.couplings.dtype)
        flat = flat.at[self._places()].set(params.couplings, unique_indices=True)
        upper = flat.reshape(self.size, self.size)
        return upper + upper.T, params.biases

    @functools.partial(jax.jit, static_argnums=0)
    def on_edges(self, matrix: Array) -> Array:
        """The entries of a `[size, size]` matrix, in the order of the couplings."""
        self._check_dense()
        return matrix.reshape(-1)[self._places()]

    def energy(self, params: BoltzmannParams, s: ArrayLike) -> Array:
        """`E(s) = −s·w·s/2 − b·s`, from `[..., size]` to `[...]`."""
        check_finite_params(params)
        return self._energy(params, self._as_states(s))

    def gaps(self, params: BoltzmannParams, s: ArrayLike) -> Array:
        """Each unit's `E(off) − E(on)` while the others stay as they are, `[..., size]`."""
        return energy_gap(self.fields(params, self._as_states(s)), self.units)

    @functools.partial(jax.jit, static_argnums=0)
    def fields(self, params: BoltzmannParams, s: Array) -> Array:
        """`s·w + b`, for any real `s: [..., size]`."""
        check_params(self, params)
        s = s.astype(params.couplings.dtype)
        if not self.is_sparse:
            return add_bias(s @ self.to_matrix(params)[0], params.biases)
        (low, high), by_unit = self._ends(), s.reshape(-1, self.size).T
        sums = jnp.zeros_like(by_unit)
        for to, source in ((low, high), (high, low)):
            sums = sums.at[to].add(params.couplings[:, None] * by_unit[source])
        return add_bias(sums.T.reshape(s.shape), params.biases)

    @functools.partial(jax.jit, static_argnums=0)
    def pair_means(self, s: Array) -> Array:
        """`⟨s_i·s_j⟩` for each edge, over `s: [rows, size]`."""
        if not self.is_sparse:
            return self.on_edges(s.T @ s) / len(s)
        low, high = self._ends()
        return (s.T[low] * s.T[high]).mean(1)

    @functools.partial(jax.jit, static_argnums=0)
    def _energy(self, params: BoltzmannParams, s: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            fields = self.fields(params, s)
        return -jnp.sum(s.astype(fields.dtype) * add_bias(fields, params.biases), axis=-1) / 2

    def _places(self) -> Array:
        """Where each edge lies in the flattened matrix."""
        # The barrier stops XLA from folding index arithmetic, which would take it seconds.
        return lax.optimization_barrier(self.edges[:, 0] * self.size + self.edges[:, 1])

    def _ends(self) -> tuple[Array, Array]:
        return lax.optimization_barrier((self.edges[:, 0], self.edges[:, 1]))

    def _check_dense(self) -> None:
        if self.size > MOST_DENSE_UNITS:
            raise ValueError(
                f"A matrix of couplings may have at most {MOST_DENSE_UNITS:,} units, got "
                f"{self.size:,}. A larger machine needs a graph, and stays sparse."
            )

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
