import importlib

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node

from jaxnn import MLP, Dense, Embedding, OneHot, interop
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, Jordan, Reversed, Stack, unroll
from tests.helpers import assert_close, normal, random_like, random_params

# Importing a module of cases registers them; the public collector would build those of every op.
for operator in ("rnn", "gru", "lstm"):
    importlib.import_module(f"{node.__name__}.{operator}")
CASES = {case.name: case for case in node._NodeTestCases}
LENGTHS = np.array([4, 6, 1], np.int32)
MASK = np.arange(6) < LENGTHS[:, None]


def run_as_onnx_does(model, feeds):
    """The operator's outputs by name, from our layer."""
    (operator,) = model.graph.node
    layer, params = interop.from_onnx(model, values=feeds)
    batch_first = any(a.name == "layout" and a.i for a in operator.attribute)
    swap = (lambda a: a) if batch_first else (lambda a: np.swapaxes(a, 0, 1))
    xs, state, mask = swap(feeds["X"]), None, None
    sides = 2 if isinstance(layer, Bidirectional) else 1
    if "sequence_lens" in feeds:
        mask = np.arange(xs.shape[1]) < feeds["sequence_lens"][:, None]
    if "initial_h" in feeds:
        given = [swap(feeds[name]) for name in ("initial_h", "initial_c") if name in feeds]
        like = jax.tree.structure(layer.initial_state(params, ()))
        state = jax.tree.unflatten(like, [a[:, side] for side in range(sides) for a in given])
    state, ys = unroll(layer, params, xs, state, mask)
    ys, parts = ys.reshape(*ys.shape[:2], sides, -1), np.stack(jax.tree.leaves(state), 1)
    last = np.moveaxis(parts.reshape(len(xs), sides, -1, parts.shape[-1]), 2, 0)
    results = [ys if batch_first else ys.transpose(1, 2, 0, 3), *map(swap, last)]
    return [result for name, result in zip(operator.output, results, strict=False) if name]


def test_there_are_eighteen_cases():
    assert len(CASES) >= 18


@pytest.mark.parametrize("name", CASES)
def test_onnxs_own_cases(name):
    model = CASES[name].model
    for inputs, expected in CASES[name].data_sets:
        feeds = dict(zip([port.name for port in model.graph.input], inputs, strict=True))
        assert_close(run_as_onnx_does(model, feeds), list(expected))


def one_operator(kind, direction="forward", **options):
    """A model with random weights, and inputs for it."""
    sides, width = 1 + (direction == "bidirectional"), 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    shapes = {"W": (width, 3), "R": (width, 4), "B": (2 * width,), "P": (12,)}
    weights = {name: normal(i, sides, *shape) / 2 for i, (name, shape) in enumerate(shapes.items())}
    feeds = {"X": normal(5, 6, 3, 3), "sequence_lens": LENGTHS, "initial_h": normal(6, sides, 3, 4)}
    inputs, outputs = ["X", "W", "R", "B", "sequence_lens", "initial_h"], ["Y", "Y_h"]
    if kind == "LSTM":
        inputs, outputs = [*inputs, "initial_c", "P"], [*outputs, "Y_c"]
        feeds["initial_c"] = normal(7, sides, 3, 4)
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, outputs, hidden_size=4, direction=direction, **options)],
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        ],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(a, name) for name, a in weights.items() if name in inputs],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ), feeds


def in_runtime(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_random_weights_and_ragged_lengths_agree_with_onnx_runtime(kind, direction):
    model, feeds = one_operator(kind, direction)
    assert_close(run_as_onnx_does(model, feeds), in_runtime(model, feeds))


def test_each_direction_has_its_own_activations():
    names = ["Sigmoid", "Relu", "Relu", "Softsign", "Softplus", "Softplus"]
    model, feeds = one_operator("LSTM", "bidirectional", activations=names)
    assert_close(run_as_onnx_does(model, feeds), in_runtime(model, feeds), 1e-4)


def test_the_two_places_of_the_reset_differ_and_each_agrees_with_onnx_runtime():
    results = []
    for flag in (0, 1):
        model, feeds = one_operator("GRU", linear_before_reset=flag)
        results.append(run_as_onnx_does(model, feeds))
        assert_close(results[-1], in_runtime(model, feeds))
    assert np.abs(results[0][0] - results[1][0]).max() > 0.1


EXPORTED = {
    "language model": Stack(
        [Embedding(5, 3), LSTM(3, 4, peepholes=True), Dense(4, 5)], dropout=0.5
    ),
    "one-hot": Stack([OneHot(5), Elman(5, 4, jax.nn.relu), MLP((4, 3, 2), jax.nn.sigmoid)]),
    "nested": Stack(
        [Bidirectional(GRU(3, 2), LSTM(3, 2)), Reversed(GRU(4, 4, reset_after=False))],
        residual=True,
    ),
}


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_layer_runs_in_onnx_runtime(name, stateful):
    layer, xs = EXPORTED[name], normal(0, 3, 6, 3)
    if name != "nested":
        xs = np.random.default_rng(0).integers(5, size=(3, 6), dtype=np.int32)
    params, feeds, state = random_params(layer), {"xs": xs, "lengths": LENGTHS}, None
    if stateful:
        state = random_like(layer.initial_state(params, (3,)))
        feeds |= {f"initial_state_{i}": leaf for i, leaf in enumerate(jax.tree.leaves(state))}
    model = interop.to_onnx(layer, params, stateful=stateful)
    onnx.checker.check_model(model, full_check=True)
    last, ys = unroll(layer, params, xs, state, MASK)
    assert_close(in_runtime(model, feeds), [ys, *jax.tree.leaves(last)])


def test_operators_come_back_from_a_file_one_at_a_time(tmp_path):
    stack, path = Stack([LSTM(3, 4, peepholes=True), GRU(4, 2)]), tmp_path / "model.onnx"
    params = random_params(stack)
    onnx.save(interop.to_onnx(stack, params), path)
    for depth in (0, 1):
        layer, own = interop.from_onnx(path, node=depth)
        assert layer == stack.layers[depth]
        assert_close(own, params[depth], 0)
    with pytest.raises(ValueError, match=r"node=0 \(LSTM\), node=1 \(GRU\)"):
        interop.from_onnx(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ValueError, match=r"model\.onnx is not an ONNX model"):
        interop.from_onnx(path)


@pytest.mark.parametrize(
    "option",
    [
        {"clip": 1.0},
        {"input_forget": 1},
        {"activation_alpha": [0.1]},
        {"activations": ["HardSigmoid", "Tanh", "Tanh"]},
        {"activations": ["Sigmoid", "Tanh", "Relu"]},
    ],
)
def test_an_option_that_we_lack_is_refused_by_name(option):
    with pytest.raises(ValueError, match=f"cannot represent {next(iter(option))}="):
        interop.from_onnx(one_operator("LSTM", **option)[0])


def test_a_stored_state_and_a_missing_weight_are_named():
    model, feeds = one_operator("GRU")
    model.graph.initializer.append(numpy_helper.from_array(feeds["initial_h"], "initial_h"))
    with pytest.raises(ValueError, match="stored initial_h"):
        interop.from_onnx(model)
    with pytest.raises(ValueError, match="does not store W"):
        interop.from_onnx(CASES["test_gru_defaults"].model)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (LSTM(3, 4, projection=2), "projection=2"),
        (LSTM(3, 4, layer_norm=True), "layer_norm=True"),
        (GRU(3, 4, zoneout=0.1), "zoneout=0.1"),
        (Elman(3, 4, jax.nn.gelu), "activation=gelu"),
        (Jordan(3, 4, 2), "counterpart of a Jordan"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_onnx_lacks_is_refused_by_name(layer, message):
    with pytest.raises((ValueError, TypeError), match=message):
        interop.to_onnx(layer, random_params(layer))
