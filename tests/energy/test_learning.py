import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxnn import energy, evaluate, fit, init_training, train_step
from jaxnn.energy import RBM, Boltzmann, ContrastiveDivergence, TwoPhase, log_partition
from tests.energy.oracle import OTHER_RBMS, UNITS, Exact, ExactRBM, on_a_graph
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


KNOWN = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0]], bool)


def gradient_with_gaps(exact, data):
    pad = (0, 0), (0, exact.model.hidden)
    rows = [exact.given(*row) for row in zip(np.pad(data, pad), np.pad(KNOWN, pad), strict=True)]
    return jax.tree.map(np.subtract, *map(exact.moments, (exact.probabilities, np.mean(rows, 0))))


def many(*arrays):
    return tuple(np.tile(a, (ROWS // len(a), 1)) for a in arrays)


@pytest.mark.parametrize("model", [on_a_graph("spin", True, 3), RBM(3, 2)], ids=repr)
def test_the_exact_rule_gives_the_exact_gradient(model):
    exact, rule = Exact(model), energy.ExactLikelihood(model)
    data = exact.patterns(3)
    assert_close(gradient_given_to_optax(rule, exact.params, data), exact.gradient(data))
    gappy = gradient_given_to_optax(rule, exact.params, (np.where(KNOWN, data, np.nan), KNOWN))
    assert_close(gappy, gradient_with_gaps(exact, data))


TEMPERING = energy.ParallelTempering(3)
UNBIASED = {
    "classic": (TwoPhase(on_a_graph("spin", True, 3), ROWS, 15, annealing=(4, 2)), 1),
    "tempered": (TwoPhase(on_a_graph("binary", False, 3), ROWS, 10, sampler=TEMPERING), 2),
    "tempered RBM": (ContrastiveDivergence(RBM(3, 2, "spin"), 5, True, tempering=TEMPERING), 5),
}


@pytest.mark.parametrize("name", UNBIASED)
def test_missing_values_count_as_unknown_in_every_unbiased_rule(name, optimized):
    rule, steps = UNBIASED[name]
    exact = Exact(rule.machine if isinstance(rule, TwoPhase) else rule.rbm)
    data = exact.patterns(3)
    batch = many(np.where(KNOWN, data, np.nan), KNOWN)
    sampled = gradient_given_to_optax(rule, exact.params, batch, steps)
    assert_within_noise(sampled, gradient_with_gaps(exact, data))


@pytest.mark.parametrize("rbm", OTHER_RBMS, ids=repr)
def test_other_visible_units_learn_by_the_exact_gradient(rbm, optimized):
    exact, data = ExactRBM(rbm), np.array([[2, 0], [1, np.nan], [np.nan, 2]])
    rule = ContrastiveDivergence(rbm, steps=10, persistent=True)
    sampled = gradient_given_to_optax(rule, exact.params, many(data, ~np.isnan(data)), 3)
    assert_within_noise(sampled, exact.gradient(data, ~np.isnan(data)))


def test_long_cd_with_absent_units_follows_each_rows_own_likelihood(optimized):
    rbm = RBM(3, 2, "categorical", levels=3, missing="absent")
    params, data = (
        random_params(rbm, scale=1.5),
        np.where(KNOWN, [[0, 2, 1], [2, 0, 2], [0, 1, 0]], np.nan),
    )
    expected = gradient_given_to_optax(energy.ExactLikelihood(rbm), params, (data, KNOWN))
    rule = ContrastiveDivergence(rbm, steps=20)
    assert_within_noise(gradient_given_to_optax(rule, params, many(data, KNOWN)), expected)


def test_the_mean_field_phase_solves_its_equations():
    machine = energy.layered((3, 2, 2), "spin")
    exact = Exact(machine, scale=0.4)
    (w, b), data = map(np.asarray, machine.to_matrix(exact.params)), exact.patterns(3)
    means = np.pad(data.astype(float), ((0, 0), (0, 4)))
    for _ in range(100):
        means[:, 3:] = np.tanh(means @ w + b)[:, 3:]
    clamped = energy.BoltzmannParams((means.T @ means / 3)[tuple(machine.edges.T)], means.mean(0))
    expected = jax.tree.map(np.subtract, exact.moments(exact.probabilities), clamped)
    rule = TwoPhase(machine, ROWS, 20, mean_field=True)
    assert_within_noise(gradient_given_to_optax(rule, exact.params, data), expected)


def test_the_pseudo_likelihood_is_at_rest_at_the_true_parameters():
    exact = Exact(Boltzmann(4))
    rule = energy.PseudoLikelihood(exact.model, l2=0.5)
    slopes = [gradient_given_to_optax(rule, exact.params, s[None]) for s in exact.states]
    mean = jax.tree.map(lambda *rows: exact.probabilities @ np.array(rows), *slopes)
    assert_close(mean, exact.params.replace(biases=np.zeros(4)))  # the penalty's slope alone


@pytest.mark.parametrize("model", [RBM(3, 2), energy.layered((3, 2))], ids=repr)
def test_centring_gives_the_enhanced_gradient(model, key):
    rule = energy.default_rule(model)
    params, batch, sgd = random_params(model), np.array([[1, 0, 1], [1, 1, 1]]), optax.sgd(1)
    state = init_training(key, rule, params, batch, optimizer=sgd)
    plain = jax.grad(lambda p: rule.step(p, state.objective_state, batch, key)[0].value)(params)
    moved = jax.tree.map(
        np.subtract, params, train_step(key, rule, state, batch, optimizer=sgd)[0].params
    )

    def flat(tree):
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])

    w, a, b = np.split(flat(plain), [6, 9])
    mu, lam = np.split(flat(state.objective_state.offsets), [3])
    w = w.reshape(3, 2) - np.outer(a, lam) - np.outer(mu, b)
    assert_close(mu, batch.mean(0))
    assert_close(flat(moved), np.concatenate([w.ravel(), a - w @ lam, b - mu @ w]))


@pytest.mark.parametrize("model", [RBM(16, 16), Boltzmann(16, 12, "binary")], ids=repr)
def test_the_defaults_learn_bars_and_stripes_as_the_phases_meet(model, key, optimized):
    bars = np.repeat((np.arange(16)[:, None] >> np.arange(4)) & 1, 4, axis=1).reshape(16, 4, 4)
    data = np.unique(np.vstack([bars, bars.swapaxes(1, 2)]).reshape(32, 16), axis=0)
    run = fit(key, energy.default_rule(model), model.init(key, data), data, steps=12_000)
    # The ceiling is −3.4, and independent pixels give −11.1.
    assert energy.log_likelihood(model, run.params, data).mean() > -5.5
    last = {name: column[-500:].mean() for name, column in run.history.items()}
    assert last["free_correlation"] == pytest.approx(last["clamped_correlation"], rel=0.05)
    assert last["correlation_gap"] < 1.1 * 0.5 / 32**0.5  # what 32 chains' noise can leave


def test_the_gaussian_loss_is_score_matching():
    rbm, data = OTHER_RBMS[0], np.array([[0.5, -1], [2, 0]])
    params = random_params(rbm)

    def log_p(v):
        return -rbm.free_energy(params, v)

    each = [(jax.grad(log_p)(v) ** 2).sum() / 2 + jax.hessian(log_p)(v).trace() for v in data]
    assert_close(evaluate(ContrastiveDivergence(rbm), params, data).value, np.mean(each))


def test_validation_with_absent_units_probes_the_known_ones():
    rbm, small = RBM(5, 2, missing="absent"), RBM(2, 2)
    params, known = random_params(rbm, scale=1.0), np.array([0, 1, 0, 0, 1], bool)
    fewer = energy.RBMParams(params.weights[known], params.visible_bias[known], params.hidden_bias)
    score = evaluate(ContrastiveDivergence(rbm), params, many(np.eye(5)[1:2], known[None]))
    assert_close(-score.value, energy.pseudo_log_likelihood(small, fewer, np.array([1, 0])), 2e-3)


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
        (ContrastiveDivergence(RBM(1, 2, "gaussian")), np.array([[0], [99]]), "data.Scaling"),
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


def test_centring_gives_adam_no_rounding_to_blow_up_at_an_always_on_unit(key):
    rbm, data = RBM(4, 3), np.c_[np.ones(21), np.random.default_rng(0).random((21, 3)) < 0.5]
    start = rbm.init(key).replace(visible_bias=jnp.array([30.0, 0, 0, 0]))
    rule = energy.ContrastiveDivergence(rbm, persistent=True, chains=10, centred=True)
    run = fit(key, rule, start, data, optimizer=optax.adam(0.01), steps=20)
    moved = np.abs(run.params.weights - start.weights).max(1)
    assert moved[0] < 1e-4 < 1e-2 < moved[1:].min()
