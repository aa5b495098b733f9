"""ONNX's RNN, LSTM and GRU operators as layers."""

import os
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxnn.core import Cell, PyTree
from jaxnn.core.checks import check_params
from jaxnn.core.extras import import_extra
from jaxnn.interop.onnx_conventions import ACTIVATIONS, GATE_ORDER, PEEPHOLE_ORDER, reorder
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, GatedParams, LSTMExtra, Reversed

_INPUTS = "X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"
_UNDERSTOOD = {"activations", "direction", "hidden_size", "layout", "linear_before_reset"}
_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}


def from_onnx(
    model: Any, *, node: int | None = None, values: Mapping[str, ArrayLike] | None = None
) -> tuple[Cell, PyTree]:
    """The layer and parameters of one RNN, LSTM or GRU operator. The rest of the graph is not read.

    Its `sequence_lens` and initial states become the `mask` and `state` that you give `unroll`.

    Args:
        model: an `onnx.ModelProto`, or the path of one.
        node: which of the recurrent operators, counted from 0, if there are several.
        values: by name, any weights that are inputs of the graph instead of stored in it.
    """
    onnx = import_extra("onnx", "onnx")
    graph = (_load(model) if isinstance(model, str | os.PathLike) else model).graph
    operator = _pick(graph, node)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    constants = [n for n in graph.node if n.op_type == "Constant"]
    stored |= {n.output[0]: a.t for n in constants for a in n.attribute if a.name == "value"}

    arrays = {}
    for role, name in zip(_INPUTS, operator.input, strict=False):
        is_weight = role in ("W", "R", "B", "P")
        if is_weight and name in (values or {}):
            arrays[role] = np.asarray((values or {})[name])
        elif name in stored:
            arrays[role] = onnx.numpy_helper.to_array(stored[name])
        elif is_weight and name:
            raise ValueError(f"The model does not store {role}: pass values={{{name!r}: ...}}.")
    for role in ("initial_h", "initial_c"):
        if np.any(arrays.get(role, 0)):
            raise ValueError(f"jaxnn cannot represent a stored {role} that is not zero.")

    options = {a.name: onnx.helper.get_attribute_value(a) for a in operator.attribute}
    for name, value in options.items():
        if name not in _UNDERSTOOD and (name, value) != ("input_forget", 0):
            raise ValueError(f"jaxnn cannot represent {name}={value} of ONNX's {operator.op_type}.")
    direction = options.get("direction", b"forward").decode()
    sides = {"forward": 1, "reverse": 1, "bidirectional": 2}.get(direction)
    if sides != len(arrays["W"]):
        raise ValueError(f"direction={direction} does not fit W of shape {arrays['W'].shape}.")
    cells, params = zip(
        *(_cell(operator.op_type, options, arrays, side) for side in range(len(arrays["W"]))),
        strict=True,
    )
    if direction == "forward":
        return cells[0], params[0]
    return (Reversed if direction == "reverse" else Bidirectional)(*cells), params


def _load(path: str | os.PathLike) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return import_extra("onnx", "onnx").load(path, format="protobuf")
    except DecodeError as error:
        raise ValueError(f"{path} is not an ONNX model, or is cut short.") from error


def _pick(graph: Any, node: int | None) -> Any:
    found = [n for n in graph.node if n.op_type in GATE_ORDER and n.domain in ("", "ai.onnx")]
    if not found:
        raise ValueError("The model has no RNN, LSTM or GRU operator.")
    if (node is None and len(found) > 1) or (node or 0) not in range(len(found)):
        listed = ", ".join(f"node={i} ({n.op_type})" for i, n in enumerate(found))
        raise ValueError(f"Choose one of the model's recurrent operators: {listed}.")
    return found[node or 0]


def _cell(
    kind: str, options: Mapping[str, Any], arrays: Mapping[str, np.ndarray], side: int
) -> tuple[Cell, GatedParams]:
    w, r = arrays["W"][side], arrays["R"][side]
    biases = np.split(arrays["B"][side] if "B" in arrays else np.zeros(2 * len(w), w.dtype), 2)
    w, r, bias, hidden_bias = (reorder(a, np.argsort(GATE_ORDER[kind])).T for a in (w, r, *biases))
    sizes, activations = (len(w), len(r)), _activations(kind, options, side)
    params = GatedParams(w, r, bias + hidden_bias)  # type: ignore[arg-type]
    cell: Cell
    if kind == "RNN":
        cell = Elman(*sizes, activations[0])
    else:
        chosen = {"gate_activation": activations[0], "activation": activations[1]}
        if kind == "GRU":
            cell = GRU(*sizes, reset_after=bool(options.get("linear_before_reset")), **chosen)
            params = params.replace(bias=bias, hidden_bias=hidden_bias)
        else:
            cell = LSTM(*sizes, peepholes="P" in arrays, **chosen)
            if "P" in arrays:
                peepholes = arrays["P"][side].reshape(3, -1)[np.argsort(PEEPHOLE_ORDER)]
                params = params.replace(extra=LSTMExtra(peepholes))
    params = jax.tree.map(jnp.array, params)
    check_params(cell, params)
    return cell, params


def _activations(kind: str, options: Mapping[str, Any], side: int) -> list:
    names = _DEFAULT_ACTIVATIONS[kind]
    if "activations" in options:
        own = options["activations"][side * len(names) :][: len(names)]
        names = [name.decode().capitalize() for name in own] or names
    if not set(names) <= set(ACTIVATIONS) or len(set(names[1:])) > 1:
        raise ValueError(
            f"jaxnn cannot represent activations={names}. It takes {list(ACTIVATIONS)}, and an "
            "LSTM's last two must be the same."
        )
    return [ACTIVATIONS[name] for name in names]
