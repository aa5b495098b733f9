"""Models and metadata as JSON. Names come from closed tables, so reading runs no code."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn import data, energy, feedforward, recurrent
from jaxnn.core.description import ComparedByValue

MOST_DEPTH = 64
MOST_PARTS = 1000
MOST_SIZE = 2**31 - 1

TYPES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(feedforward.Dense, feedforward.Dropout, feedforward.Embedding, feedforward.MLP),
        *(feedforward.OneHot, recurrent.Bidirectional, recurrent.DelayLine, recurrent.Elman),
        *(recurrent.EncoderDecoder, recurrent.FullyRecurrent, recurrent.GRU, recurrent.Jordan),
        *(recurrent.LSTM, recurrent.ManyToOne, recurrent.MinGRU, recurrent.NARX),
        *(recurrent.OneToMany, recurrent.Reversed, recurrent.Stack),
        *(energy.Boltzmann, energy.Graph, energy.Hopfield, energy.RBM),
        *(data.Scaling, data.Vocabulary),
    )
}

_JAX_ACTIVATIONS = (
    "celu elu gelu hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax mish relu "
    "relu6 selu sigmoid silu soft_sign softmax softplus tanh"
)
FUNCTIONS: dict[str, Callable] = {name: getattr(jax.nn, name) for name in _JAX_ACTIVATIONS.split()}
FUNCTIONS |= {"identity": feedforward.identity, "step": feedforward.step, "sin": jnp.sin}


class NeedsTemplateError(ValueError):
    """A description names a class or function of the user's."""


def encode(value: Any, arrays: dict[str, np.ndarray], allow_own: bool, depth: int = 0) -> Any:
    """A value as JSON, with its arrays added to `arrays`.

    With `allow_own`, a user's class or function is noted by its name, which `decode` refuses.
    """
    if depth > MOST_DEPTH:
        raise ValueError(f"it is nested more than {MOST_DEPTH} deep")

    def inner(part: Any) -> Any:
        return encode(part, arrays, allow_own, depth + 1)

    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | jax.Array):
        if not jnp.issubdtype(value.dtype, jnp.number) and value.dtype != bool:
            raise TypeError(f"an array must hold numbers, got {value.dtype}")
        arrays[name := f"arrays.{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    if type(value) in (tuple, list):
        return {type(value).__name__: [inner(part) for part in value]}
    if isinstance(value, dict):
        return {"dict": [[inner(name), inner(part)] for name, part in value.items()]}
    for name, function in FUNCTIONS.items():
        if value is function:
            return {"function": name}

    kind = type(value).__name__
    if TYPES.get(kind) is type(value):
        _check_sizes(kind, _fields(value))
        return {"type": kind, "fields": {name: inner(v) for name, v in _fields(value).items()}}
    if not allow_own:
        raise TypeError(
            "metadata may hold numbers, text, arrays, lists, tuples, dicts, a Vocabulary or a "
            f"Scaling, got a {kind}"
        )
    options = _fields(value) if hasattr(value, "init") else {}
    name = getattr(value, "__name__", kind)
    return {"own": name, "fields": {field: inner(v) for field, v in options.items()}}


def decode(node: Any, arrays: Callable[[str], np.ndarray], depth: int = 0) -> Any:
    """The inverse of `encode`."""
    if depth > MOST_DEPTH:
        raise ValueError(f"it is nested more than {MOST_DEPTH} deep")

    def inner(part: Any) -> Any:
        return decode(part, arrays, depth + 1)

    match node:
        case None | str() | int() | float():
            return node
        case {"float": str(text)}:
            return float(text)
        case {"array": str(name)}:
            return arrays(name)
        case {"tuple": list(parts)}:
            return tuple(map(inner, parts))
        case {"list": list(parts)}:
            return list(map(inner, parts))
        case {"dict": list(pairs)}:
            return {inner(name): inner(part) for name, part in pairs}
        case {"function": str(name)} if name in FUNCTIONS:
            return FUNCTIONS[name]
        case {"type": str(name), "fields": dict(fields)} if name in TYPES:
            options = {field: inner(part) for field, part in fields.items()}
            _check_sizes(name, options)
            return TYPES[name](**options)
        case {"own": name}:
            raise NeedsTemplateError(name)
    raise ValueError(f"it describes something unknown: {node!r:.60}")


def _check_sizes(kind: str, fields: dict[str, Any]) -> None:
    for field, value in fields.items():
        sizes = value if isinstance(value, tuple | list) else [value]
        if hasattr(TYPES[kind], "init") and len(sizes) > MOST_PARTS:
            raise ValueError(f"its {kind} has too many parts: the limit is {MOST_PARTS:,}")
        if any(isinstance(size, int) and size > MOST_SIZE for size in sizes):
            raise ValueError(f"the {field} of its {kind} is above {MOST_SIZE:,}")


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, energy.Graph):
        return {"size": value.size, "edges": value.edges}
    own = getattr(value, "__dict__", {})
    if not dataclasses.is_dataclass(value):
        return own
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # A user's cell may also set options in __init__.
    return fields | own if isinstance(value, ComparedByValue) else fields
