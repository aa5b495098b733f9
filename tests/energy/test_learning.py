import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxnn import evaluate, fit, init_training, train_step
from jaxnn.energy import RBM, Boltzmann, ContrastiveDivergence, TwoPhase, log_partition
from tests.energy.oracle import UNITS, Exact
from tests.helpers import assert_close, random_params

ROWS = 30_000
# Four standard errors of the difference between two means of ±1.
TOLERANCE = 4 * np.sqrt(2 / ROWS)


def gradient_given_to_optax(rule, params, batch, steps=1):
    """After some steps that move the chains, but not the parameters."""
    keep = optax.chain(optax.trace(decay=0), optax.scale(0))
    state = init_training(jax.random.key(0), rule, params, batch, optimizer=keep)
    for key in jax.random.split(jax.random.key(1), steps):
        state, _ = train_step(key, rule, state, batch, optimizer=keep)
    return state.optimizer_state[0].trace


def assert_within_noise(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=TOLERANCE)


@pytest.mark.parametrize(("hidden", "temperature"), [(3, 1.0), (2, 2.0), (0, 1.0)])
@pytest.mark.parametrize("units", UNITS)
def test_two_phases_give_the_exact_difference_of_correlations(units, hidden, temperature):
    machine = Boltzmann(3, hidden, units)
    exact = Exact(machine, temperature)
    data = exact.patterns(3)
    rule = TwoPhase(machine, chains=ROWS, sweeps=20, temperature=temperature)
    sampled = gradient_given_to_optax(rule, exact.params, np.tile(data, (ROWS // 3, 1)))
    assert_within_noise(sampled, exact.gradient(data))


@pytest.mark.parametrize("units", UNITS)
def test_persistent_chains_reach_the_exact_gradient_one_sweep_at_a_time(units):
    rbm = RBM(3, 2, units)
    exact = Exact(rbm, scale=1.0 if units == "spin" else 2.0)
    rule, data = ContrastiveDivergence(rbm, persistent=True, chains=ROWS), exact.patterns(2)
    sampled = gradient_given_to_optax(rule, exact.params, data, steps=60)
    assert_within_noise(sampled, exact.gradient(data))


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("units", UNITS)
def test_cd_k_equals_k_exact_transitions_from_the_data(units, k):
    rbm = RBM(3, 2, units)
    exact = Exact(rbm, scale=1.0 if units == "spin" else 2.0)
    data, is_hidden = exact.patterns(2), np.arange(5) >= 3
    down, up = ([exact.given(s, layer) for s in exact.states] for layer in (is_hidden, ~is_hidden))
    start = np.mean([exact.given_visible(v) for v in data], axis=0)
    free = start @ np.linalg.matrix_power(np.array(down) @ np.array(up), k)
    batch = np.tile(data, (ROWS // 2, 1))
    sampled = gradient_given_to_optax(ContrastiveDivergence(rbm, k), exact.params, batch)
    assert_within_noise(sampled, exact.gradient(data, free))


def test_duplicating_every_row_changes_nothing(key):
    rbm = RBM(3, 2)
    rule, params = ContrastiveDivergence(rbm, persistent=True, chains=7), random_params(rbm)
    batch = np.array([[0.2, 1, 0], [1, 0.5, 1]])
    chains = rule.init(key, params, batch)
    gradient = jax.grad(lambda params, batch: rule.step(params, chains, batch, key)[0].value)
    assert_close(gradient(params, np.repeat(batch, 2, axis=0)), gradient(params, batch))


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (lambda units: ContrastiveDivergence(RBM(4, 3, units)), 1e-5),
        (lambda units: TwoPhase(Boltzmann(4, 0, units)), 1e-5),
        (lambda units: TwoPhase(Boltzmann(4, 2, units), sweeps=300), 0.02),
    ],
    ids=["rbm", "visible", "hidden"],
)
def test_validation_is_the_negative_log_pseudo_likelihood(make, tolerance, units):
    rule = make(units)
    exact = Exact(rule.rbm if isinstance(rule, ContrastiveDivergence) else rule.machine, scale=0.9)
    data = exact.patterns(20)
    score = evaluate(rule, exact.params, data, batch_size=10)
    assert_close(score.value, exact.negative_log_pseudo_likelihood(data), tolerance)


def test_an_rbms_training_loss_is_unbiased_for_the_same(key):
    exact = Exact(RBM(4, 3))
    data, rule = exact.patterns(8), ContrastiveDivergence(exact.model)
    run = fit(key, rule, exact.params, data, optimizer=optax.sgd(0), epochs=2000)
    losses = run.history["loss"]
    error = losses.std() / np.sqrt(len(losses))
    assert abs(losses.mean() - exact.negative_log_pseudo_likelihood(data)) < 4 * error


@pytest.mark.parametrize(
    "rule", [TwoPhase(Boltzmann(4, 4, "binary")), ContrastiveDivergence(RBM(4, 8), 5)], ids=repr
)
def test_hidden_units_learn_xor_beside_a_constant_column(rule, key):
    # No machine without hidden units does better on XOR than a uniform guess, −log 8 = −2.08.
    data = np.array([[0, 0, 0, 1], [0, 1, 1, 1], [1, 0, 1, 1], [1, 1, 0, 1]])
    model = rule.machine if isinstance(rule, TwoPhase) else rule.rbm
    adam = optax.adam(optax.linear_schedule(0.1, 0, 3000))
    run = fit(key, rule, random_params(model), np.tile(data, (25, 1)), optimizer=adam, steps=3000)
    hidden = (np.arange(2**model.hidden)[:, None] >> np.arange(model.hidden)) & 1
    states = np.array([[[*v, *h] for h in hidden] for v in data])
    log_weights = jax.nn.logsumexp(-model.energy(run.params, states), axis=1)
    assert log_weights.mean() - log_partition(model, run.params) > -1.7


@pytest.mark.parametrize(
    ("rule", "data", "message"),
    [
        (TwoPhase(Boltzmann(2)), np.array([[1, -1], [0, 1]]), r"holds 0 at \[1, 0\]"),
        (TwoPhase(Boltzmann(2, units="binary")), np.array([[1, 0.5]]), "holds 0.5"),
        (ContrastiveDivergence(RBM(2, 2)), np.array([[1, 2]]), r"holds 2 at \[0, 1\]"),
        (ContrastiveDivergence(RBM(2, 2)), np.array([[1, np.nan]]), "holds nan"),
        (ContrastiveDivergence(RBM(2, 2)), (jnp.ones((3, 2)), jnp.ones(3)), "one array"),
    ],
)
def test_fit_checks_the_data_before_it_starts(rule, data, message, key):
    with pytest.raises(ValueError, match=message):
        fit(key, rule, None, data, epochs=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TwoPhase(RBM(2, 2)), "trains a Boltzmann machine"),
        (lambda: ContrastiveDivergence(Boltzmann(2)), "use TwoPhase"),
        (lambda: ContrastiveDivergence(RBM(2, 2), chains=5), "needs persistent=True"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
