"""Ising, QUBO and max-cut problems as machines whose lowest energy is the best answer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxnn.core.checks import check_last_axis, check_values
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.construction import as_sparse, first_asymmetry, from_couplings
from jaxnn.energy.units import Units


@dataclass(frozen=True, eq=False)
class Problem:
    """`value(s) = s·quadratic·s + linear·s + offset`, and the machine to `anneal` for it."""

    machine: Boltzmann
    params: BoltzmannParams = field(repr=False)
    quadratic: Any = field(repr=False)
    """An upper triangle, in SciPy's sparse form."""
    linear: np.ndarray = field(repr=False)
    offset: float
    maximize: bool
    labels: Sequence[Hashable] = field(repr=False)
    """The name of each unit's variable."""

    def value(self, states: ArrayLike) -> np.ndarray:
        """The problem's own objective, from `[..., size]` to `[...]`, in float64."""
        check_last_axis("states", states, self.machine.size)
        self.machine.check_state("states", states)
        s = np.asarray(states, float).reshape(-1, self.machine.size)
        values = ((s @ self.quadratic + self.linear) * s).sum(1) + self.offset
        return values.reshape(np.shape(states)[:-1])


def from_ising(h: ArrayLike, j: Any, offset: float = 0.0) -> Problem:
    """Minimise `Σ_i h_i·s_i + Σ_{i<k} j_ik·s_i·s_k + offset` over spins.

    `j` is dense or SciPy sparse, and a triangle or symmetric. Either way a pair counts once.

    >>> from_ising([1, 0], np.array([[0, -2], [0, 0]])).value(np.array([-1, -1])).item()
    -3.0
    """
    return as_problem(_each_pair_once("j", j), h, offset, "spin")


def from_qubo(q: Any, offset: float = 0.0) -> Problem:
    """Minimise `x·q·x + offset` over 0 and 1, for any square `q`, dense or SciPy sparse.

    >>> from_qubo(np.array([[-1, 2], [1, -4]])).value(np.array([1, 1])).item()
    -2.0
    """
    from scipy import sparse

    q = as_sparse("q", q)
    return as_problem(sparse.triu(q + q.T, 1), q.diagonal(), offset, "binary")


def from_max_cut(weights: Any) -> Problem:
    """Maximise the weight of the edges whose ends have different spins.

    `weights` is dense or SciPy sparse, and a triangle or symmetric.

    >>> from_max_cut(1 - np.eye(3)).value(np.array([1, -1, -1])).item()
    2.0
    """
    upper = _each_pair_once("weights", weights)
    return as_problem(-upper / 2, np.zeros(upper.shape[0]), upper.sum() / 2, "spin", maximize=True)


def as_problem(
    upper: Any, linear: ArrayLike, offset: float, units: Units, maximize: bool = False
) -> Problem:
    """From the coefficients of the objective, with each pair once in a sparse matrix."""
    linear = np.array(linear, float)
    if linear.shape != upper.shape[:1]:
        raise ValueError(
            f"There must be a linear term for each of the {upper.shape[0]} variables, got shape "
            f"{list(linear.shape)}."
        )
    check_values("offset", offset, np.isfinite, "it must be finite")
    sign = 1 if maximize else -1
    machine, params = from_couplings(sign * (upper + upper.T), sign * linear, units)
    labels = range(machine.size)
    return Problem(machine, params, upper.tocsr(), linear, float(offset), maximize, labels)


def _each_pair_once(name: str, matrix: Any) -> Any:
    from scipy import sparse

    matrix = as_sparse(name, matrix)
    check_values(f"The diagonal of {name}", matrix.diagonal(), lambda d: d == 0, "it must be zero")
    upper, lower = sparse.triu(matrix, format="csr"), sparse.triu(matrix.T, format="csr")
    if not upper.multiply(lower).nnz:  # no pair is given twice
        return upper + lower
    if (place := first_asymmetry(matrix)) is not None:
        raise ValueError(
            f"{name} must be a triangle or symmetric, but holds {matrix[place]} at {list(place)} "
            f"and {matrix[place[::-1]]} opposite."
        )
    return (upper + lower) / 2
