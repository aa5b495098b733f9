"""The Hopfield network: a Boltzmann machine at a temperature of zero, used as a memory."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core.checks import check_count, check_finite_params
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains.kernel import Conditions, Noiseless
from jaxnn.energy.chains.tile_kernel import TileKernel
from jaxnn.energy.patterns import as_patterns
from jaxnn.energy.units import Units, switch


class Recall(NamedTuple):
    """Where each cue led."""

    states: Array
    energies: Array
    sweeps: Array
    """How many changed the state."""
    converged: Array
    """Whether a sweep changed nothing, so that the state is a fixed point."""


class Hopfield(Boltzmann):
    """An associative memory (Hopfield 1982). It is a `Boltzmann` machine, and samples as one.

    >>> net = Hopfield(6)
    >>> params = net.store(jnp.array([[1, 1, 1, -1, -1, -1]]))
    >>> net.recall(params, jnp.array([1, -1, 1, -1, -1, -1])).states.tolist()
    [1.0, 1.0, 1.0, -1.0, -1.0, -1.0]
    """

    def store(
        self, patterns: ArrayLike, rule: Literal["hebb", "storkey", "pseudo-inverse"] = "hebb"
    ) -> BoltzmannParams:
        """Couplings that make the rows ξ of `patterns: [count, size]` minima of the energy.

        - `"hebb"`: `w = Σ ξᵀξ / size`. It holds about 0.138 random patterns a unit.
        - `"storkey"`: adds each pattern less what the couplings already say of it (Storkey 1997).
        - `"pseudo-inverse"`: projects onto the patterns' span, so that even alike ones are stable.
        """
        if self.hidden or self.units != "spin":
            raise ValueError(
                "Patterns are stored in spins without hidden units: see convert_units."
            )
        self._check_dense()
        if rule not in _RULES:
            raise ValueError(f"rule must be one of {list(_RULES)}, got {rule!r}.")
        with jax.default_matmul_precision("highest"):
            w = _RULES[rule](as_patterns(self, jnp.asarray(patterns))[0])
        return BoltzmannParams(self.on_edges(w), jnp.zeros(self.size, w.dtype))

    def recall(
        self,
        params: BoltzmannParams,
        cues: ArrayLike,
        key: Array | None = None,
        *,
        sweeps: int = 100,
    ) -> Recall:
        """Descend from `cues: [..., size]`, one unit at a time, for at most that many sweeps.

        A unit takes the sign of its field, and a tie keeps its state, so the energy never rises.
        The units go in order or, with a key, in a new random order at each sweep.
        """
        check_count("sweeps", sweeps)
        check_finite_params(params)
        return _recall(self, params, self._as_states(cues), key, sweeps)


def _hebb(patterns: Array) -> Array:
    return patterns.T @ patterns / patterns.shape[1]


@jax.jit
def _storkey(patterns: Array) -> Array:
    size = patterns.shape[1]

    def add(w: Array, x: Array) -> tuple[Array, None]:
        # w_ij gains x_i·x_j − x_i·h_ji − h_ij·x_j, where h_ij is the field at i without unit j.
        against = jnp.outer(x, w @ x) - w
        w += (jnp.outer(x, x) - against - against.T) / size
        return jnp.fill_diagonal(w, 0, inplace=False), None

    return lax.scan(add, jnp.zeros((size, size), patterns.dtype), patterns)[0]


def _pseudo_inverse(patterns: Array) -> Array:
    return jnp.linalg.pinv(patterns) @ patterns


_RULES: dict[str, Callable[[Array], Array]] = {
    "hebb": _hebb,
    "storkey": _storkey,
    "pseudo-inverse": _pseudo_inverse,
}


@dataclass(frozen=True)
class _Descent(Noiseless):
    """The rule at T = 0, which takes a gap that is within rounding of zero for a tie."""

    def decide(
        self, gap: Array, threshold: Array, old: Array, rounding: Array, units: Units
    ) -> Array:
        return switch(jnp.where(jnp.abs(gap) <= rounding, 0, gap), old, units)


@functools.partial(jax.jit, static_argnames="net")
def _recall(
    net: Hopfield, params: BoltzmannParams, cues: Array, key: Array | None, most: int
) -> Recall:
    params, order = lax.stop_gradient(params), "sequential" if key is None else "random"
    key = jax.random.key(0) if key is None else key  # in sequence, nothing is drawn
    kernel = TileKernel(net, params, Conditions(), _Descent(), order)
    dtype = params.couplings.dtype
    largest_field = net.fields(jax.tree.map(jnp.abs, params), jnp.ones(net.size)).max()
    rounding = 2 * jnp.finfo(dtype).eps * largest_field

    def sweep(carry: tuple) -> tuple:
        s, _, changes, count = carry
        new, _ = kernel.sweep(jax.random.fold_in(key, count), s, rounding)
        moved = (new != s).any(0)
        return new, moved, changes + moved, count + 1

    s = kernel.enter(cues.reshape(-1, net.size).astype(dtype))
    start = s, jnp.ones(s.shape[1], bool), jnp.zeros(s.shape[1], int), 0
    s, moved, changes, _ = lax.while_loop(lambda c: c[1].any() & (c[3] < most), sweep, start)
    states, shape = kernel.leave(s).reshape(cues.shape), cues.shape[:-1]
    return Recall(states, net.energy(params, states), changes.reshape(shape), ~moved.reshape(shape))
