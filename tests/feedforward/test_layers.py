import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxnn import MLP, Dense, Embedding, dropout, feedforward
from jaxnn.feedforward import DenseParams, MLPParams
from tests.helpers import assert_close, normal, random_params


@pytest.mark.parametrize("batch_shape", [(), (5,), (2, 3)])
def test_the_mlp_equals_numpy(batch_shape):
    mlp, x = MLP([3, 4, 2], activation=feedforward.tanh), normal(0, *batch_shape, 3)
    params = random_params(mlp)
    w1, b1, w2, b2 = map(np.asarray, jax.tree.leaves(params))
    assert_close(mlp.apply(params, x), np.tanh(x @ w1 + b1) @ w2 + b2)


def test_threshold_units_compute_xor():
    mlp = MLP((2, 2, 1), feedforward.step, output_activation=feedforward.step)
    either_and_both = DenseParams(jnp.ones((2, 2)), jnp.array([-1.0, -2.0]))
    only_either = DenseParams(jnp.array([[1.0], [-1.0]]), jnp.array([-1.0]))
    y = mlp.apply(MLPParams((either_and_both, only_either)), np.array([[0, 0], [0, 1], [1, 1]]))
    assert y.ravel().tolist() == [0, 1, 0]


def test_derivatives_in_float64(float64, key):
    mlp = MLP((3, 4, 2), feedforward.sigmoid, output_activation=feedforward.softmax)
    params, x = mlp.init(key), normal(0, 5, 3).astype(float)
    assert mlp.apply(params, x).dtype == np.float64
    check_grads(mlp.apply, (params, x), order=2)


def test_dropout_keeps_the_mean_and_drops_its_share(key):
    y = np.asarray(dropout(key, jnp.ones(40_000), 0.2))
    assert set(y) == {0, 1.25}
    assert abs((y == 0).mean() - 0.2) < 4 * np.sqrt(0.2 * 0.8 / y.size)


@pytest.mark.parametrize("option", ["dropout", "input_dropout"])
def test_the_mlp_drops_only_with_a_key_and_never_its_outputs(option, key):
    mlp = MLP((8, 16, 4), feedforward.tanh, **{option: 0.5})
    params, x = random_params(mlp), np.ones((2, 8))
    assert_close(mlp.apply(params, x), MLP((8, 16, 4), feedforward.tanh).apply(params, x), 0)
    first, second = mlp.apply(params, x, key)
    assert (first != second).all()


def test_an_embedding_is_a_small_one_hot_product(key):
    layer, tokens = Embedding(200, 50), np.array([[0, 199], [7, 7]], np.uint8)
    params = layer.init(key)
    assert_close(layer.apply(params, tokens), np.eye(200)[tokens] @ params.table)
    assert params.table.std() == pytest.approx(0.05, rel=0.05)


@pytest.mark.parametrize("token", [-1, 5])
def test_a_token_out_of_range_is_never_clamped(token, key):
    layer = Embedding(5, 2)
    params, tokens = layer.init(key), np.array([0, token])
    with pytest.raises(ValueError, match=rf"holds {token} at \[1\]"):
        layer.apply(params, tokens)
    assert np.isnan(jax.jit(layer.apply)(params, tokens)).all(1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MLP((3,)), "at least the inputs and the outputs"),
        (lambda: MLP((3, 2.5)), "must be an integer"),
        (lambda: MLP((3, 2), "relu"), "is a function"),
        (lambda: MLP((3, 2), dropout=1.0), r"\[0, 1\)"),
        (lambda: MLP((4, 2)).apply(random_params(MLP((4, 2))), np.ones((2, 2))), "Flatten"),
        (lambda: MLP((4, 2)).apply(random_params(MLP((4, 3))), np.ones(4)), "another model's"),
        (lambda: Dense(1, 1).apply(DenseParams(np.eye(1, dtype=int), np.ones(1)), [0.5]), "floats"),
        (lambda: Embedding(5, 2).apply(None, np.ones(2)), "must be integers"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_parameters_print_as_shapes_and_a_count(key):
    shown = "DenseParams(weights=float32[30, 40], bias=float32[40]; 1,240 in all)"
    assert repr(Dense(30, 40).init(key)) == shown
