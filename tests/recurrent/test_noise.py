"""Recurrent dropout and zoneout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn import recurrent
from jaxnn.recurrent import GRU, LSTM, GatedCell, GatedParams
from tests.helpers import assert_close, normal, random_params

UNITS = 40


class Spy(GatedCell):
    """`h` is 1 where the projection saw the last `h`, which is never zero, and 2 elsewhere."""

    gate_count = 1

    def initial_state(self, params, batch_shape):
        return jnp.ones((*batch_shape, self.hidden))

    def gates(self, from_input, from_hidden, state, extra):
        return jnp.where(jnp.isclose(from_hidden[0], state / 0.75), 1.0, 2.0)


class Counter(GatedCell):
    gate_count = 1

    def gates(self, from_input, from_hidden, state, extra):
        return state + 1


IDENTITY = GatedParams(jnp.zeros((1, UNITS)), jnp.eye(UNITS), jnp.zeros(UNITS))


@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"rematerialize": True}], ids=str)
def test_dropout_is_drawn_once_a_sequence_and_again_after_a_reset(unroll, key, options):
    reset = np.broadcast_to(np.isin(np.arange(11), [3, 8]), (33, 11))
    cell, xs = Spy(1, UNITS, recurrent_dropout=0.25), np.zeros((33, 11, 1))
    dropped = np.asarray(unroll(cell, IDENTITY, xs, reset=reset, key=key, **options)[1]) == 2
    assert ((dropped[:, 1:] != dropped[:, :-1]).any(-1) == reset[:, 1:]).all()
    draws = dropped[:, [0, 3, 8]].reshape(-1, UNITS)
    assert len(np.unique(draws, axis=0)) == len(draws)
    assert draws.mean() == pytest.approx(0.25, abs=0.025)


def test_without_resets_each_row_keeps_one_draw(key):
    cell, xs = Spy(1, UNITS, recurrent_dropout=0.25), np.zeros((2, 3, 5, 1))
    ys = np.asarray(recurrent.unroll(cell, IDENTITY, xs, key=key)[1])
    assert (ys == ys[:, :, :1]).all()
    assert len(np.unique(ys.reshape(-1, UNITS), axis=0)) == 6


@pytest.mark.parametrize("reset_after", [True, False])
def test_a_gru_with_dropout_stays_bounded(key, reset_after):
    cell, xs = GRU(3, 8, recurrent_dropout=0.5, reset_after=reset_after), normal(0, 4, 100, 3)
    params = random_params(cell, scale=1.0)
    noisy, quiet = (recurrent.unroll(cell, params, xs, key=k)[1] for k in (key, None))
    assert np.abs(noisy).max() <= 1
    assert np.abs(noisy - quiet).max() > 0.1
    assert_close(quiet, recurrent.unroll(GRU(3, 8, reset_after=reset_after), params, xs)[1])


@pytest.mark.parametrize("rematerialize", [False, True])
def test_zoneout_holds_units_anew_at_each_step_or_takes_the_mean(unroll, key, rematerialize):
    cell, xs = Counter(1, UNITS, zoneout=0.25), np.zeros((10, 16, 1))
    _, ys = unroll(cell, IDENTITY, xs, key=key, rematerialize=rematerialize)
    moves = np.diff(ys, axis=1, prepend=0)
    assert set(np.unique(moves)) == {0, 1}
    assert moves.mean() == pytest.approx(0.75, abs=0.02)
    assert len(np.unique(moves.reshape(-1, UNITS), axis=0)) == 160
    assert_close(unroll(cell, IDENTITY, xs)[0], np.full((10, UNITS), 12.0))


@pytest.mark.parametrize(("schedule", "batch"), [("stepwise", 3), ("stepwise", 33), ("hoisted", 3)])
def test_noisy_gradients_equal_the_plain_scans(key, schedule, batch):
    cell = LSTM(3, 5, projection=4, layer_norm=True, recurrent_dropout=0.3, zoneout=0.2)
    flags = {"mask": normal(1, batch, 6) > -1, "reset": normal(2, batch, 6) > 1, "key": key}

    def loss(params, xs, schedule):
        return jnp.sin(recurrent.unroll(cell, params, xs, schedule=schedule, **flags)[1]).mean()

    at = random_params(cell), normal(0, batch, 6, 3)
    fast, plain = (jax.value_and_grad(loss, (0, 1))(*at, s) for s in (schedule, "plain"))
    assert_close(fast, plain)


def test_a_single_step_draws_from_its_key(key):
    cell = Spy(1, UNITS, recurrent_dropout=0.25)
    _, y = cell.step(IDENTITY, jnp.ones((100, UNITS)), jnp.zeros((100, 1)), key)
    assert (y == 2).mean() == pytest.approx(0.25, abs=0.025)


def test_dropout_is_refused_where_it_would_be_drawn_at_every_step(key):
    class Own(GRU):
        def step(self, *arguments):
            return super().step(*arguments)

    cell = Own(3, 4, recurrent_dropout=0.5)
    with pytest.raises(ValueError, match="recurrent_dropout needs the standard step"):
        recurrent.unroll(cell, random_params(cell), normal(0, 5, 3), key=key)
