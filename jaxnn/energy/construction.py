"""Machines from matrices and layer sizes, and exact conversions between them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import PyTree
from jaxnn.core.checks import check_count, check_params, check_values
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.graph import Graph
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.units import Units, off_value

Machine = TypeVar("Machine", Boltzmann, RBM)


def from_couplings(
    w: Any, b: ArrayLike | None = None, units: Units = "spin", *, hidden: int = 0
) -> tuple[Boltzmann, BoltzmannParams]:
    """The machine with `E(s) = −s·w·s/2 − b·s`, on the graph of `w`'s entries that are not zero.

    `w` is dense or SciPy sparse, symmetric, and zero on the diagonal. Entries that a sparse matrix
    lists twice add up, as SciPy has it. The last `hidden` units are hidden.

    >>> machine, params = from_couplings(np.array([[0, 2, 0], [2, 0, 0], [0, 0, 0]]))
    >>> machine.edges.tolist(), params.couplings.tolist()
    ([[0, 1]], [2.0])
    """
    from scipy import sparse

    matrix = as_sparse("w", w)
    check_values("The diagonal of w", matrix.diagonal(), lambda d: d == 0, "it must be zero")
    if (place := first_asymmetry(matrix)) is not None:
        raise ValueError(
            f"w holds {matrix[place]} at {list(place)} and {matrix[place[::-1]]} opposite, but w "
            "must be symmetric: for a triangle, pass w + w.T."
        )
    upper, size = sparse.triu((matrix + matrix.T) / 2, format="csr").tocoo(), matrix.shape[0]
    b = np.zeros(size) if b is None else b
    if np.shape(b) != (size,):
        raise ValueError(f"b must have shape {[size]}, got {list(np.shape(b))}.")
    check_values("b", b, np.isfinite, "biases must be finite")
    order = np.lexsort((upper.col, upper.row))
    edges = np.stack([upper.row, upper.col], axis=1)[order]
    graph = None if 2 * len(edges) == size * (size - 1) else Graph(size, edges)
    params = BoltzmannParams(jnp.asarray(upper.data[order], float), jnp.asarray(b, float))
    return Boltzmann(size - hidden, hidden, units, graph=graph), params


def as_sparse(name: str, matrix: Any) -> Any:
    """A copy of a finite, square matrix in SciPy's CSR form, in float64 and without zeros."""
    from scipy import sparse

    matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix, float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"{name} must be a square matrix, got shape {list(matrix.shape)}.")
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (bad := ~np.isfinite(matrix.data)).any():
        place = [int(axis[bad.argmax()]) for axis in matrix.tocoo().coords]
        raise ValueError(f"{name} holds {matrix.data[bad][0]} at {place}, but it must be finite.")
    return matrix


def first_asymmetry(matrix: Any) -> tuple[int, int] | None:
    """Where a sparse matrix differs from its transpose by more than rounding."""
    rows, columns = (abs(matrix - matrix.T) > 1e-6 * abs(matrix).max()).nonzero()
    return (int(rows[0]), int(columns[0])) if len(rows) else None


def layered(sizes: Sequence[int], units: Units = "binary") -> Boltzmann:
    """A deep machine: each layer is coupled to the next, and the first one is visible.

    >>> machine = layered((4, 3, 2))
    >>> machine.visible, machine.hidden, machine.edge_count
    (4, 5, 18)
    """
    if len(sizes) < 2:
        raise ValueError(f"sizes needs a visible layer and at least one hidden, got {sizes}.")
    for size in sizes:
        check_count("Each of sizes", size)
    layers = [np.arange(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]
    pairs = [np.stack(np.meshgrid(*both, indexing="ij"), -1) for both in pairwise(layers)]
    graph = Graph(sum(sizes), np.concatenate([block.reshape(-1, 2) for block in pairs]))
    return Boltzmann(sizes[0], sum(sizes[1:]), units, graph=graph)


def to_boltzmann(rbm: RBM, params: RBMParams) -> tuple[Boltzmann, BoltzmannParams]:
    """The general machine that gives every state of a binary or spin RBM the same energy."""
    check_params(rbm, params)
    biases = jnp.concatenate([params.visible_bias, params.hidden_bias])
    machine = layered((rbm.visible, rbm.hidden), _two_state(rbm))
    return machine, BoltzmannParams(jnp.ravel(params.weights), biases)


def convert_units(model: Machine, params: PyTree, units: Units) -> tuple[Machine, PyTree, Array]:
    """The same distribution over other units, and the `offset` in `E_old = E_new + offset`.

    >>> spins = Boltzmann(2)
    >>> params = spins.from_matrix(np.array([[0, 1], [1, 0]]), np.zeros(2))
    >>> _, binary, offset = convert_units(spins, params, "binary")
    >>> binary.couplings.tolist(), binary.biases.tolist(), float(offset)
    ([4.0], [-2.0, -2.0], -1.0)
    """
    # An old value is scale · new + shift.
    scale = (1 - off_value(_two_state(model))) / (1 - off_value(units))
    shift = 1 - scale
    machine, old = to_boltzmann(model, params) if isinstance(model, RBM) else (model, params)
    fields = machine.fields(old, jnp.full(model.size, shift))
    offset = -shift * (fields + old.biases).sum() / 2
    new: PyTree = BoltzmannParams(scale**2 * old.couplings, scale * fields)
    if isinstance(model, RBM):
        weights = new.couplings.reshape(model.visible, model.hidden)
        new = RBMParams(weights, *jnp.split(new.biases, [model.visible]))
    return replace(model, units=units), new, offset


def _two_state(model: Boltzmann | RBM) -> Units:
    if model.units not in ("spin", "binary"):
        raise ValueError(f"Only spins and binary units convert, and {model} has neither.")
    return "spin" if model.units == "spin" else "binary"
