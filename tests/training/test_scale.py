"""Sweeps, streamed data, divergence and logging."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas
import pytest

import jaxnn
from jaxnn import DivergenceError, evaluate, fit, sweep
from jaxnn.training import sweeps
from tests.helpers import assert_close, normal
from tests.training import worker

MLP, ADAM = jaxnn.MLP((2, 4, 2), dropout=0.2), optax.adam(0.05)
DATA = normal(0, 10, 2), (normal(1, 10) > 0).astype(np.int32)
KEYS = jax.random.split(jax.random.key(0), 3)
PARAMS = MLP.init(KEYS[0])


def loss(params, batch, key, scale=1.0):
    logits = scale * MLP.apply(params, batch[0], key)
    mean = jaxnn.cross_entropy(logits, batch[1])
    return mean.with_metrics(accuracy=jaxnn.accuracy(logits, batch[1]), size=len(logits))


def assert_same_run(a, b):
    assert (a.stopped_by, a.best_epoch) == (b.stopped_by, b.best_epoch)
    assert_close((a.params, a.state, a.history), (b.params, b.state, b.history), 1e-4)


def test_each_run_of_a_sweep_equals_its_own_fit_and_stops_by_itself(monkeypatch):
    monkeypatch.setattr(sweeps, "_workers", lambda: 2)  # so two groups, the second filled up
    rates, scales = np.float32([0.3, -0.01, 0.1]), np.float32([1, 2, 0.5])
    shared = {"batch_size": 4, "epochs": 6, "validation": (DATA[0], 1 - DATA[1]), "patience": 2}
    runs = sweep(
        KEYS,
        loss,
        jax.vmap(MLP.init)(KEYS),
        DATA,
        optimizer=optax.sgd,
        optimizer_options={"learning_rate": rates},
        loss_options={"scale": scales},
        **shared,
    )
    for run, key, rate, scale in zip(runs, KEYS, rates, scales, strict=True):

        def own(*at, scale=scale):
            return loss(*at, scale)

        assert_same_run(
            run, fit(key, own, MLP.init(key), DATA, optimizer=optax.sgd(rate), **shared)
        )
    assert len({len(run.history["loss"]) for run in runs}) > 1


def square(w, batch, key):
    return jnp.sum(w**2) / 2


@pytest.mark.parametrize("groups", [1, 3])
def test_a_run_that_diverges_spoils_no_other(groups, monkeypatch):
    monkeypatch.setattr(sweeps, "_workers", lambda: groups)
    options = {"optimizer": optax.sgd, "optimizer_options": {"learning_rate": [0.5, 1025, 0.0]}}
    runs = sweep(KEYS, square, np.ones(3), np.zeros(1), epochs=20, **options)
    assert [run.stopped_by for run in runs] == ["limit", "diverged", "limit"]
    assert [float(run.state.params) for run in runs] == [0.5**20, (-1024.0) ** 7, 1]
    assert [len(run.history["loss"]) for run in runs] == [20, 7, 20]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": np.ones(2)}, "params must have a leading axis of 3 runs"),
        ({"keys": KEYS[0]}, "one key for each run"),
        ({"optimizer": optax.sgd}, "optimizer must be like"),
        ({"optimizer_options": {"learning_rate": np.ones(3)}}, "must be a function"),
    ],
)
def test_a_bad_sweep_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(
            **{"keys": KEYS, "loss": square, "params": np.ones(3), "data": np.ones(1)} | change,
            steps=1,
        )


def mapped(folder, arrays):
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)
    return tuple(np.load(folder / f"{i}.npy", mmap_mode="r") for i in range(len(arrays)))


def test_memory_mapped_arrays_train_as_arrays_in_memory_do(tmp_path, key):
    options = {"optimizer": ADAM, "batch_size": 4, "steps": 8}
    on_disk = mapped(tmp_path, DATA)
    runs = [fit(key, loss, PARAMS, data, validation=data, **options) for data in (on_disk, DATA)]
    assert_same_run(*runs)
    assert_close(*(evaluate(loss, PARAMS, data, batch_size=3) for data in (on_disk, DATA)))


def test_streams_on_disk_carry_their_state(tmp_path, key):
    objective = jaxnn.TruncatedBPTT(worker.next_step_loss, worker.STACK.initial_state, window=7)
    data, params = (worker.SERIES[:, :-1], worker.SERIES[:, 1:]), worker.STACK.init(key)
    assert_same_run(
        *(fit(key, objective, params, d, epochs=2) for d in (mapped(tmp_path, data), data))
    )


def test_pytorchs_loader_gives_the_same_run(key):
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(*map(torch.tensor, DATA)), 4
    )
    ours = fit(key, loss, PARAMS, DATA, optimizer=ADAM, batch_size=4, epochs=2, shuffle=False)
    assert_same_run(fit(key, loss, PARAMS, loader, optimizer=ADAM, epochs=2), ours)


def mean_distance(w, batch, key):
    return jnp.mean((w - batch) ** 2) / 2


def test_an_endless_iterator_takes_flat_memory_and_may_reuse_its_buffer(key):
    def endless(buffer=np.zeros(2**18, np.float32)):  # noqa: B008
        buffer[:] = 0
        while True:
            yield buffer
            buffer += 1

    sgd = optax.sgd(1)
    fit(key, mean_distance, 0.0, endless(), optimizer=sgd, steps=2)
    tracemalloc.start()
    run = fit(key, mean_distance, 0.0, endless(), optimizer=sgd, steps=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.params == pytest.approx(199)
    assert peak < 10 * 2**20


def test_buckets_train_with_a_compilation_for_each_shape(key, compilations):
    def distance(w, batch, key):
        ((values, mask),) = batch
        return jaxnn.squared_error(jnp.full(values.shape, w), values, mask)

    buckets = jaxnn.data.Buckets([np.full(n, 3.0) for n in range(1, 60)], batch_size=4, count=3)
    run = fit(
        key,
        distance,
        0.0,
        buckets.batches,
        validation=buckets.batches,
        optimizer=optax.sgd(0.3),
        epochs=3,
    )
    assert run.params == pytest.approx(3)
    assert run.history["step"].tolist() == [len(buckets) * n for n in (1, 2, 3)]
    names = [seen["fun_name"] for seen in compilations]
    assert names.count("jit(_train_on)") == 3


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (iter([np.ones(2)]), {"epochs": 2}, "one epoch uses up"),
        (iter([]), {"steps": 1}, "data is empty"),
        (iter([np.ones(2)]), {"steps": 1, "batch_size": 2}, "leave batch_size out"),
        (iter([(np.ones(2), np.ones(3))]), {"steps": 1}, "must agree in their leading"),
        (iter([np.ones(2), np.r_[1, np.nan]]), {"steps": 9}, "step 2, whose batch has NaN"),
    ],
)
def test_a_bad_stream_is_named(data, options, message, key):
    with pytest.raises((ValueError, DivergenceError), match=message):
        fit(key, mean_distance, 0.0, data, **options)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_gradient_that_is_not_finite_is_found_at_its_step_though_the_loss_stays_finite(
    streamed, key
):
    def loss(params, row, key):
        # Row 700 poisons a parameter that no loss ever shows.
        unseen = jnp.sqrt(params["idle"] * jnp.abs(row[0] - 700))
        return -params["count"] + jnp.where(True, 0, unseen)

    rows, params = np.arange(1000.0), {"count": 0.0, "idle": 1e30}
    data = {"data": iter(rows[:, None])} if streamed else {"data": rows, "batch_size": 1}
    with pytest.raises(DivergenceError, match="update is not finite at step 701") as raised:
        fit(key, loss, params, optimizer=optax.sgd(1), steps=1000, shuffle=False, **data)
    assert_close(raised.value.run.state.params, {"count": 700.0, "idle": 1e30})


def test_a_gradient_that_overflows_only_adams_squares_stops_the_run(key):
    with pytest.raises(DivergenceError, match="step 1"):
        fit(key, lambda w, x, key: 1e30 * w.sum(), np.zeros(2), np.ones(1), steps=3)


def test_a_bad_label_is_named_and_the_run_is_kept(key):
    data = DATA[0], np.r_[DATA[1][:-1], 2]
    with pytest.raises(ValueError, match="labels holds 2") as raised:
        fit(key, loss, PARAMS, data, optimizer=ADAM, batch_size=4, epochs=2, shuffle=False)
    assert raised.value.run.state.optimizer_state[0].count == 2


def test_metrics_reach_the_callback_and_a_dataframe(key):
    rows = []
    run = fit(
        key,
        loss,
        PARAMS,
        DATA,
        optimizer=ADAM,
        batch_size=4,
        epochs=3,
        validation=DATA,
        callback=rows.append,
    )
    frame = pandas.DataFrame(run.history)
    assert frame.to_dict("records") == rows
    assert frame["size"].tolist() == pytest.approx([(4 * 4 + 4 * 4 + 2 * 2) / 10] * 3)
    guesses = MLP.apply(run.state.params, DATA[0]).argmax(-1)
    assert rows[-1]["validation_accuracy"] == pytest.approx((guesses == DATA[1]).mean())
