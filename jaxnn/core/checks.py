"""Checks that name what was expected, what came and the likely fix."""

import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core.protocols import PyTree

_ENTRIES_AT_ONCE = 2**18


def is_concrete(*trees: PyTree) -> bool:
    """Whether the values can be read, as they cannot under `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def same_structure(a: PyTree, b: PyTree) -> bool:
    """Whether two pytrees have the same containers, whatever their leaves."""
    structure: object = jax.tree.structure(a)
    return structure == jax.tree.structure(b)


def check_count(name: str, value: object, minimum: int = 1) -> None:
    """Require a whole number of at least `minimum`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def check_hashable(name: str, value: object) -> None:
    """Require a value that `jit` can take as a static argument."""
    try:
        hash(value)
    except TypeError as error:
        raise TypeError(
            f"{name} must be hashable to be compiled, but {type(value).__name__} is not. "
            "Make it a @dataclass(frozen=True) of sizes and options, and keep arrays out of it."
        ) from error


def check_activation(name: str, function: object) -> None:
    """Require a function, where other libraries take its name."""
    if not callable(function):
        raise TypeError(f"An activation is a function, as jax.nn.relu is, got {name}={function!r}.")


def check_last_axis(name: str, x: ArrayLike, size: int, fix: str = "") -> None:
    """Require the shape `[..., size]`."""
    if np.shape(x)[-1:] != (size,):
        raise ValueError(
            f"{name} must have shape [..., {size}], got {list(np.shape(x))}. {fix}".rstrip()
        )


def check_values(
    name: str, x: ArrayLike, is_valid: Callable[[np.ndarray], np.ndarray], rule: str
) -> None:
    """Where `x` is concrete, require `is_valid` of each entry, and name the first that fails."""
    if not is_concrete(x):
        return
    values = np.asarray(x)
    valid = np.asarray(is_valid(values))
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        place = f" at {[int(i) for i in index]}" if index else ""
        raise ValueError(f"{name} holds {values[index]}{place}, but {rule}.")


def check_entries(
    name: str, x: ArrayLike, is_valid: Callable[[np.ndarray], np.ndarray], rule: str
) -> None:
    """The same for a data set, a block at a time. `is_valid` must be elementwise."""
    if is_concrete(x) and not all(is_valid(block).all() for block in row_blocks(np.asarray(x))):
        check_values(name, x, is_valid, rule)


def row_blocks(array: np.ndarray) -> list[np.ndarray]:
    """Views of consecutive rows, each about as large as fits the cache."""
    if array.size <= _ENTRIES_AT_ONCE:
        return [array]
    return np.array_split(array, min(len(array), array.size // _ENTRIES_AT_ONCE))


def as_scalar(name: str, value: ArrayLike) -> Any:
    """One number. A concrete one becomes a float, so that 2 after 1.5 does not compile again."""
    if np.ndim(value) != 0:
        raise ValueError(
            f"{name} must be a scalar, got shape {list(np.shape(value))}. "
            "For several, use jax.vmap."
        )
    return float(np.asarray(value)) if is_concrete(value) else value


def as_flags(name: str, flags: ArrayLike) -> Array:
    """A boolean array. Numbers are refused: they might be lengths, indices or weights."""
    flags = jnp.asarray(flags)
    if flags.dtype != bool:
        raise TypeError(
            f"{name} must be boolean, got {flags.dtype}. For zeros and ones use .astype(bool); "
            "for lengths, jnp.arange(time) < lengths[..., None]."
        )
    return flags


def as_mask(name: str, mask: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    """A flag for each step of sequences `[..., time]`, or `None`."""
    if mask is None:
        return None
    mask = as_flags(name, mask)
    if mask.shape != shape:
        raise ValueError(
            f"{name} must have shape {list(shape)}, a flag for each step, got {list(mask.shape)}. "
            "Time comes after the batch axes."
        )
    return mask


def as_indices(name: str, indices: ArrayLike, size: int) -> Array:
    """An integer array whose entries, where they can be seen, lie in `[0, size)`."""
    dtype = jnp.asarray(indices).dtype
    if not jnp.issubdtype(dtype, jnp.integer):
        raise TypeError(f"{name} must be integers, got {dtype}. Undo a one-hot code with argmax.")
    check_values(name, indices, lambda i: (i >= 0) & (i < size), f"the range is 0 to {size - 1}")
    return jnp.asarray(indices, jnp.int32)


def check_params(model: Any, params: PyTree) -> None:
    """Require the structure, shapes and floats that `model.init` returns."""
    check_params_like(_init_shapes(model), params, model)


def check_params_like(expected: PyTree, params: PyTree, model: object) -> None:
    """`check_params`, given the types that `init` returns."""
    if not same_structure(params, expected):
        raise TypeError(
            f"params must be like those that init gives for {model}, "
            f"{jax.tree.map(np.shape, expected)}, "
            f"got {jax.tree.map(np.shape, params)}."
        )
    for (path, want), got in zip(
        jax.tree.leaves_with_path(expected), jax.tree.leaves(params), strict=True
    ):
        name, dtype = f"params{jax.tree_util.keystr(path)}", jnp.result_type(got)
        if np.shape(got) != want.shape:
            raise ValueError(
                f"{name} must have shape {list(want.shape)} for {model}, got "
                f"{list(np.shape(got))}. Are they another model's, or transposed?"
            )
        # Models compute in their parameters' dtype, so integers would truncate the inputs.
        if jnp.issubdtype(want.dtype, jnp.floating) and not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(f"{name} must hold floats, got {dtype}. Convert with .astype(float).")


def check_finite_params(params: PyTree) -> None:
    """Require parameters without NaN or infinity, where they can be seen."""
    for path, leaf in jax.tree.leaves_with_path(params):
        name = f"params{jax.tree_util.keystr(path)}"
        check_values(name, leaf, np.isfinite, "parameters must be finite")


@functools.lru_cache(maxsize=256)
def _init_shapes(model: Any) -> PyTree:
    return jax.eval_shape(lambda: model.init(jax.random.key(0)))
