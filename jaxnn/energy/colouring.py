"""Colouring a graph, so that units of one colour can be updated together."""

from typing import Any

import numpy as np


def colour(size: int, edges: np.ndarray) -> np.ndarray:
    """Two colours wherever two suffice; otherwise greedily, the best-connected units first."""
    from scipy.sparse import block_array, csgraph

    links = adjacency(size, edges)
    # In a graph of two copies whose edges all cross over, only an odd cycle leads to one's twin.
    crossed = block_array([[None, links], [links, None]])
    own, twin = csgraph.connected_components(crossed, directed=False)[1].reshape(2, size)
    if (own != twin).all():
        return (own > twin).astype(np.int32)

    colours, degrees = np.full(size, size, np.int32), np.diff(links.indptr)
    for unit in np.argsort(-degrees, kind="stable").tolist():
        taken = set(colours[links.indices[links.indptr[unit] : links.indptr[unit + 1]]].tolist())
        colours[unit] = next(free for free in range(size) if free not in taken)
    return colours


def adjacency(size: int, edges: np.ndarray) -> Any:
    """A symmetric CSR matrix that holds each edge's number, counted from 1."""
    from scipy.sparse import csr_array

    numbers = np.tile(np.arange(1, len(edges) + 1, dtype=np.int32), 2)
    return csr_array((numbers, (edges.T.ravel(), edges[:, ::-1].T.ravel())), shape=(size, size))
