"""Layers as ONNX models."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxnn.core import Cell, PyTree
from jaxnn.core.checks import check_params
from jaxnn.core.extras import import_extra
from jaxnn.feedforward import MLP, Dense, Dropout, Embedding, OneHot, identity, softmax
from jaxnn.interop.onnx_conventions import ACTIVATIONS, GATE_ORDER, PEEPHOLE_ORDER, reorder
from jaxnn.interop.refusals import check_exportable
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, Reversed, Stack
from jaxnn.recurrent.per_step import PerStep, as_cell
from jaxnn.recurrent.shapes import example_input

_OPSET, _IR_VERSION = 17, 8
_CELL_OPTIONS = "inputs", "hidden", "activation", "gate_activation", "recurrent_dropout", "chrono"
_EXPORTABLE = {
    Elman: _CELL_OPTIONS,
    GRU: (*_CELL_OPTIONS, "reset_after"),
    LSTM: (*_CELL_OPTIONS, "peepholes"),
}


def to_onnx(layer: Any, params: PyTree, *, stateful: bool = False) -> Any:
    """An `onnx.ModelProto` that computes `unroll` without a key, in float32.

    Its inputs are `xs: [batch, time, inputs]`, or int32 tokens `[batch, time]`, and int32
    `lengths: [batch]`, each at least 1. Its outputs are `ys` and the arrays of the last state,
    `state_0`, `state_1` and so on, in the order of `jax.tree.leaves`. With `stateful`, the first
    state is an input too, as `initial_state_0` and so on.
    """
    onnx = import_extra("onnx", "onnx")
    layer = as_cell("layer", layer)
    check_params(layer, params)
    graph = _Graph(onnx, stateful)
    example = example_input(layer, 1, 1)
    shape = ["batch", "time", *example.shape[2:]]
    graph.inputs += [graph.port("xs", shape, np.float32 if example.ndim == 3 else np.int32)]
    graph.inputs += [graph.port("lengths", ["batch"], np.int32)]

    # ONNX Runtime takes time first.
    xs = graph.add("Transpose", "xs", perm=[1, 0, 2][: example.ndim])
    ys = _layer(graph, layer, jax.tree.map(lambda p: np.asarray(p, np.float32), params), xs, False)
    ys = graph.add("Transpose", ys, perm=[1, 0, 2])
    time = graph.add("Gather", graph.add("Shape", "xs"), np.array(1))
    steps = graph.add(
        "Unsqueeze", graph.add("Range", np.array(0), time, np.array(1)), np.array([1])
    )
    lengths = graph.add("Cast", "lengths", to=onnx.TensorProto.INT64)
    real = graph.add("Less", steps, graph.add("Unsqueeze", lengths, np.array([1, 2])))
    graph.add("Where", real, ys, np.zeros((), np.float32), outputs=["ys"])

    outputs = [graph.port("ys", ["batch", "time", "outputs"]), *graph.states]
    proto = onnx.helper.make_graph(graph.nodes, "jaxnn", graph.inputs, outputs, graph.constants)
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    return onnx.helper.make_model(proto, opset_imports=opsets, ir_version=_IR_VERSION)


class _Graph:
    """The nodes, constants and ports so far."""

    def __init__(self, onnx: Any, stateful: bool) -> None:
        self.onnx, self.stateful = onnx, stateful
        self.nodes: list = []
        self.constants: list = []
        self.inputs: list = []
        self.states: list = []

    def add(self, op: str, *inputs: Any, outputs: list[str] | None = None, **options: Any) -> str:
        """Add a node that reads names or arrays; return the name of its first output."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        outputs = outputs or [f"{op}_{len(self.nodes)}"]
        self.nodes.append(self.onnx.helper.make_node(op, names, outputs, **options))
        return outputs[0]

    def port(self, name: str, shape: list, dtype: type = np.float32) -> Any:
        """The description of an input or output."""
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, kind, shape)

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def _layer(graph: _Graph, layer: Cell, params: PyTree, x: str, reverse: bool) -> str:
    if type(layer) is Stack:
        for depth, (part, own) in enumerate(zip(layer.parts, params, strict=True)):
            y = _layer(graph, part, own, x, reverse)
            x = graph.add("Add", x, y) if depth and layer.residual else y
        return x
    if type(layer) is Bidirectional:
        ahead = _layer(graph, layer.forward, params[0], x, reverse)
        back = _layer(graph, layer.backward, params[1], x, not reverse)
        return graph.add("Concat", ahead, back, axis=-1)
    if type(layer) is Reversed:
        return _layer(graph, layer.layer, params[0], x, not reverse)
    if type(layer) is PerStep:
        return _feedforward(graph, layer.model, params, x)
    return _cell(graph, layer, params, x, reverse)


def _feedforward(graph: _Graph, model: Any, params: PyTree, x: str) -> str:
    if type(model) is Dense:
        return graph.add("Add", graph.add("MatMul", x, params.weights), params.bias)
    if type(model) is Embedding:
        return graph.add("Gather", params.table, x)
    if type(model) is OneHot:
        tokens = graph.add("Cast", x, to=graph.onnx.TensorProto.INT64)
        return graph.add("OneHot", tokens, np.array(model.tokens), np.array([0, 1], np.float32))
    if type(model) is MLP:
        for (dense, activation), own in zip(model.layers, params.layers, strict=True):
            x = _feedforward(graph, dense, own, x)
            if activation is not identity:
                x = graph.add("Softmax" if activation is softmax else _name_of(activation), x)
        return x
    check_exportable(model, "ONNX", {Dropout: ("rate",)})
    return x


def _cell(graph: _Graph, cell: Any, params: PyTree, x: str, reverse: bool) -> str:
    check_exportable(cell, "ONNX", _EXPORTABLE)
    kind = "RNN" if type(cell) is Elman else type(cell).__name__
    hidden_bias = np.zeros_like(params.bias) if params.hidden_bias is None else params.hidden_bias
    arrays = params.input_weights.T, params.hidden_weights.T, params.bias, hidden_bias
    w, r, *biases = (reorder(array, GATE_ORDER[kind])[None] for array in arrays)

    numbers = range(len(graph.states), len(graph.states) + (2 if kind == "LSTM" else 1))
    graph.states += [graph.port(f"state_{n}", ["batch", cell.hidden]) for n in numbers]
    rest: list = [""] * len(numbers)
    if graph.stateful:
        graph.inputs += [graph.port(f"initial_state_{n}", ["batch", cell.hidden]) for n in numbers]
        rest = [graph.add("Unsqueeze", f"initial_state_{n}", np.array([0])) for n in numbers]
    if params.extra is not None:
        rest.append(params.extra.peepholes[PEEPHOLE_ORDER].reshape(1, -1))

    gate = [] if kind == "RNN" else [cell.gate_activation]
    options = {
        "activations": [_name_of(f) for f in gate + [cell.activation] * len(numbers)],
        "direction": "reverse" if reverse else "forward",
        "hidden_size": cell.hidden,
        "outputs": [f"{kind}_{numbers[0]}_ys", *(f"last_{n}" for n in numbers)],
    }
    if kind == "GRU":
        options["linear_before_reset"] = int(cell.reset_after)
    ys = graph.add(kind, x, w, r, np.hstack(biases), "lengths", *rest, **options)
    for n in numbers:
        graph.add("Squeeze", f"last_{n}", np.array([0]), outputs=[f"state_{n}"])
    return graph.add("Squeeze", ys, np.array([1]))


def _name_of(activation: Callable) -> str:
    for name, function in ACTIVATIONS.items():
        if function is activation:
            return name
    name = getattr(activation, "__name__", repr(activation))
    raise ValueError(f"ONNX cannot represent activation={name} here; it takes {list(ACTIVATIONS)}.")
