import jax
import numpy as np
import pytest

from jaxnn import MLP, cross_entropy, delta_rule, squared_error
from jaxnn.feedforward import identity, relu, sigmoid, softmax, tanh
from tests.helpers import assert_close, normal, random_params


@pytest.mark.parametrize(
    ("hidden", "output", "loss", "batch_shape"),
    [
        (sigmoid, sigmoid, squared_error, (6,)),
        (tanh, softmax, squared_error, ()),
        (relu, identity, cross_entropy, (2, 3)),
    ],
)
def test_the_delta_rule_equals_jax_grad(hidden, output, loss, batch_shape):
    mlp = MLP((4, 5, 5, 3), hidden, output_activation=output)
    params, x, targets = random_params(mlp), normal(1, *batch_shape, 4), normal(2, *batch_shape, 3)
    targets = targets.argmax(-1) if loss is cross_entropy else targets
    passes = delta_rule(mlp, params, x, targets, loss)
    expected = jax.value_and_grad(lambda p: loss(mlp.apply(p, x), targets).value)(params)
    assert_close((passes.error, passes.gradients), expected)


def test_local_gradients_follow_the_textbook():
    mlp = MLP((2, 3, 1), sigmoid, output_activation=sigmoid)
    params = random_params(mlp)
    passes = delta_rule(mlp, params, np.array([0.3, -0.7]), np.ones(1))
    h, y = map(np.asarray, passes.outputs)
    outer = 2 * (y - 1) * y * (1 - y)
    assert_close(passes.deltas, (h * (1 - h) * (params.layers[1].weights @ outer), outer))
    assert_close(tuple(map(sigmoid, passes.fields)), passes.outputs)
