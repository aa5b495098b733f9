import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

import jaxnn
from jaxnn import cross_entropy, squared_error
from tests.helpers import assert_close, normal

OUTPUTS = normal(0, 4, 5, 3)
MASK = normal(1, 4, 5) > 0
CASES = {
    "squared": (squared_error, normal(2, 4, 5, 3), np.nan),
    "cross": (cross_entropy, np.random.default_rng(2).integers(3, size=(4, 5)), -100),
}


def test_values_equal_their_definitions():
    targets, labels = CASES["squared"][1], CASES["cross"][1]
    assert_close(squared_error(OUTPUTS, targets).value, np.mean((OUTPUTS - targets) ** 2))
    chosen = np.take_along_axis(log_softmax(OUTPUTS, -1), labels[..., None], -1)
    assert_close(cross_entropy(OUTPUTS, labels).value, -chosen.mean())


@pytest.mark.parametrize("name", CASES)
def test_padding_changes_neither_value_nor_gradient(name):
    loss, targets, rubbish = CASES[name]
    outputs, padded = OUTPUTS.copy(), targets.copy()
    outputs[~MASK], padded[~MASK] = np.nan, rubbish
    value, gradient = jax.value_and_grad(lambda y: loss(y, padded, MASK).value)(outputs)
    expected = jax.value_and_grad(lambda y: loss(y, targets[MASK]).value)(OUTPUTS[MASK])
    assert_close((value, gradient[MASK]), expected)
    assert not gradient[~MASK].any()


@pytest.mark.parametrize("name", CASES)
def test_weighted_parts_give_the_gradient_of_the_whole(name):
    loss, targets, _ = CASES[name]

    def parts(y):
        return loss(y[:1], targets[:1], MASK[:1]).merge(loss(y[1:], targets[1:], MASK[1:])).value

    whole = jax.grad(lambda y: loss(y, targets, MASK).value)(OUTPUTS)
    assert_close(jax.grad(parts)(OUTPUTS), whole)


@pytest.mark.parametrize("name", CASES)
def test_no_targets_give_zero(name):
    loss, targets, _ = CASES[name]
    result = jax.value_and_grad(lambda y: loss(y, targets, MASK & False).value)(OUTPUTS)
    assert_close(result, (0.0, np.zeros_like(OUTPUTS)), 0)


def test_extreme_and_half_precision_logits():
    assert float(cross_entropy(np.array([1e4, -np.inf, 0]), 2)) == 1e4
    many = cross_entropy(jnp.zeros((5000, 2), jnp.bfloat16), np.zeros(5000, int))
    assert_close(many.value, np.log(2))


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_never_clamped(label):
    logits, labels = np.zeros((2, 3)), np.array([0, label])
    with pytest.raises(ValueError, match=f"holds {label}"):
        cross_entropy(logits, labels)
    assert np.isnan(jax.jit(cross_entropy)(logits, labels).value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: squared_error(np.ones((4, 1)), np.ones(4)), r"shape \[4, 1\].*got \[4\]"),
        (lambda: squared_error(np.ones((4, 2)), np.ones((4, 2)), [True] * 2), "leading axes"),
        (lambda: cross_entropy(np.ones((4, 2)), np.eye(2)[[0, 1, 1, 0]]), "one class number"),
        (lambda: cross_entropy(np.ones((4, 2)), np.ones(4)), "must be integers"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_errors_summed_over_steps_with_targets_at_some_steps_and_units():
    targets = np.full((3, 2, 2), np.nan)
    targets[0, 1], targets[1, 0, 1] = [1, 2], 3  # the last row has none
    guesses, given = np.zeros((3, 2, 2)), ~np.isnan(targets)
    assert float(jaxnn.squared_error(guesses, targets, given)) == pytest.approx(14 / 3)
    assert float(jaxnn.squared_error(guesses, targets, given, per="row")) == 14 / 2
    assert float(jaxnn.rmse(guesses, targets, given)) == pytest.approx((14 / 3) ** 0.5)
    nats = jaxnn.cross_entropy(guesses, np.zeros((3, 2), int), per="row")
    assert float(nats) == pytest.approx(2 * np.log(2))


def test_metrics_count_real_labels_alone():
    logits = np.log([[[0.5, 0.25, 0.25], [0.125, 0.75, 0.125], [np.nan] * 3]])
    labels, mask = np.array([[0, 2, -1]]), np.array([[True, True, False]])
    assert float(jaxnn.accuracy(logits, labels, mask)) == 0.5
    assert float(jaxnn.perplexity(logits, labels, mask)) == pytest.approx(4)
    assert np.isnan(jaxnn.perplexity(logits, labels, mask & False))
    assert np.isnan(float(jaxnn.accuracy(logits, np.zeros((1, 3), int))))


def test_smoothing_equals_optax_on_smoothed_labels():
    logits, labels = normal(0, 5, 3), np.array([0, 2, 1, 1, 0])
    want = optax.softmax_cross_entropy(logits, optax.smooth_labels(np.eye(3)[labels], 0.2)).mean()
    assert_close(cross_entropy(logits, labels, smoothing=0.2).value, want)
