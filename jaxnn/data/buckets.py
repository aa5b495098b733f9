"""Batches of sequences of like length, in a few shapes."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxnn.core.checks import check_count
from jaxnn.core.size_classes import padded_lengths
from jaxnn.data.padding import Padded, pad


class Buckets:
    """Batches in at most `count` shapes, which bounds compilation and keeps padding low.

    Each column holds a sequence, or a single number, for every example. A batch has a `Padded`
    for each column, and always `batch_size` rows: those that only fill it are masked.

    >>> sentences, labels = [[1], [2, 3, 4, 5], [6], [7, 8, 9]], [0, 1, 0, 1]
    >>> buckets = Buckets(sentences, labels, batch_size=2, count=2)
    >>> [(words.values.shape, label.values.tolist()) for words, label in buckets.batches()]
    [((2, 1), [0, 0]), ((2, 4), [1, 1])]
    """

    def __init__(self, *columns: Sequence[Any], batch_size: int, count: int = 4) -> None:
        check_count("batch_size", batch_size)
        check_count("count", count)
        sizes = [len(column) for column in columns]
        if len(set(sizes)) != 1 or not sizes[0]:
            raise ValueError(f"Give columns of one length, and not empty, got lengths {sizes}.")
        ragged = [column for column in columns if np.ndim(column[0])]
        if not ragged:
            raise ValueError("At least one column must hold sequences.")
        lengths = np.max([[len(row) for row in column] for column in ragged], axis=0)
        bucket_of = np.searchsorted(padded_lengths(lengths, count), lengths)
        self._batch_size = batch_size
        self._buckets = [
            tuple(_column(column, np.flatnonzero(bucket_of == bucket)) for column in columns)
            for bucket in np.unique(bucket_of)
        ]

    def batches(self, key: Array | None = None) -> Iterator[tuple[Padded, ...]]:
        """Every example once; with a key, in new company and in a new order."""
        rng = None if key is None else np.random.default_rng(np.asarray(jax.random.key_data(key)))
        order = np.arange if rng is None else rng.permutation
        size, plans = self._batch_size, []
        for bucket in self._buckets:
            rows = order(len(bucket[0].mask))
            plans += [(bucket, rows[start : start + size]) for start in range(0, len(rows), size)]
        for bucket, rows in (plans[index] for index in order(len(plans))):
            yield jax.tree.map(lambda array, rows=rows: _fill(array[rows], size), bucket)

    def __len__(self) -> int:
        """Batches in an epoch."""
        return sum(-(-len(bucket[0].mask) // self._batch_size) for bucket in self._buckets)


def _column(column: Sequence[ArrayLike], rows: np.ndarray) -> Padded:
    if np.ndim(column[0]) == 0:
        return Padded(*(a[0] for a in pad([np.array([column[row] for row in rows])])))
    # One real sequence gives the type of a step, even to a bucket in which all are empty.
    specimen = next((np.asarray(row)[:1] for row in column if np.size(row)), column[0])
    return Padded(*(a[1:] for a in pad([specimen, *(column[row] for row in rows)])))


def _fill(rows: np.ndarray, size: int) -> np.ndarray:
    if len(rows) == size:
        return rows
    return np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])
