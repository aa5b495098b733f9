import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn.recurrent import GRU, LSTM, Bidirectional, FunctionCell, Stack, choose_schedule, unroll
from tests.helpers import assert_close, normal, random_like, random_params

BOTH_WAYS = Bidirectional(LSTM(3, 2), LSTM(3, 2))
ECHO = FunctionCell(lambda params, state, x, key=None: (state, x), state=1)


def test_ragged_rows_equal_each_row_alone():
    lengths = np.array([4, 5, 4, 1, 1, 1, 1, 1])
    mask, params = np.arange(5) < lengths[:, None], random_params(BOTH_WAYS)
    xs = np.where(mask[..., None], normal(0, 8, 5, 3), np.nan)
    state, ys = unroll(BOTH_WAYS, params, xs, mask=mask)
    for row, length in enumerate(lengths):
        ours = jax.tree.map(lambda a, row=row: a[row], state), ys[row, :length]
        assert_close(ours, unroll(BOTH_WAYS, params, xs[row, :length]))
    slope = jax.grad(lambda params: unroll(BOTH_WAYS, params, xs, mask=mask)[1].sum())(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slope))


def test_nested_layers_keep_packed_sequences_apart_and_can_be_reversed():
    layer = Stack([BOTH_WAYS, Bidirectional(Stack([GRU(4, 2)]), GRU(4, 2))], residual=True)
    params, xs = random_params(layer), normal(0, 2, 3, 3)
    _, packed = unroll(layer, params, xs.reshape(6, 3), reset=np.arange(6) == 3, reverse=True)
    _, separate = unroll(layer, params, xs[:, ::-1])
    assert_close(packed, separate[:, ::-1].reshape(6, 4))


def test_a_stack_steps_as_it_unrolls():
    stack = Stack([LSTM(3, 4), GRU(4, 4)], residual=True)
    params, xs = random_params(stack), normal(0, 4, 3)
    start = random_like(stack.initial_state(params, ()))
    stepped = jax.lax.scan(lambda state, x: stack.step(params, state, x), start, xs)
    assert_close(unroll(stack, params, xs, start), stepped)


def test_dropout_acts_between_layers_and_spares_the_residual_path(key):
    stack, xs = Stack([ECHO, ECHO], residual=True, dropout=0.5), jnp.ones((50, 2))
    assert set(np.unique(unroll(stack, (None, None), xs)[1])) == {2}
    assert set(np.unique(unroll(stack, (None, None), xs, key=key)[1])) == {1, 3}


def run(layer, **options):
    return unroll(layer, random_params(layer), np.ones((5, 3)), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stack([]), "at least one layer"),
        (lambda: Stack([LSTM]), "must be an instance"),
        (lambda: run(Stack([GRU(3, 4), GRU(5, 4)])), r"\[\.\.\., 5\], got \[5, 4\]"),
        (lambda: run(Stack([GRU(3, 4), GRU(4, 1)], residual=True)), "takes 4 features to 1"),
        (lambda: run(BOTH_WAYS, state=(None,)), "each of the 2 parts"),
        (lambda: Stack([BOTH_WAYS]).step((None,), (None,), np.ones(3)), "use unroll"),
        (lambda: choose_schedule(BOTH_WAYS, ()), "its own schedule"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
