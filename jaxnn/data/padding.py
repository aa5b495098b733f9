"""Sequences of different lengths as rectangular arrays."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.core.checks import check_count


class Padded(NamedTuple):
    """Rows `[rows, time, ...]`, and a mask `[rows, time]` that is true at their real steps."""

    values: np.ndarray
    mask: np.ndarray


class Packed(NamedTuple):
    """Rows that hold several sequences each, with the flags that `unroll` takes."""

    values: np.ndarray
    mask: np.ndarray
    reset: np.ndarray
    source: np.ndarray
    """`[rows, time]`: the index of the sequence that each step is from; −1 in the padding."""


class Streams(NamedTuple):
    """Consecutive parts of one long sequence, `[streams, time, ...]`, for `TruncatedBPTT`."""

    inputs: np.ndarray
    targets: np.ndarray
    """The inputs, one step later."""
    mask: np.ndarray
    """For the loss: false at the last step of a stream that is one short."""


def pad(
    sequences: Sequence[ArrayLike],
    length: int | None = None,
    *,
    side: Literal["right", "left"] = "right",
) -> Padded:
    """Fill sequences `[time, ...]` with zeros up to `length`, by default the longest one's.

    >>> values, mask = pad([[5, 6, 7], [8]])
    >>> values.tolist(), mask.sum(1).tolist()
    ([[5, 6, 7], [8, 0, 0]], [3, 1])
    """
    if side not in ("right", "left"):
        raise ValueError(f'side must be "right" or "left", got {side!r}.')
    steps, lengths = join(sequences)
    mask = np.arange(_room(lengths, length)) < lengths[:, None]
    mask = np.ascontiguousarray(mask[:, ::-1]) if side == "left" else mask
    values = np.zeros(mask.shape + steps.shape[1:], steps.dtype)
    values[mask] = steps
    return Padded(values, mask)


def pack(sequences: Sequence[ArrayLike], length: int | None = None) -> Packed:
    """Fit whole sequences into few rows of `length`, the longest first and each where it is snug.

    The places depend on the lengths alone, so inputs and targets that are packed apart line up.

    >>> packed = pack([[1, 2], [3, 4, 5], [6]], length=3)
    >>> packed.values.tolist(), packed.reset[1].tolist()
    ([[3, 4, 5], [1, 2, 6]], [True, False, True])
    """
    steps, lengths = join(sequences)
    length = _room(lengths, length)
    starts, rows = _best_fit(lengths, length)
    source = np.repeat(np.arange(len(lengths)), lengths)
    within = np.arange(len(steps)) - (np.cumsum(lengths) - lengths)[source]

    def place(items: np.ndarray, padding: int) -> np.ndarray:
        flat = np.full((rows * length, *items.shape[1:]), padding, items.dtype)
        flat[starts[source] + within] = items
        return flat.reshape(rows, length, *items.shape[1:])

    sources = place(source, -1)
    return Packed(place(steps, 0), sources >= 0, place(within == 0, 0), sources)


def streams(sequence: ArrayLike, count: int) -> Streams:
    """Cut `sequence: [time, ...]` into `count` parts in which each step predicts the next.

    Every step but the first is a target exactly once.

    >>> parts = streams(np.arange(6), count=2)
    >>> parts.inputs[parts.mask].tolist(), parts.targets[0].tolist()
    ([0, 1, 2, 3, 4], [1, 2, 3])
    """
    check_count("count", count)
    sequence = np.asarray(sequence)
    if sequence.ndim == 0 or len(sequence) <= count:
        raise ValueError(
            f"{count} streams need an array of over {count} steps, got shape {sequence.shape}."
        )
    inputs, mask = pad(np.array_split(sequence[:-1], count))
    return Streams(inputs, pad(np.array_split(sequence[1:], count)).values, mask)


def join(sequences: Sequence[ArrayLike]) -> tuple[np.ndarray, np.ndarray]:
    """All steps end to end, and each sequence's length."""
    arrays = [np.asarray(sequence) for sequence in sequences]
    filled = [array for array in arrays if array.shape != (0,)]  # [] would turn tokens to floats
    if not filled:
        raise ValueError("There are no sequences, or they are all empty.")
    for index, array in enumerate(arrays):
        if array.dtype.kind in "OSU":
            raise TypeError(f"Sequence {index} must hold numbers. Encode text with a Vocabulary.")
        if array.ndim == 0 or (array.shape != (0,) and array.shape[1:] != filled[0].shape[1:]):
            raise ValueError(
                f"Each sequence must be [time, ...] with steps of one shape, but sequence {index} "
                f"has shape {list(array.shape)} and the first has {list(filled[0].shape)}."
            )
    return np.concatenate(filled), np.array([len(array) for array in arrays])


def _room(lengths: np.ndarray, length: int | None) -> int:
    if length is None:
        return int(lengths.max())
    check_count("length", length)
    if lengths.max() > length:
        raise ValueError(
            f"Sequence {lengths.argmax()} has {lengths.max()} steps, more than length={length}. "
            "Nothing is cut off silently: shorten it, or raise length."
        )
    return length


def _best_fit(lengths: np.ndarray, length: int) -> tuple[np.ndarray, int]:
    """Where each sequence starts in the rows laid end to end, and how many rows there are."""
    starts, rows = np.zeros(len(lengths), int), 0
    gaps: list[int] = []  # the distinct sizes of what rows have left, in order
    gap_starts: dict[int, list[int]] = defaultdict(list)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    for index, size in zip(order.tolist(), lengths[order].tolist(), strict=True):
        place = bisect.bisect_left(gaps, size)
        if place == len(gaps):
            gap, start, rows = length, rows * length, rows + 1
        else:
            gap, start = gaps[place], gap_starts[gaps[place]].pop()
            if not gap_starts[gap]:
                del gaps[place]
        starts[index] = start
        if not gap_starts[gap - size]:
            bisect.insort(gaps, gap - size)
        gap_starts[gap - size].append(start + size)
    return starts, rows
