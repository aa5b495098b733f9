"""PyTorch is also the independent oracle for the cells' equations."""

import copy

import jax
import numpy as np
import pytest

from jaxnn import interop, recurrent
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, MinGRU, Stack
from tests.helpers import assert_close, normal, random_params

torch = pytest.importorskip("torch")
rnn = torch.nn.utils.rnn

LENGTHS = np.array([4, 7, 4, 1, 1, 2])
MODULES = {
    "tanh": lambda: torch.nn.RNN(3, 5),
    "relu": lambda: torch.nn.RNN(3, 5, nonlinearity="relu", batch_first=True),
    "lstm": lambda: torch.nn.LSTM(3, 5),
    "gru": lambda: torch.nn.GRU(3, 5),
    "projected": lambda: torch.nn.LSTM(3, 7, proj_size=5, num_layers=2, bidirectional=True),
    "both ways": lambda: torch.nn.LSTM(3, 5, bidirectional=True),
    "deep": lambda: torch.nn.GRU(3, 5, num_layers=2, bidirectional=True),
}


@pytest.mark.parametrize("schedule", ["plain", "stepwise", "hoisted"])
@pytest.mark.parametrize("name", MODULES)
def test_outputs_and_gradients_on_ragged_lengths(name, schedule):
    torch.manual_seed(0)
    module, xs = MODULES[name](), normal(0, 6, 7, 3)
    weights = normal(1, 6, 7, 10 if module.bidirectional else 5)
    cell, params = interop.from_torch(module)

    inputs = torch.tensor(xs, requires_grad=True)
    packed, last = module(rnn.pack_padded_sequence(inputs, LENGTHS, True, enforce_sorted=False))
    outputs = rnn.pad_packed_sequence(packed, True)[0]
    last = [part for cell in zip(*jax.tree.leaves(last), strict=True) for part in cell]
    ((outputs * torch.tensor(weights)).sum() + last[-1].sum()).backward()

    def loss(params, xs):
        mask = np.arange(7) < LENGTHS[:, None]
        state, ys = recurrent.unroll(cell, params, xs, mask=mask, schedule=schedule)
        state = jax.tree.leaves(state)
        return (ys * weights).sum() + state[-1].sum(), (state, ys)

    (d_params, d_xs), (state, ys) = jax.grad(loss, (0, 1), has_aux=True)(params, xs)
    assert_close(ys, outputs.detach().numpy())
    assert_close(state, [part.detach().numpy() for part in last])
    assert_close(d_xs, inputs.grad.numpy())
    # Only the GRU keeps its two biases apart.
    named = [p for n, p in module.named_parameters() if module.mode == "GRU" or "bias_hh" not in n]
    assert_close(jax.tree.leaves(d_params), [parameter.grad.numpy().T for parameter in named])


@pytest.mark.parametrize("name", MODULES)
def test_our_weights_give_the_same_outputs_in_pytorch_and_come_back(name):
    layer, _ = interop.from_torch(MODULES[name]())
    params, xs, seed = random_params(layer), normal(0, 2, 7, 3), torch.get_rng_state()
    module = interop.to_torch(layer, params)
    assert torch.equal(torch.get_rng_state(), seed)
    assert_close(
        module(torch.tensor(xs))[0].detach().numpy(), recurrent.unroll(layer, params, xs)[1]
    )
    assert interop.from_torch(module)[0] == layer
    assert_close(interop.from_torch(module)[1], params, 0)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_float64_without_biases(kind, float64):
    torch.manual_seed(0)
    module, xs = getattr(torch.nn, kind)(3, 5, bias=False).double(), normal(0, 7, 3).astype(float)
    _, ys = recurrent.unroll(*interop.from_torch(module), xs)
    assert_close(ys, module(torch.tensor(xs))[0].detach().numpy(), 1e-12)


def test_the_parameters_are_a_copy():
    module = torch.nn.GRU(3, 5)
    before = copy.deepcopy(module)
    _, params = interop.from_torch(module)
    for parameter in module.parameters():
        parameter.data.zero_()
    assert_close(params, interop.from_torch(before)[1], 0)


def test_dropout_between_layers_is_kept():
    layer, _ = interop.from_torch(torch.nn.GRU(3, 5, num_layers=2, dropout=0.3))
    assert layer == recurrent.Stack([recurrent.GRU(3, 5), recurrent.GRU(5, 5)], dropout=0.3)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (LSTM(3, 4, peepholes=True), "peepholes=True"),
        (LSTM(3, 4, layer_norm=True), "layer_norm=True"),
        (LSTM(3, 4, activation=jax.nn.relu), "activation=relu"),
        (GRU(3, 4, reset_after=False), "reset_after=False"),
        (GRU(3, 4, recurrent_dropout=0.1), "recurrent_dropout=0.1"),
        (Elman(3, 4, jax.nn.sigmoid), "activation=sigmoid"),
        (MinGRU(3, 4), "counterpart of a MinGRU"),
        (Stack([GRU(4, 4), GRU(4, 4)], residual=True), "residual=True"),
        (Stack([GRU(3, 4), GRU(4, 5)]), "share their kind, size"),
        (Bidirectional(Elman(3, 4), Elman(3, 4, jax.nn.relu)), "share their kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_pytorch_lacks_is_refused_by_name(layer, message):
    with pytest.raises((ValueError, TypeError), match=message):
        interop.to_torch(layer, random_params(layer))


def test_other_modules_are_refused():
    with pytest.raises(TypeError, match="got Linear"):
        interop.from_torch(torch.nn.Linear(3, 5))
