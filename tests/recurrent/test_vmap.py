"""`unroll` under `vmap`: the plain scan's results, by our backward pass wherever that can serve."""

import functools

import jax
import jax.numpy as jnp
import pytest

from jaxnn import recurrent
from jaxnn.recurrent import LSTM, Elman
from jaxnn.recurrent.fast import gated_scan, stepwise
from tests.helpers import assert_close, normal, random_params


@pytest.fixture
def backward_passes(monkeypatch):
    """The schedule and the batch size of each that is traced."""
    seen = []

    def spy(schedule, original, cell, layout, operands, *rest, **options):
        seen.append((schedule, operands.xs.shape[1]))
        return original(cell, layout, operands, *rest, **options)

    for schedule, module in {"stepwise": stepwise, "hoisted": gated_scan}.items():
        watched = functools.partial(spy, schedule, module.backpropagate)
        monkeypatch.setattr(module, "backpropagate", watched)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    return seen


def assert_equals_the_plain_scan(mapped, *arguments):
    """`mapped(schedule, *arguments)`, in its values and in the gradient of every argument."""

    def results(schedule):
        def loss(arguments):
            outputs = mapped(schedule, *arguments)
            return sum(jnp.sin(leaf + 1).sum() for leaf in jax.tree.leaves(outputs)), outputs

        return jax.jit(jax.grad(loss, has_aux=True))(arguments)

    assert_close(results(None), results("plain"), 5e-5)


def thrice(tree):
    return jax.tree.map(lambda a: jnp.stack([a, -a, a / 2]), tree)


def test_the_sequences_of_one_network_run_as_one_batch(backward_passes):
    cell = LSTM(2, 13, layer_norm=True, peepholes=True, recurrent_dropout=0.3, zoneout=0.2)
    masks, reset = normal(1, 2, 4, 3) > -1, normal(2, 2, 4) > 0.5
    keys = jax.random.split(jax.random.key(0), 3)

    def mapped(schedule, params, xs, state):
        def one(xs, mask, key):
            return recurrent.unroll(
                cell, params, xs, state, mask, reset, key=key, schedule=schedule
            )

        return jax.vmap(one, (1, 2, 0))(xs, masks, keys)

    state = recurrent.LSTMState(normal(3, 2, 13), normal(4, 2, 13))
    assert_equals_the_plain_scan(mapped, random_params(cell), normal(0, 2, 3, 4, 2), state)
    assert set(backward_passes) == {("stepwise", 6)}  # two sequences alone would be hoisted


def test_networks_that_share_their_data_each_get_a_backward_pass(backward_passes):
    cell = Elman(2, 7)

    def mapped(schedule, params, xs):
        def one(params, x):
            return recurrent.unroll(cell, params, x, schedule=schedule)

        return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(params, xs)

    assert_equals_the_plain_scan(mapped, thrice(random_params(cell)), normal(0, 5, 4, 2))
    assert set(backward_passes) == {("hoisted", 5)}


def test_a_gradient_of_shared_weights_is_not_held_for_each_member(backward_passes):
    cell = Elman(2, 6)

    def mapped(schedule, params, biases, xs):
        def one(bias, x):
            return recurrent.unroll(cell, params.replace(bias=bias), x, schedule=schedule)

        return jax.vmap(one)(biases, xs)

    assert_equals_the_plain_scan(mapped, random_params(cell), normal(1, 3, 6), normal(0, 3, 4, 2))
    assert not backward_passes


@pytest.mark.parametrize("centre", [jnp.mean, lambda h: h.reshape(3)[0]], ids=["mean", "reshape"])
def test_gates_written_for_one_sequence_never_see_another(centre):
    class Centred(Elman):
        def gates(self, *arguments):
            h = super().gates(*arguments)
            return h - centre(h)

    cell = Centred(2, 3)

    def mapped(schedule, params, xs):
        return jax.vmap(lambda x: recurrent.unroll(cell, params, x, schedule=schedule))(xs)

    assert_equals_the_plain_scan(mapped, random_params(cell), normal(0, 3, 4, 2))


def test_a_vmap_over_no_sequences_is_empty():
    cell = Elman(2, 3)
    run = jax.vmap(
        functools.partial(recurrent.unroll, cell, random_params(cell), schedule="stepwise")
    )
    assert jax.eval_shape(run, jnp.ones((0, 4, 2)))[1].shape == (0, 4, 3)
