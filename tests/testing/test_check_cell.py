"""Every built-in layer keeps the contract, and `check_cell` catches cells that do not."""

import itertools

import jax
import jax.numpy as jnp
import pytest

from jaxnn import MLP, Dense, Embedding, recurrent
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, FunctionCell, Reversed, Stack
from jaxnn.testing import check_cell

LAYERS = {
    "every LSTM option": LSTM(3, 4, peepholes=True, projection=2, layer_norm=True, zoneout=0.2),
    "reset before": GRU(3, 4, reset_after=False, activation=jax.nn.soft_sign, chrono=9),
    "minGRU": recurrent.MinGRU(3, 4, chrono=9),
    "fully recurrent": recurrent.FullyRecurrent(3),
    "Jordan": recurrent.Jordan(3, 4, 2, decay=0.5),
    "NARX": recurrent.NARX(2, 4, 1, delays=3, input_delays=1),
    "teacher-forced NARX": recurrent.NARX(0, 4, 2, delays=2).teacher_forced(),
    "windowed MLP": recurrent.windowed_mlp(3, 2, MLP((6, 4, 2), jnp.tanh)),
    "tokens": Stack([Embedding(5, 3), Elman(3, 4), Dense(4, 5)], dropout=0.5),
    "nested": Bidirectional(Reversed(Elman(3, 2)), Stack([recurrent.MinGRU(3, 2), Dense(2, 2)])),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_built_in_layers_keep_the_contract(name):
    check_cell(LAYERS[name])


def impure(counter=itertools.count(1)):  # noqa: B008
    return lambda w, h, x: h + x / next(counter)


@jax.custom_jvp
def wrong_slope(v):
    return jnp.sin(v)


wrong_slope.defjvp(lambda at, along: (wrong_slope(*at), along[0]))


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda w, h, x: jax.nn.softmax(h + x, axis=0), "on its own"),
        (impure(), "on its own|traced again"),
        (lambda w, h, x: x + jnp.sqrt((w * h) ** 2), "must be finite"),
        (lambda w, h, x: wrong_slope(w * h + x), "derivatives must"),
    ],
    ids=["mixes rows", "impure", "NaN gradient", "wrong gradient"],
)
def test_a_broken_cell_is_caught(update, message):
    cell = FunctionCell(lambda *at: (update(*at),) * 2, state=2, initializer=lambda key: 1.0)
    with pytest.raises(AssertionError, match=message):
        check_cell(cell, inputs=2)
