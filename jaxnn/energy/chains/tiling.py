"""Laying a machine's units out in tiles, whose neighbours are summed in one operation.

A tile holds units of one colour, which are updated at once, or is a block of units that take turns.
The tiles of a group have one shape, so that a single loop serves them all, and compilation does
not grow with the units or the colours.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxnn.core.size_classes import padded_lengths
from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.colouring import adjacency

# Units of like degree share a group, so that a hub does not widen every other unit's list.
_MOST_GROUPS = 4
# A further group must save this share of the padded lists to be worth compiling.
_WORTHWHILE_SAVING = 0.2
# Launching a tile costs about as much as updating this many more units.
_TILE_OVERHEAD = 4
# These keep a tile's work in cache.
_MOST_DENSE_ROWS, _MOST_GATHERED_ROWS = 256, 4096
# A matrix product is efficient with a block's rows, and wasteful with those of a small colour.
_MOST_BLOCK_ROWS, _FEWEST_COLOUR_ROWS = 64, 16


class Group(NamedTuple):
    """Tiles of `rows` slots each, from slot `start` on."""

    start: int
    tiles: int
    rows: int
    neighbours: np.ndarray | None = None
    """On a sparse graph, the slots that each unit reads, `[tiles, degree, rows]`."""
    edges: np.ndarray | None = None
    """Their edges' numbers, counted from 1; 0 in the padding."""


class Tiling(NamedTuple):
    """The slots that are updated come first, group by group."""

    groups: tuple[Group, ...]
    units: np.ndarray | None = None
    """The unit in each slot, and `size` in the padding. `None` if each is in its own place."""
    slots: np.ndarray | None = None
    """The slot of each unit."""
    turns: np.ndarray | None = None
    """The order of the tiles, where it is not that in which they lie."""
    in_blocks: bool = False
    """Whether the units of a tile may be coupled."""


def choose_tiling(machine: Boltzmann, order: str, first: int, lone: bool = False) -> Tiling:
    """The fastest way to update the units from `first` on in that order, in one chain or many."""
    across_chains = on_a_cpu() and not lone
    return _choose_tiling(machine, order, first, across_chains)


def stored_tiling(machine: Boltzmann, order: str) -> Tiling:
    """The slots of persistent chains. Checkpoints hold them, so they must not change."""
    return by_colour(machine, 0) if order == "colours" and machine.graph is not None else Tiling(())


def on_a_cpu() -> bool:
    """A CPU does best with one unit's chains in its registers, an accelerator with many units."""
    return jax.default_backend() == "cpu"


def vector_lanes() -> int:
    """How many float32 numbers fill one of the CPU's vectors."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    usable = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return 16 if usable & {"AVX512F", "X86_V4"} else 8  # NumPy's names, before 2.4 and since


@functools.lru_cache(maxsize=16)
def _choose_tiling(machine: Boltzmann, order: str, first: int, across_chains: bool) -> Tiling:
    free = np.arange(first, machine.size)
    if order == "colours" and machine.graph is not None:
        colours = machine.graph.colours[first:]
        are_large = len(free) >= _FEWEST_COLOUR_ROWS * len(np.unique(colours))
        if not across_chains or (are_large and not machine.is_sparse):
            return by_colour(machine, first)
        free = free[np.argsort(colours, kind="stable")]
    if machine.is_sparse or order == "random":
        return Tiling((Group(first, len(free), 1),), turns=(free - first).astype(np.int32))
    blocks = -(-len(free) // _MOST_BLOCK_ROWS)
    padded = np.pad(free, (0, -len(free) % blocks), constant_values=machine.size)
    units, slots = _places(padded, first, machine.size)
    groups = (Group(0, blocks, len(padded) // blocks),)
    if np.array_equal(units, np.arange(machine.size)):
        return Tiling(groups, in_blocks=True)
    return Tiling(groups, units, slots[:-1], in_blocks=True)


@functools.lru_cache(maxsize=16)
def by_colour(machine: Boltzmann, first: int) -> Tiling:
    """The units from `first` on, in tiles of one colour and of the size that costs the least."""
    assert machine.graph is not None
    size, free = machine.size, np.arange(first, machine.size)
    links = adjacency(size, machine.edges) if machine.is_sparse else None
    degrees = np.ones(size, int) if links is None else np.maximum(np.diff(links.indptr), 1)
    widths = _list_widths(degrees[free])
    group_of = np.searchsorted(widths, degrees[free])

    layouts = []
    for number, width in enumerate(widths):
        most = _MOST_DENSE_ROWS if links is None else max(1, _MOST_GATHERED_ROWS // width)
        layouts.append(_in_tiles(free[group_of == number], machine.graph.colours, most, size))
    units, slots = _places(np.concatenate([tiles.ravel() for tiles in layouts]), first, size)
    groups, start = [], 0
    for tiles, width in zip(layouts, widths, strict=True):
        groups.append(Group(start, *tiles.shape))
        start += tiles.size
        if links is not None:
            bounds = np.pad(links.indptr, (0, 1), "edge")  # the padding has no neighbours
            entry = bounds[tiles][:, None] + np.arange(width)[:, None]
            entry = np.where(entry < bounds[tiles + 1][:, None], entry, links.nnz)
            neighbours, edges = (
                np.append(a, np.int32(0))[entry] for a in (links.indices, links.data)
            )
            groups[-1] = groups[-1]._replace(neighbours=slots[neighbours], edges=edges)
    return Tiling(tuple(groups), units, slots[:-1])


def _places(updated: np.ndarray, first: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The unit in each slot; and the slot of each unit, then one of the padding's."""
    units = np.concatenate([updated, np.arange(first)]).astype(np.int32)
    slots = np.zeros(size + 1, np.int32)
    slots[units] = np.arange(len(units))
    return units, slots


def _list_widths(degrees: np.ndarray) -> np.ndarray:
    def entries(widths: np.ndarray) -> int:
        return widths[np.searchsorted(widths, degrees)].sum()

    widths = padded_lengths(degrees, 1)
    for count in range(2, _MOST_GROUPS + 1):
        more = padded_lengths(degrees, count)
        if entries(more) < (1 - _WORTHWHILE_SAVING) * entries(widths):
            widths = more
    return widths


def _in_tiles(units: np.ndarray, colours: np.ndarray, most_rows: int, padding: int) -> np.ndarray:
    """The units as `[tiles, rows]`, with one colour in each tile."""
    units = units[np.argsort(colours[units], kind="stable")]
    sizes = np.unique(colours[units], return_counts=True)[1]
    choices = np.arange(1, min(most_rows, sizes.max()) + 1)
    rows = choices[np.argmin((-(-sizes[:, None] // choices)).sum(0) * (choices + _TILE_OVERHEAD))]
    parts = np.split(units, np.cumsum(sizes)[:-1])
    padded = [np.pad(part, (0, -len(part) % rows), constant_values=padding) for part in parts]
    return np.concatenate(padded).reshape(-1, rows)
