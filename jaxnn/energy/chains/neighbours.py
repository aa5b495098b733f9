"""`Σ_j w_ij·s_j` for the units of one tile, from chains `[slots, chains]`."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.chains.tiling import Group
from jaxnn.energy.colouring import adjacency

Sums: TypeAlias = Callable[[Array, Array], Array]
"""`(tile, s) -> [rows, chains]`."""

# So many terms are added in registers before their sum goes back to memory.
_TERMS = 4

rows_of = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
set_rows = functools.partial(lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)
entry = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def by_matrix(matrix: Array, group: Group) -> Sums:
    """A product with the tile's rows of the couplings `[slots, slots]`."""
    if group.rows == 1:
        return lambda tile, s: (entry(matrix, group.start + tile) @ s)[None]
    return lambda tile, s: rows_of(matrix, group.start + tile * group.rows, group.rows) @ s


def by_lists(machine: Boltzmann, couplings: Array, group: Group) -> Sums:
    """Reading the neighbours alone."""
    couplings = jnp.pad(couplings, (1, 0))  # the padding's edge is number 0
    if group.neighbours is None or group.edges is None:
        return _of_one_unit(machine, couplings, group.start)
    weights, neighbours = take(couplings, group.edges), as_indices(group.neighbours)
    return lambda tile, s: jnp.sum(
        entry(weights, tile)[..., None] * take(s, entry(neighbours, tile)), axis=0
    )


def _of_one_unit(machine: Boltzmann, couplings: Array, first: int) -> Sums:
    bounds, neighbours, edges = map(as_indices, _padded_lists(machine))
    weights = take(couplings, edges)

    def sums(tile: Array, s: Array) -> Array:
        def add(part: Array, total: Array) -> Array:
            for term in range(_TERMS):
                at = part * _TERMS + term
                total += entry(weights, at) * rows_of(s, entry(neighbours, at), 1)
            return total

        start, end = entry(bounds, first + tile), entry(bounds, first + tile + 1)
        return lax.fori_loop(start, end, add, jnp.zeros_like(s[:1]))

    return sums


@functools.lru_cache(maxsize=16)
def _padded_lists(machine: Boltzmann) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each unit's list starts, in parts of `_TERMS`; all neighbours; and their edges."""
    links = adjacency(machine.size, machine.edges)
    degrees = np.diff(links.indptr)
    bounds = np.pad(np.cumsum(-(-degrees // _TERMS)), (1, 0))
    lists = np.zeros((2, max(bounds[-1], 1) * _TERMS), np.int32)
    places = np.arange(links.nnz) + np.repeat(bounds[:-1] * _TERMS - links.indptr[:-1], degrees)
    lists[:, places] = links.indices, links.data
    return bounds.astype(np.int32), lists[0], lists[1]


def as_indices(array: np.ndarray | Array) -> Array:
    """Constants behind a barrier, lest XLA spend seconds folding arithmetic on them."""
    return lax.optimization_barrier(array) if isinstance(array, np.ndarray) else array


def take(array: Array, indices: np.ndarray | Array) -> Array:
    """`array[indices]`, for indices known to be in range."""
    return array.at[as_indices(indices)].get(mode="promise_in_bounds", wrap_negative_indices=False)
