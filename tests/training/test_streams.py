import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxnn import TruncatedBPTT, evaluate, fit, recurrent, squared_error
from tests.helpers import assert_close, normal, random_params

CELL = recurrent.LSTM(2, 3)
PARAMS = random_params(CELL)
DATA = normal(0, 4, 11, 2), normal(1, 4, 11, 3)


def loss(params, state, batch, key):
    state, ys = recurrent.unroll(CELL, params, batch[0], state)
    return jnp.mean((ys - batch[1]) ** 2), state


OBJECTIVE = TruncatedBPTT(loss, CELL.initial_state, window=4)


def test_windows_with_a_carried_state_score_as_the_whole_stream_does():
    whole = squared_error(recurrent.unroll(CELL, PARAMS, DATA[0])[1], DATA[1])
    assert_close(evaluate(OBJECTIVE, PARAMS, DATA).value, whole.value)


def test_training_equals_truncated_descent_by_hand(key):
    params, gradient = PARAMS, jax.jit(jax.grad(loss, has_aux=True))
    for _ in range(2):
        state = CELL.initial_state(params, (4,))
        for start in (0, 4, 8):
            slope, state = gradient(params, state, [a[:, start : start + 4] for a in DATA], None)
            params = jax.tree.map(lambda p, g: p - g, params, slope)

    held_out = normal(2, 2, 5, 2), normal(3, 2, 5, 3)
    run = fit(key, OBJECTIVE, PARAMS, DATA, optimizer=optax.sgd(1), epochs=2, validation=held_out)
    assert_close((run.state.params, run.state.objective_state), (params, state))
    assert_close(run.history["validation_loss"][-1], evaluate(OBJECTIVE, params, held_out).value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": DATA, "batch_size": 2}, "all 4 streams"),
        ({"data": np.zeros(9)}, r"\[streams, time, \.\.\.\]"),
    ],
)
def test_errors_name_the_cause(options, message, key):
    with pytest.raises(ValueError, match=message):
        fit(key, OBJECTIVE, PARAMS, epochs=1, **options)
