"""Sorting ragged rows into a few sizes."""

import numpy as np

_MOST_CANDIDATES = 512


def padded_lengths(lengths: np.ndarray, count: int) -> np.ndarray:
    """The at most `count` lengths to pad up to that leave the fewest entries in all."""
    candidates = np.unique(lengths)
    candidates = candidates[:: -(1 + len(candidates) // _MOST_CANDIDATES)][::-1]
    covered = np.searchsorted(np.sort(lengths), candidates, side="right")
    # The entries of a class that holds the lengths above one candidate and up to another.
    added = ((covered[None] - covered[:, None]) * candidates[None]).astype(float)
    added[np.tril_indices(len(candidates), -1)] = np.inf
    least, earlier = covered * candidates, []
    for _ in range(min(count, len(candidates)) - 1):
        earlier.append((least[:, None] + added).argmin(0))
        least = (least[:, None] + added).min(0)
    chosen = [len(candidates) - 1]
    for choices in reversed(earlier):
        chosen.append(choices[chosen[-1]])
    return np.unique(candidates[chosen])
