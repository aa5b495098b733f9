"""Optimisation problems from dimod's models and from Gset files."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxnn.energy.problems import Problem, as_problem, from_max_cut

_MOST_NODES = 10_000_000


def from_dimod(model: Any) -> Problem:
    """The problem of a `dimod.BinaryQuadraticModel`. Unit `i` is the variable `labels[i]`."""
    from scipy import sparse

    if not hasattr(model, "to_numpy_vectors"):
        raise TypeError(f"Expected a dimod.BinaryQuadraticModel, got {type(model).__name__}.")
    labels = tuple(model.variables)
    if not labels:
        raise ValueError("The model has no variables.")
    linear, (rows, columns, values), offset = model.to_numpy_vectors(labels)
    ends = np.minimum(rows, columns), np.maximum(rows, columns)
    upper = sparse.csr_array((np.asarray(values, float), ends), shape=(len(labels),) * 2)
    problem = as_problem(upper, linear, float(offset), model.vartype.name.lower())
    return replace(problem, labels=labels)


def read_gset(path: str | os.PathLike) -> Problem:
    """The max-cut problem in a file of a line `nodes edges`, and then `i j weight` for each edge.

    Nodes are counted from 1, and those numbers are the `labels`. Fields are parted by spaces, tabs,
    commas or semicolons. Empty lines, comments after `#` and a title above the header are skipped.
    """
    from scipy import sparse

    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.") from error
    lines = enumerate(text.splitlines(), start=1)
    rows = [
        (n, found) for n, line in lines if (found := re.findall(r'[^\s,;"]+', line.split("#")[0]))
    ]
    is_header = [len(row) > 1 and row[0].isdecimal() and row[1].isdecimal() for _, row in rows]
    if True not in is_header:
        raise ValueError(f"{path} has no line that gives the numbers of nodes and edges.")
    (first, header), *rows = rows[is_header.index(True) :]
    nodes, count = map(int, header[:2])
    if not 0 < nodes <= _MOST_NODES:
        raise ValueError(
            f"{path}, line {first}: a graph has 1 to {_MOST_NODES:,} nodes, got {nodes}."
        )

    weights: dict[tuple[int, int], float] = {}
    for number, row in rows:
        try:
            pair, weight = _edge(row, nodes)
            if pair in weights:
                raise ValueError("this edge is given twice")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}, {' '.join(row)!r:.60}: {error}.") from None
        weights[pair] = weight
    if len(weights) != count:
        raise ValueError(
            f"{path}, line {first}, promises {count} edges, but {len(weights)} follow."
        )
    ends = np.array(list(weights), int).reshape(-1, 2).T - 1
    matrix = sparse.csr_array((list(weights.values()), tuple(ends)), shape=(nodes, nodes))
    return replace(from_max_cut(matrix), labels=range(1, nodes + 1))


def _edge(fields: list[str], nodes: int) -> tuple[tuple[int, int], float]:
    if len(fields) != 3 or not (fields[0].isdecimal() and fields[1].isdecimal()):
        raise ValueError("an edge is two nodes and a weight, with a point for any decimals")
    (low, high), weight = sorted(map(int, fields[:2])), float(fields[2])
    if not 1 <= low < high <= nodes:
        raise ValueError(f"an edge joins two different nodes from 1 to {nodes}")
    if not np.isfinite(weight):
        raise ValueError("a weight must be finite")
    return (low, high), weight
