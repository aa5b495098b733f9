"""Which units are coupled."""

import functools
import hashlib

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.core.checks import check_count, check_values
from jaxnn.energy.colouring import colour


class Graph:
    """Undirected edges between units `0 … size − 1`. Coupling `k` belongs to `edges[k]`.

    A graph is immutable, and hashes by its content.

    >>> Graph(3, [(0, 1), (2, 1)]).edges.tolist()
    [[0, 1], [1, 2]]
    """

    def __init__(self, size: int, edges: ArrayLike) -> None:
        check_count("size", size)
        pairs = np.asarray(edges) if np.size(edges) else np.zeros((0, 2), int)
        if pairs.shape[1:] != (2,) or not np.issubdtype(pairs.dtype, np.integer):
            raise ValueError(f"edges must be integers [edges, 2], got {pairs.dtype} {pairs.shape}.")
        check_values("edges", pairs, lambda i: (i >= 0) & (i < size), f"units are 0 to {size - 1}")
        pairs = np.sort(pairs, axis=1).astype(np.int32)
        _check_simple(size, pairs)
        pairs.flags.writeable = False
        self._size, self._edges = int(size), pairs
        self._digest = self._size, hashlib.sha256(pairs.tobytes()).digest()

    @property
    def size(self) -> int:
        """The number of units."""
        return self._size

    @property
    def edges(self) -> np.ndarray:
        """Read-only pairs `[edges, 2]`, the lower unit first."""
        return self._edges

    @functools.cached_property
    def colours(self) -> np.ndarray:
        """A read-only number for each unit, such that no edge joins two of the same."""
        colours = colour(self.size, self.edges)
        colours.flags.writeable = False
        return colours

    @classmethod
    def lattice(cls, *shape: int) -> "Graph":
        """Nearest neighbours on a grid that wraps around, with units in row-major order."""
        for side in shape:
            check_count("Each side", side, minimum=3)
        units = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        pairs = [np.stack([units, np.roll(units, -1, axis)], -1) for axis in range(len(shape))]
        return cls(units.size, np.reshape(pairs, (-1, 2)))

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Graph({self.size} units, {len(self.edges)} edges)"


def _check_simple(size: int, pairs: np.ndarray) -> None:
    low, high = pairs.T.astype(np.int64)
    if (low == high).any():
        unit = low[low == high][0]
        raise ValueError(f"An edge joins unit {unit} to itself. Use the unit's bias instead.")
    codes = np.sort(low * size + high)
    repeated = codes[1:][codes[1:] == codes[:-1]]
    if len(repeated):
        raise ValueError(
            f"The edge {divmod(int(repeated[0]), size)} is given twice. List each pair once, "
            "in either order."
        )
