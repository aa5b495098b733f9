"""PyTorch is also the independent oracle for the cells' equations."""

import copy

import jax
import numpy as np
import pytest

from jaxnn import interop, recurrent
from tests.helpers import assert_close, normal

torch = pytest.importorskip("torch")
rnn = torch.nn.utils.rnn

LENGTHS = np.array([4, 7, 4, 1, 1, 2])
MODULES = {
    "tanh": lambda: torch.nn.RNN(3, 5),
    "relu": lambda: torch.nn.RNN(3, 5, nonlinearity="relu", batch_first=True),
    "lstm": lambda: torch.nn.LSTM(3, 5),
    "gru": lambda: torch.nn.GRU(3, 5),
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


def test_a_projection_is_refused_by_name():
    with pytest.raises(ValueError, match="proj_size=2"):
        interop.from_torch(torch.nn.LSTM(3, 5, proj_size=2))


def test_other_modules_are_refused():
    with pytest.raises(TypeError, match="got Linear"):
        interop.from_torch(torch.nn.Linear(3, 5))
