import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnn
from jaxnn import DivergenceError, Mean, evaluate, fit, init_training, train_step
from jaxnn.training import supervision
from tests.helpers import assert_close, normal

ROWS = np.arange(10.0)


def distance(w, batch, key):
    return jnp.mean((w - batch) ** 2) / 2


def masked_distance(w, batch, key):
    return jaxnn.squared_error(jnp.full(len(batch), w), batch, ~jnp.isnan(batch))


class Recorder:
    """An objective whose state lists the rows and the random numbers that it was given."""

    def init(self, key, params, batch):
        return {"rows": jnp.zeros(30), "draws": jnp.zeros(9)}

    def step(self, params, state, batch, key):
        rows = jnp.concatenate([state["rows"][len(batch) :], batch])
        draws = jnp.append(state["draws"][1:], jax.random.uniform(key))
        return Mean(params * 0, 1), {"rows": rows, "draws": draws}


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_row_is_used_once_an_epoch_and_every_step_has_its_own_key(shuffle, key):
    run = fit(key, Recorder(), 0.0, ROWS, batch_size=4, epochs=3, shuffle=shuffle)
    epochs = np.reshape(run.state.objective_state["rows"], (3, 10))
    assert (np.sort(epochs) == ROWS).all()
    assert len({tuple(order.tolist()) for order in (ROWS, *epochs)}) == (4 if shuffle else 1)
    assert len(set(run.state.objective_state["draws"].tolist())) == 9


def test_descent_equals_numpy_with_a_short_last_batch(key):
    w, losses = 0.0, []
    for _ in range(2):
        losses.append(0)
        for batch in np.split(ROWS, [4, 8]):
            losses[-1] += ((w - batch) ** 2).sum() / 2 / len(ROWS)
            w -= 0.3 * (w - batch.mean())
    sgd = optax.sgd(0.3)
    run = fit(key, distance, 0.0, ROWS, optimizer=sgd, batch_size=4, epochs=2, shuffle=False)
    assert_close(run.params, w)
    assert_close(run.history, {"epoch": np.r_[1, 2], "step": np.r_[3, 6], "loss": np.r_[losses]})
    assert (run.stopped_by, run.best_epoch) == ("limit", 2)


def test_a_loop_of_train_step_equals_fit_on_any_pytree(key):
    def loss(params, batch, key):
        return jaxnn.squared_error(batch["x"] @ params["w"][0] + params["b"], batch["y"][0])

    params, adam = {"w": [normal(0, 3), None], "b": 0.5}, optax.adam(0.1)
    data = {"x": normal(1, 6, 3), "y": (normal(2, 6),)}
    state = init_training(key, loss, params, data, optimizer=adam)
    for _ in range(5):
        state, _ = train_step(key, loss, state, data, optimizer=adam)
    assert_close(fit(key, loss, params, data, optimizer=adam, steps=5).state, state)


def test_how_steps_are_split_between_calls_changes_nothing(key, monkeypatch):
    def noisy(w, batch, key):
        return distance(w + jax.random.normal(key), batch, key)

    runs = []
    for seconds in (0, 1e3):
        monkeypatch.setattr(supervision, "SECONDS_PER_CALL", seconds)
        run = fit(key, noisy, 0.0, ROWS, batch_size=3, epochs=4)
        runs.append((run.state, run.history))
    assert_close(*runs, 0)


def test_a_step_limit_may_end_an_epoch_early(key):
    run = fit(key, distance, 0.0, ROWS, batch_size=4, epochs=9, steps=7, validation=ROWS)
    assert run.history["step"].tolist() == [3, 6, 7]
    assert run.state.optimizer_state[0].count == 7


def test_a_tolerance_stops_at_the_first_epoch_that_meets_it(key):
    # The error halves with each step, so the losses are 32, 8, 2, 0.5, ...
    run = fit(key, distance, 8.0, np.zeros(3), optimizer=optax.sgd(0.5), epochs=99, tolerance=0.5)
    assert (run.stopped_by, run.history["loss"].tolist()) == ("tolerance", [32, 8, 2, 0.5])


@pytest.mark.parametrize(("patience", "epochs", "reason"), [(3, 5, "patience"), (None, 9, "limit")])
def test_the_best_parameters_are_returned(patience, epochs, reason, key):
    # On its way from 8 to 0, w passes the validation optimum, 2, at the second epoch.
    options = {"validation": np.full(2, 2.0), "patience": patience, "optimizer": optax.sgd(0.5)}
    run = fit(key, distance, 8.0, np.zeros(3), epochs=9, **options)
    assert (run.params, run.best_epoch, run.stopped_by) == (2, 2, reason)
    assert run.state.params == 8 / 2**epochs
    assert_close(run.history["validation_loss"], (8 / 2 ** np.arange(1, epochs + 1) - 2) ** 2 / 2)


def test_validation_has_no_key(key):
    def loss(w, batch, key):
        return w * 0 + (key is None)

    run = fit(key, loss, 0.0, ROWS, epochs=1, validation=ROWS)
    assert (run.history["loss"], run.history["validation_loss"]) == (0, 1)


@pytest.mark.parametrize("batch_size", [None, 2, 3])
def test_evaluation_weighs_batches_by_their_real_targets(batch_size):
    data = np.array([1, 2, np.nan, np.nan, np.nan, 3, 4])
    assert float(evaluate(masked_distance, 0.0, data, batch_size=batch_size)) == 7.5


def test_a_batch_without_targets_adds_nothing(key):
    options = {"optimizer": optax.adamw(0.1), "batch_size": 2, "epochs": 2, "shuffle": False}
    padded, clean = (
        fit(key, masked_distance, 1.0, np.array(data), **options)
        for data in ([3, 4, np.nan, np.nan, 5, 6], [3.0, 4, 5, 6])
    )
    assert_close((padded.state, padded.history["loss"]), (clean.state, clean.history["loss"]))


def test_compilations_are_bounded_however_long_it_runs(key, compilations):
    def loss(w, batch, key):
        return distance(w, batch, key)

    options = {"batch_size": 4, "validation": ROWS[:7]}
    first = fit(key, loss, jnp.zeros(()), ROWS, epochs=1, **options)
    assert 0 < len(compilations) <= 4
    compilations.clear()
    run = fit(key, loss, first.params, -ROWS, epochs=2500, patience=2500, tolerance=0, **options)
    assert not compilations
    assert run.history["epoch"].tolist() == list(range(1, 2501))


@pytest.mark.parametrize(
    "optimizer",
    [optax.lbfgs(), optax.chain(optax.add_noise(1e-9, 1, jax.random.key(1)), optax.sgd(1))],
    ids=["line search", "key in its state"],
)
def test_unusual_optimisers(optimizer, key):
    run = fit(key, distance, 0.0, ROWS, optimizer=optimizer, epochs=5)
    assert_close(run.params, ROWS.mean(), 1e-3)


def test_float64_and_bfloat16_parameters_keep_their_dtypes(key, float64):
    def loss(params, batch, key):
        return sum(distance(w, batch, key) for w in params)

    params = jnp.zeros(()), jnp.zeros((), jnp.bfloat16)
    run = fit(key, loss, params, ROWS / 7, optimizer=optax.sgd(1), epochs=2)
    assert [w.dtype for w in run.params] == [jnp.float64, jnp.bfloat16]
    assert_close(run.params[0], 4.5 / 7, 1e-14)


def test_the_bar_shows_where_someone_is_watching(key, capsys, monkeypatch):
    def bar(**options):
        fit(key, distance, 0.0, ROWS, epochs=3, **options)
        return capsys.readouterr().err

    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # the notebooks' tests load it
    assert bar() == ""
    assert "loss=" in bar(progress=True)
    with monkeypatch.context() as terminal:
        terminal.setattr(sys.stderr, "isatty", lambda: True)
        assert "3/3" in bar()
        assert bar(progress=False) == ""
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    assert "3/3" in bar()


def test_divergence_stops_the_run_and_keeps_the_last_good_parameters(key):
    with pytest.raises(DivergenceError, match="Lower the learning rate") as raised:
        fit(key, distance, 1.0, np.zeros(2), optimizer=optax.sgd(1025), epochs=10**9)
    run = pickle.loads(pickle.dumps(raised.value)).run
    assert run.params == (-1024.0) ** run.best_epoch
    assert len(run.history["loss"]) == run.best_epoch == 7


def classify(w, labels, key):
    return jaxnn.cross_entropy(w * jnp.ones((len(labels), 3)), labels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": None}, "give epochs, steps or both"),
        ({"epochs": 2**31}, "at most 2,147,483,647 steps"),
        ({"batch_size": 0}, "batch_size must be an integer"),
        ({"patience": 2}, "give validation data"),
        ({"data": np.zeros((0, 2))}, "data is empty"),
        ({"data": [1.0, 2.0]}, "np.asarray"),
        ({"data": np.array(["1", "2"])}, "must hold numbers"),
        ({"data": {"x": ROWS, "y": ROWS[1:]}}, r"data\['y'\] has \[9\]"),
        ({"params": {"n": 1}}, r"params\['n'\] must hold floats"),
        ({"loss": lambda w, batch, key: w - batch}, "must be a scalar"),
        ({"params": np.nan}, "params holds nan"),
        ({"loss": 3}, "loss must be a function"),
        ({"loss": classify, "data": np.array([0, 3])}, "labels holds 3"),
        ({"data": np.r_[1, 2, np.nan], "batch_size": 2, "shuffle": False}, "step 2.*NaN"),
        ({"validation": np.r_[np.nan]}, "validation loss is not finite"),
        ({"loss": masked_distance, "validation": np.r_[np.nan]}, "no real target"),
        (
            {"loss": lambda w, batch, key: jnp.sqrt(w)},
            "gradient or its update is not finite at step 1",
        ),
    ],
)
def test_errors_name_the_cause(change, message, key):
    with pytest.raises((ValueError, TypeError, DivergenceError), match=message):
        fit(key, **{"loss": distance, "params": 0.0, "data": ROWS, "epochs": 1} | change)
