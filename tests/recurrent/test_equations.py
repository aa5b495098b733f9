"""The cells that PyTorch and ONNX lack, against their equations in NumPy."""

import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxnn import MLP, recurrent
from jaxnn.recurrent import GRU, LSTM, NARX, MinGRU, unroll
from tests.helpers import assert_close, normal, random_params
from tests.recurrent.cells import name_of

XS = normal(0, 9, 2)


def params_of(cell):
    return jax.device_get(random_params(cell))


def perceptron(params, *pieces):
    first, second = params.layers
    return np.tanh(np.hstack(pieces) @ first.weights + first.bias) @ second.weights + second.bias


def test_the_layer_norm_lstm_with_peepholes_and_a_projection():
    cell = LSTM(2, 5, peepholes=True, projection=3, layer_norm=True)
    p, h, c, ys = params_of(cell), np.zeros(3), np.zeros(5), []

    def norm(v, row):
        return p.extra.gains[row] * (v - v.mean()) / np.sqrt(v.var() + 1e-5) + p.extra.shifts[row]

    for x in XS:
        sums = np.split(x @ p.input_weights + h @ p.hidden_weights + p.bias, 4)
        (i, f, g, o), (p_i, p_f, p_o) = map(norm, sums, range(4)), p.extra.peepholes
        c = expit(f + p_f * c) * c + expit(i + p_i * c) * np.tanh(g)
        h = (expit(o + p_o * c) * np.tanh(norm(c, 4))) @ p.extra.projection
        ys.append(h)
    assert_close(unroll(cell, p, XS)[1], np.array(ys))


def test_the_fully_recurrent_net():
    cell = recurrent.FullyRecurrent(2)
    p, s = params_of(cell), np.array([1.0, 0.0])
    ys = [s := expit(s @ p.weights + p.bias + x) for x in XS]
    assert_close(unroll(cell, p, XS, np.array([1, 0]))[1], np.array(ys))


def test_the_jordan_net():
    cell = recurrent.Jordan(2, 4, 3, decay=0.3)
    p, context, ys = params_of(cell), np.zeros(3), []
    for x in XS:
        ys.append(perceptron(p, x, context))
        context = ys[-1] + 0.3 * context
    assert_close(unroll(cell, p, XS)[1], np.array(ys))


def test_narx_is_forced_and_then_runs_free():
    cell, true = NARX(2, 4, 1, delays=3, input_delays=1), normal(1, 4, 1)
    p, xs, line, ys = params_of(cell), [np.zeros(2), *XS], [np.zeros(1)] * 3, []
    for t in range(9):
        ys.append(perceptron(p, xs[t + 1], xs[t], *line[:3]))
        line.insert(0, true[t] if t < 4 else ys[-1])
    state, forced = unroll(cell.teacher_forced(), p, np.hstack([XS[:4], true]))
    assert_close(np.vstack([forced, unroll(cell, p, XS[4:], state)[1]]), np.array(ys))


def test_the_windowed_mlp():
    layer = recurrent.windowed_mlp(2, 3, MLP((6, 4, 1), jax.nn.tanh))
    p, xs = params_of(layer), np.vstack([np.zeros((2, 2)), XS])
    ys = [perceptron(p[1], xs[t + 2], xs[t + 1], xs[t]) for t in range(9)]
    assert_close(unroll(layer, p, XS)[1], np.array(ys))


@pytest.mark.parametrize("schedule", ["plain", "hoisted", "parallel"])
def test_the_min_gru(schedule):
    cell, start = MinGRU(2, 3), normal(1, 3)
    p, h, ys = params_of(cell), start, []
    for x in XS:
        z, candidate = np.split(x @ p.weights + p.bias, 2)
        ys.append(h := (1 - expit(z)) * h + expit(z) * candidate)
    assert_close(unroll(cell, p, XS, start, schedule=schedule), (h, np.array(ys)))


def test_the_parallel_schedule_has_no_loop_over_time():
    cell = MinGRU(2, 3)
    run = jax.jit(jax.grad(lambda p: unroll(cell, p, XS, schedule="parallel")[1].sum()))
    assert "while" not in run.lower(params_of(cell)).as_text()


@pytest.mark.parametrize("kind", [LSTM, GRU, MinGRU])
def test_chrono_spreads_memories_evenly_up_to_its_length(kind, key):
    cell = kind(1, 300, chrono=100)
    params = jax.jit(cell.init)(key)
    ones = jax.tree.map(np.ones_like, cell.initial_state(params, ()))
    params = jax.tree.map(lambda p: p * (p.ndim == 1), params)  # the biases alone
    kept = jax.tree.leaves(cell.step(params, ones, np.zeros(1))[0])[-1]
    assert np.quantile(1 / (1 - kept), [0, 0.5, 1]) == pytest.approx([2, 51, 100], abs=7)


@pytest.mark.parametrize("cell", [LSTM(3, 4, layer_norm=True), GRU(3, 4, zoneout=0.1)], ids=name_of)
def test_a_cell_prints_as_the_call_that_builds_it(cell):
    assert eval(repr(cell)) == cell
    assert repr(cell).count("=") == 3


def test_a_users_linear_cells_that_differ_in_an_option_do_not_share_compiled_code():
    class Leaky(recurrent.LinearCell):
        def __init__(self, keep):
            super().__init__(1, 1)
            self.keep = keep

        def init(self, key):
            return ()

        def coefficients(self, params, x):
            return self.keep + 0 * x, x

    assert [unroll(Leaky(keep), (), np.ones((3, 1)))[0].item() for keep in (0.5, 1)] == [1.75, 3]
