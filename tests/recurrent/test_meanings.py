"""Axes, masks, resets and types mean the same under every schedule."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn import recurrent
from jaxnn.recurrent import GRU, LSTM, Elman
from tests.helpers import assert_close, normal, random_like, random_params
from tests.recurrent.cells import Peephole, by_hand, name_of

CELL = LSTM(3, 4)
PARAMS = random_params(CELL)


def gradient(run, *operands):
    def score(*operands):
        outputs = run(*operands)
        weighted = jax.tree.map(jnp.vdot, outputs, random_like(outputs, seed=9))
        return sum(jax.tree.leaves(weighted)), outputs

    return jax.grad(score, tuple(range(len(operands))), has_aux=True)(*operands)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cell", [Elman(3, 4), LSTM(3, 4), GRU(3, 4), Peephole(3, 4)], ids=name_of)
def test_holes_resets_and_direction_match_a_loop_by_hand(unroll, cell, reverse):
    params, xs = random_params(cell), normal(1, 2, 6, 3)
    state = random_like(cell.initial_state(params, (2,)), seed=2)
    mask = np.array([[1, 0, 1, 1, 0, 1], [0, 1, 1, 1, 1, 0]], bool)
    reset = np.array([[0, 0, 0, 1, 1, 0], [1, 0, 1, 0, 0, 1]], bool)

    def oracle(params, xs, state):
        starts = [jax.tree.map(lambda a, row=row: a[row], state) for row in (0, 1)]
        rows = [by_hand(cell, params, xs[i], starts[i], mask[i], reset[i], reverse) for i in (0, 1)]
        return jax.tree.map(lambda *rows: jnp.stack(rows), *rows)

    def run(params, xs, state):
        return unroll(cell, params, xs, state, mask, reset, reverse)

    assert_close(gradient(run, params, xs, state), gradient(oracle, params, xs, state))


@pytest.mark.parametrize("batch_shape", [(), (2, 3)])
def test_any_batch_axes_equal_vmap(unroll, batch_shape):
    xs, mask = normal(0, *batch_shape, 5, 3), normal(1, *batch_shape, 5) > -0.5
    one = jax.vmap(lambda x, m: unroll(CELL, PARAMS, x, mask=m))
    mapped = one(xs.reshape(-1, 5, 3), mask.reshape(-1, 5))
    expected = jax.tree.map(lambda a: a.reshape(*batch_shape, *a.shape[1:]), mapped)
    assert_close(unroll(CELL, PARAMS, xs, mask=mask), expected)


def test_padding_on_either_side_leaves_the_same_state(unroll):
    sentence, xs, mask = normal(0, 4, 3), normal(1, 3, 7, 3), np.zeros((3, 7), bool)
    for row, left in enumerate([0, 1, 3]):
        xs[row, left : left + 4], mask[row, left : left + 4] = sentence, True
    state, ys = unroll(CELL, PARAMS, xs, mask=mask)
    alone, _ = unroll(CELL, PARAMS, sentence)
    assert_close(state, jax.tree.map(lambda a: np.stack([a] * 3), alone))
    assert not ys[~mask].any()


def test_an_empty_row_returns_the_state_it_was_given(unroll):
    state = recurrent.LSTMState(normal(0, 2, 4), normal(1, 2, 4))
    last, ys = unroll(CELL, PARAMS, normal(2, 2, 5, 3), state, np.zeros((2, 5), bool))
    chex.assert_trees_all_equal(last, state)
    assert not ys.any()


@pytest.mark.parametrize("shape", [(2, 0, 3), (0, 5, 3)])
def test_no_steps_or_no_rows(unroll, shape):
    state, ys = unroll(CELL, PARAMS, np.zeros(shape), mask=np.ones(shape[:2], bool))
    assert (state.memory.shape, ys.shape) == ((shape[0], 4), (*shape[:2], 4))


def test_nan_under_the_mask_reaches_neither_outputs_nor_gradients(unroll):
    xs, mask = normal(0, 2, 5, 3), normal(1, 2, 5) > 0
    run = jax.jit(functools.partial(gradient, functools.partial(unroll, CELL, mask=mask)))
    assert_close(run(PARAMS, np.where(mask[..., None], xs, np.nan)), run(PARAMS, xs), 0)


@pytest.mark.parametrize("reverse", [False, True])
def test_packed_sequences_equal_separate_runs(unroll, reverse):
    xs = normal(0, 2, 3, 3)
    states, ys = unroll(CELL, PARAMS, xs, reverse=reverse)
    packed = unroll(CELL, PARAMS, xs.reshape(6, 3), reset=np.arange(6) % 3 == 0, reverse=reverse)
    last = jax.tree.map(lambda a: a[0 if reverse else 1], states)
    assert_close(packed, (last, ys.reshape(6, 4)))


def test_a_carried_state_continues_the_sequence(unroll):
    xs = normal(0, 2, 6, 3)
    (h, c), first = unroll(CELL, PARAMS, xs[:, :3])
    state, second = unroll(CELL, PARAMS, xs[:, 3:], (h, c))
    assert_close((state, np.concatenate([first, second], 1)), unroll(CELL, PARAMS, xs))


def test_bfloat16_inputs_with_float32_parameters(unroll):
    xs = jnp.asarray(normal(0, 2, 5, 3), jnp.bfloat16)
    result = unroll(CELL, PARAMS, xs)
    assert {leaf.dtype for leaf in jax.tree.leaves(result)} == {np.dtype("float32")}
    assert_close(result, unroll(CELL, PARAMS, xs.astype(jnp.float32)))


def test_a_given_state_keeps_its_dtype(unroll):
    cell, xs = GRU(3, 4), normal(0, 2, 5, 3)
    run, params = functools.partial(unroll, cell), random_params(cell)
    (d_params, _, d_state), (state, _) = gradient(run, params, xs, jnp.zeros((2, 4), jnp.bfloat16))
    assert state.dtype == d_state.dtype == jnp.bfloat16
    assert_close(d_params, gradient(run, params, xs, jnp.zeros((2, 4)))[0][0], 0.05)


def test_a_state_of_whole_numbers_is_not_truncated(unroll):
    xs, zeros = normal(0, 5, 3), np.zeros(4, int)
    assert_close(unroll(CELL, PARAMS, xs, (zeros, zeros)), unroll(CELL, PARAMS, xs))


def test_float64_follows_a_closed_form(unroll, float64, key):
    cell = Elman(1, 1, activation=lambda v: v)
    params = cell.init(key).replace(input_weights=np.ones((1, 1)), hidden_weights=np.eye(1) / 3)
    _, ys = unroll(cell, params, np.ones((9, 1)))
    assert_close(ys[:, 0], 1.5 * (1 - 3.0 ** -np.arange(1, 10)), 1e-14)
