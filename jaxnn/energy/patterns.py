"""Visible patterns, whole or with values missing."""

import contextlib
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core import PyTree
from jaxnn.core.checks import is_concrete, row_blocks


def as_patterns(model: Any, data: PyTree) -> tuple[Array, Array | None]:
    """Checked values and flags, from an array `[rows, visible]` or a pair `(values, known)`."""
    check_patterns(model, data)
    return as_visible(model, *_as_pair(data))


def check_patterns(model: Any, data: PyTree) -> None:
    """The checks of `as_patterns`, which move nothing to a device."""
    values, known = _as_pair(data)
    shape = getattr(values, "shape", ())
    if shape[1:] != (model.visible,) or (known is not None and np.shape(known) != shape):
        raise ValueError(
            f"The data must be one array [rows, {model.visible}], a column for each visible unit, "
            f"or a pair of such values and `known` flags, got {jax.tree.map(np.shape, data)}."
        )
    _check_visible(model, values, known)


def as_visible(
    model: Any, values: ArrayLike, known: ArrayLike | None
) -> tuple[Array, Array | None]:
    """`values: [..., visible]` as floats, with a valid stand-in wherever they are not `known`."""
    if np.shape(values)[-1:] != (model.visible,):
        raise ValueError(
            f"The values must have shape [..., {model.visible}], one for each visible unit, got "
            f"{list(np.shape(values))}."
        )
    if known is not None and np.shape(known) not in (np.shape(values), (model.visible,)):
        raise ValueError(f"known must be shaped as the values, got {list(np.shape(known))}.")
    _check_visible(model, values, known)
    values = jnp.asarray(values)
    values = values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(float)
    if known is None:
        return values, None
    known = jnp.broadcast_to(jnp.asarray(known), values.shape)
    return jnp.where(known, values, 1), known


def column_deviations(data: PyTree) -> np.ndarray:
    """The standard deviation of each column's known values, or 0 if it has none."""
    values, known = _as_pair(data)
    counts = np.maximum(len(values) if known is None else np.count_nonzero(known, axis=0), 1)
    means = sum(rows.sum(0, np.float64) for rows in _filled_blocks(values, known, 0)) / counts
    centred = (rows - means for rows in _filled_blocks(values, known, means))
    return np.sqrt(sum(np.einsum("ij,ij->j", rows, rows) for rows in centred) / counts)


def _filled_blocks(values: Any, known: Any, filler: Any) -> Iterable[np.ndarray]:
    """A few rows at a time, with `filler` wherever a value is not known."""
    if known is None:
        return row_blocks(np.asarray(values))
    blocks = zip(*map(row_blocks, np.broadcast_arrays(values, known)), strict=True)
    return (np.where(flags, rows, filler) for rows, flags in blocks)


def _as_pair(data: PyTree) -> tuple[Any, Any]:
    return tuple(data) if isinstance(data, tuple | list) and len(data) == 2 else (data, None)


def _check_visible(model: Any, values: Any, known: Any) -> None:
    if known is not None:
        dtype = known.dtype if hasattr(known, "dtype") else np.asarray(known).dtype
        if dtype.kind != "b":
            raise TypeError(f"known must be boolean, got {dtype}.")
    if not is_concrete(values, known):
        return
    if known is not None:  # only a fault needs a copy of all rows, to say in which it lies
        with contextlib.suppress(ValueError):
            for block in _filled_blocks(values, known, 1):
                model.check_visible("The data", block)
            return
    values = np.asarray(values) if known is None else np.where(known, values, 1)
    try:
        model.check_visible("The data", values)
    except ValueError as error:
        if np.isnan(values).any():
            error.add_note("For missing values, also pass known=~np.isnan(values).")
        raise
