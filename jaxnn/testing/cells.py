"""The contract of a cell, as a check that you can run on your own."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core import Cell, PyTree
from jaxnn.core.arrays import cast_like, select
from jaxnn.recurrent import unroll
from jaxnn.recurrent.composites import Composite, is_causal
from jaxnn.recurrent.per_step import Layer, as_cell
from jaxnn.recurrent.schedules import schedules_of
from jaxnn.recurrent.shapes import example_input, token_count

# Holes, padding on either side, an empty row, and resets on real and on masked steps.
_MASK = np.array([[1, 1, 0, 1, 1, 1, 0], [0, 1, 1, 1, 0, 1, 1], [0] * 7], bool)
_RESET = np.array([[0, 0, 0, 0, 1, 0, 0], [1, 0, 1, 0, 1, 0, 0], [0] * 7], bool)
_TOLERANCE = 1e-4


def check_cell(cell: Layer, params: PyTree = None, *, inputs: int | None = None) -> None:
    """Raise `AssertionError`, naming the rule, unless a layer keeps all of `unroll`'s promises.

    Args:
        cell: any layer.
        params: by default its own, with noise added, since zeros can hide a mistake.
        inputs: the size of an input, if the cell has no attribute of that name.

    >>> from jaxnn.recurrent import FunctionCell
    >>> leaks = FunctionCell(lambda _, h, x: (h + x - x.mean(),) * 2, state=1)
    >>> check_cell(leaks, inputs=1)
    Traceback (most recent call last):
    AssertionError: Each sequence must be treated on its own, whatever else is in the batch. ...
    """
    cell, rng = as_cell("cell", cell), np.random.default_rng(0)
    if params is None:
        params = jax.jit(cell.init)(jax.random.key(0))
        params = _along(params, _direction(rng, params), 0.2)
    if (tokens := token_count(cell)) is not None:
        xs = rng.integers(tokens, size=_MASK.shape)
    else:
        size = example_input(cell).shape[0] if inputs is None else inputs
        xs = rng.standard_normal((*_MASK.shape, size)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        _check_values(cell, params, xs)
        _check_derivatives(cell, params, xs, rng)


def _check_values(cell: Cell, params: PyTree, xs: np.ndarray) -> None:
    run = functools.partial(unroll, cell, params)
    batched = run(xs, mask=_MASK, reset=_RESET)
    alone = jax.vmap(lambda x, mask, reset: run(x, mask=mask, reset=reset))(xs, _MASK, _RESET)
    rule = "Each sequence must be treated on its own, whatever else is in the batch."
    _require(rule, batched, alone)
    again = unroll(cell, params, xs, mask=_MASK, reset=_RESET, rematerialize=True)
    _require(
        "A run must give the same result when it is traced again, in stretches.", batched, again
    )
    for reverse in (False, True) if is_causal(cell) else ():
        fast = run(xs, mask=_MASK, reset=_RESET, reverse=reverse)
        rows = [
            _by_hand(cell, params, *row, reverse) for row in zip(xs, _MASK, _RESET, strict=True)
        ]
        expected = jax.tree.map(lambda *leaves: np.stack(leaves), *rows)
        _require("unroll must equal a loop over step, with its masks and resets.", fast, expected)


def _check_derivatives(
    cell: Cell, params: PyTree, xs: np.ndarray, rng: np.random.Generator
) -> None:
    direction, padding = _direction(rng, params), np.nan if xs.dtype.kind == "f" else -1
    xs = select(_MASK, xs, padding)

    def score(distance: Array, schedule: Any = None) -> Array:
        moved = _along(params, direction, distance)
        results = unroll(cell, moved, xs, mask=_MASK, reset=_RESET, schedule=schedule)
        return sum((jnp.sin(leaf).sum() for leaf in jax.tree.leaves(results)), 0 * distance)

    def forward(function: Callable) -> Callable:
        return lambda at: jax.jvp(function, (at,), (jnp.ones_like(at),))

    # In float64, finite differences are good to many digits, and seldom straddle a kink.
    with jax.enable_x64(True):
        params, xs = jax.tree.map(lambda a: a.astype(float) if _is_float(a) else a, (params, xs))
        orders = jax.jit(forward(jax.value_and_grad(score)))
        (_, slope), (pushed, curvature) = orders(0.0)
        both = slope, curvature
        _require("Derivatives must be finite, with NaN under the mask too.", both, both)
        _require("Forward and reverse derivatives must agree.", slope, pushed)
        for schedule in [None] if isinstance(cell, Composite) else schedules_of(cell):
            other = jax.jit(jax.grad(functools.partial(score, schedule=schedule)))(0.0)
            _require(f"The gradient must be the same under the schedule {schedule}.", other, slope)
        ahead, behind = orders(1e-5)[0], orders(-1e-5)[0]
        differences = (np.array(ahead) - np.array(behind)) / 2e-5
    rule = "First and second derivatives must equal finite differences."
    _require(rule, [slope, curvature], list(differences), tolerance=1e-3)


def _by_hand(
    cell: Cell, params: PyTree, xs: np.ndarray, mask: np.ndarray, reset: np.ndarray, reverse: bool
) -> tuple[PyTree, PyTree]:
    start = state = cell.initial_state(params, ())
    ys = [jax.tree.map(np.zeros_like, _step(cell, params, start, xs[0])[1])] * len(xs)
    for t in range(len(xs))[:: -1 if reverse else 1]:
        if reset[t + reverse : t + reverse + 1].any():  # the boundary that is crossed to reach t
            state = start
        if mask[t]:
            state, ys[t] = _step(cell, params, state, xs[t])
    return state, jax.tree.map(lambda *leaves: np.stack(leaves), *ys)


@functools.partial(jax.jit, static_argnames="cell")
def _step(cell: Cell, params: PyTree, state: PyTree, x: Array) -> tuple[PyTree, PyTree]:
    new, y = cell.step(params, state, x)
    return cast_like(new, state), y


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _direction(rng: np.random.Generator, params: PyTree) -> PyTree:
    return jax.tree.map(lambda p: rng.standard_normal(np.shape(p)).astype(np.float32), params)


def _along(params: PyTree, direction: PyTree, distance: Any) -> PyTree:
    def move(p: Any, d: np.ndarray) -> Array:
        p = jnp.asarray(p)
        return (p + distance * d.astype(p.dtype)).astype(p.dtype) if _is_float(p) else p

    return jax.tree.map(move, params, direction)


def _require(rule: str, actual: PyTree, expected: PyTree, tolerance: float = _TOLERANCE) -> None:
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a, float), np.asarray(b, float)
        if a.shape != b.shape:
            raise AssertionError(f"{rule} Got the shape {a.shape} for {b.shape}.")
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            raise AssertionError(f"{rule} Got values that are not finite.")
        if not np.allclose(a, b, rtol=tolerance, atol=tolerance * max(1, np.abs(b).max(initial=0))):
            raise AssertionError(f"{rule} They differ by up to {np.abs(a - b).max():.3g}.")
