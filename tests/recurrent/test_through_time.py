"""Rematerialisation, streaming, forecasts, and the views into backpropagation through time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn import Dense, Embedding, recurrent, squared_error
from jaxnn.feedforward import DenseParams
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, GatedParams, Stack, unroll
from tests.helpers import assert_close, normal, random_like, random_params
from tests.recurrent.cells import Peephole

XS, MASK, RESET = normal(0, 2, 11, 3), normal(1, 2, 11) > -0.7, normal(2, 2, 11) > 0.7


def test_rematerialising_changes_no_gradient():
    layer = Stack([Bidirectional(Peephole(3, 2), Stack([GRU(3, 2), Dense(2, 2)])), Elman(4, 2)])
    params = random_params(layer)

    def loss(params, xs, state, rematerialize):
        results = unroll(layer, params, xs, state, MASK, RESET, rematerialize=rematerialize)
        return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(results))

    at = params, XS, random_like(layer.initial_state(params, (2,)))
    run = jax.jit(jax.value_and_grad(loss, (0, 1, 2)), static_argnums=3)
    assert_close(run(*at, True), run(*at, False))


def test_rematerialised_memory_grows_with_the_root_of_the_length():
    layer = Stack([LSTM(1, 256), Dense(256, 1)])
    gradient = jax.jit(jax.grad(lambda p, xs: unroll(layer, p, xs, rematerialize=True)[1].sum()))

    def memory(time):
        compiled = gradient.lower(
            random_params(layer), np.zeros((4, time, 1), np.float32)
        ).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert memory(100_000) < min(10 * memory(1000), 4 * 100_000 * 256 * 4 / 8)


def test_streaming_equals_unrolling_and_compiles_twice(compilations):
    model = Stack([Embedding(5, 3), LSTM(3, 4), Dense(4, 5)])
    params, tokens = random_params(model), np.where(MASK, np.arange(22).reshape(2, 11) % 5, -1)
    expected, state, ys = unroll(model, params, tokens, mask=MASK, reset=RESET), None, []
    compilations.clear()
    for t in range(11):
        state, y = recurrent.stream_step(
            model, params, tokens[:, t], state, MASK[:, t], RESET[:, t]
        )
        ys.append(y)
    assert len(compilations) == 2  # without a state, and with one
    assert_close((state, np.stack(ys, 1)), expected)
    with pytest.raises(ValueError, match="holds 5"):
        recurrent.stream_step(model, params, 5)
    with pytest.raises(ValueError, match=r"holds -1 at \[0, 3\]"):
        unroll(model, params, tokens)


def test_a_forecast_feeds_back_its_predictions_and_reads_the_known_columns():
    model = Stack([GRU(3, 4), Dense(4, 2)])
    params, future = random_params(model), normal(3, 2, 4, 1)
    history = np.where(MASK[..., None], XS, np.nan)
    ours = recurrent.forecast(model, params, history, 4, mask=MASK, future=future)
    for row in (0, 1):
        state, ys = unroll(model, params, XS[row, MASK[row]])
        expected = [ys[-1]]
        for known in future[row, :3]:
            state, y = model.step(params, state, np.hstack([expected[-1], known]))
            expected.append(y)
        assert_close(ours[row], np.stack(expected))


def test_a_forecast_fills_gaps_and_has_the_gradient_of_its_closed_form():
    def last(w):
        params = DenseParams(w.reshape(1, 1), jnp.zeros(1))
        return recurrent.forecast(Dense(1, 1), params, np.array([[3.0], [np.nan]]), 3)[-1, 0]

    assert_close(jax.value_and_grad(last)(jnp.array(2.0)), (3 * 2.0**4, 12 * 2.0**3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"future must give the others, \[2, 2, 1\]"),
        ({"future": np.full((2, 2, 1), np.nan)}, "only a predicted column"),
        ({"horizon": 1, "history": XS * [1, 1, np.nan]}, "only a predicted column"),
        ({"horizon": 0}, "horizon must be"),
    ],
)
def test_a_bad_forecast_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        recurrent.forecast(
            Dense(3, 2), random_params(Dense(3, 2)), **{"history": XS, "horizon": 2} | options
        )


def test_the_steps_contributions_sum_to_the_gradient():
    layer = Stack([Peephole(3, 4), Dense(4, 3)])
    params = random_params(layer)

    def loss(ys):
        return squared_error(ys, XS, MASK)

    parts = recurrent.gradient_contributions(layer, params, XS, loss, mask=MASK, reset=RESET)
    whole = jax.grad(lambda p: loss(unroll(layer, p, XS, mask=MASK, reset=RESET)[1]).value)(params)
    assert_close(jax.tree.map(lambda part: part.sum(0), parts), whole)


def linear_unit(weight):
    return Elman(1, 1, lambda v: v), GatedParams(
        jnp.ones((1, 1)), weight * jnp.eye(1), jnp.zeros(1)
    )


def test_each_contribution_follows_the_closed_form():
    xs = np.array([[1.0], [2], [3]])
    parts = recurrent.gradient_contributions(*linear_unit(0.5), xs, lambda ys: ys[-1, 0])
    assert parts.input_weights.ravel().tolist() == [0.25 * 1, 0.5 * 2, 3]


@pytest.mark.parametrize("weight", [0.01, 100.0])
def test_the_gradient_vanishes_or_explodes_as_a_power_of_the_lag(weight):
    mask = np.array([[True] * 15, [False, True] * 7 + [False]])
    norms = recurrent.gradient_by_lag(*linear_unit(weight), np.zeros((2, 15, 1)), mask=mask)
    powers = weight ** np.arange(1, 16)
    np.testing.assert_allclose(norms, [powers, powers * (np.arange(15) < 7)], rtol=1e-5)


def test_the_gate_values_rebuild_the_lstms_outputs():
    lstm = LSTM(3, 4, peepholes=True)
    params = random_params(lstm)
    i, f, g, o, c = recurrent.gate_values(lstm, params, XS)
    assert_close(c[:, 1:], f[:, 1:] * c[:, :-1] + (i * g)[:, 1:])
    assert_close(o * np.tanh(c), unroll(lstm, params, XS)[1])
