import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxnn import DivergenceError, fit
from jaxnn.training import supervision
from tests.helpers import assert_close
from tests.training import worker
from tests.training.recurrent_run import recurrent_run
from tests.training.sampled_runs import sampled_run

ROWS, SGD = np.arange(10.0), optax.sgd(0.1)


def noisy(w, batch, key):
    return jnp.mean((w - batch) ** 2) + w * (0 if key is None else jax.random.normal(key))


def run(folder, **changes):
    call = {"key": jax.random.key(0), "loss": noisy, "params": 1.0, "data": ROWS, "optimizer": SGD}
    return fit(**call | {"batch_size": 4, "epochs": 4, "checkpoints": folder} | changes)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def train_until_killed(job, folder, cache, began):
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    supervision.SECONDS_PER_CALL = 1e-3
    options = {"checkpoint_seconds": 0, "callback": lambda row: row["epoch"] > 1 and began.set()}
    worker.train(job, epochs=10**6, checkpoints=folder, **options)


@pytest.mark.parametrize("job", ["streams", "chains"])
def test_a_run_that_is_killed_again_and_again_ends_bit_for_bit_the_same(job, tmp_path):
    """Saves follow each other at once, so most kills fall within one. JAXNN_KILLS sets how many."""
    context, rng = multiprocessing.get_context("spawn"), np.random.default_rng(0)
    kills, during_a_save = int(os.environ.get("JAXNN_KILLS", "1")), 0
    for _ in range(kills):
        began = context.Event()
        arguments = job, tmp_path, jax.config.jax_compilation_cache_dir, began
        process = context.Process(target=train_until_killed, args=arguments)
        process.start()
        try:
            assert began.wait(120)
            time.sleep(rng.uniform(0, 0.5))
        finally:
            process.kill()
            process.join()
        assert process.exitcode == -signal.SIGKILL
        during_a_save += any(tmp_path.glob("*tmp*"))
    print(f"{during_a_save} of {kills} kills left a save unfinished")

    reached = max(int(path.name[5:]) for path in tmp_path.iterdir() if path.name[5:].isdecimal())
    epochs, seen = reached // 6 + 5, []  # an epoch has 6 or 7 steps
    resumed = worker.train(job, epochs=epochs, checkpoints=tmp_path, callback=seen.append)
    assert 0 < len(seen) <= epochs - reached // 7
    assert worker.digest(resumed) == worker.digest(worker.train(job, epochs=epochs))


def test_a_finished_run_is_returned_and_a_higher_limit_goes_on_from_within_an_epoch(tmp_path):
    first, seen = run(tmp_path, steps=5), []
    assert worker.digest(run(tmp_path, steps=5, callback=seen.append)) == worker.digest(first)
    assert not seen
    longer = run(tmp_path)
    assert longer.history["step"].tolist() == [3, 5, 6, 9, 12]
    assert_close(longer.state, run(None).state, 0)
    with pytest.raises(ValueError, match="at step 12"):
        run(tmp_path, epochs=3)


@pytest.fixture
def in_the_foreground():
    """A shell makes its background jobs ignore Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_ctrl_c_keeps_the_run_so_far_and_saves_it(tmp_path, monkeypatch, in_the_foreground):
    def press(row):
        if row["epoch"] == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(supervision, "SECONDS_PER_CALL", 0)
    with pytest.raises(KeyboardInterrupt) as raised:
        run(tmp_path, callback=press)
    so_far = raised.value.run
    assert (so_far.stopped_by, so_far.best_epoch) == ("interrupted", 2)
    assert worker.digest(so_far) == worker.digest(run(None, epochs=2))
    assert (tmp_path / "step_6").is_dir()
    assert worker.digest(run(tmp_path)) == worker.digest(run(None))


def warm_up(peak):
    return optax.adam(optax.warmup_cosine_decay_schedule(0, peak, 4, 12))


WARM_UP = warm_up(0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": 2.0}, "params"),
        ({"optimizer": SGD}, "model or optimizer"),
        ({"optimizer": warm_up(0.11)}, "optimizer or loss"),  # both start and end at a rate of 0
        ({"loss": lambda *at: 2 * noisy(*at)}, "loss"),
        ({"key": jax.random.key(1)}, "key"),
        ({"data": np.r_[ROWS[:-1], 0]}, "data"),
        ({"batch_size": 5}, "batch_size"),
        ({"validation": ROWS}, "validation"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_alone(change, message, tmp_path):
    same = {"optimizer": WARM_UP}
    run(tmp_path, **same)
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match=f"another run, with different {message}"):
        run(tmp_path, epochs=9, **same | change)
    assert files_in(tmp_path) == before


def test_other_files_are_kept_and_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7" / "notes.txt").write_text("mine")
    for epochs in (1, 2, 3):
        run(tmp_path, epochs=epochs)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["7", "step_6", "step_9"]
    (tmp_path / "step_9" / "about" / "metadata").write_text("{")
    with pytest.raises(ValueError, match="step_9 is damaged"):
        run(tmp_path)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    """It was written by `run(folder, steps=5, optimizer=WARM_UP)`. Never write it again."""
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)
    resumed = run(tmp_path, optimizer=WARM_UP)
    assert resumed.history["step"].tolist() == [3, 5, 6, 9, 12]
    assert_close(resumed.state, run(None, optimizer=WARM_UP).state)


def test_a_checkpoint_from_before_a_change_of_rounding_resumes(tmp_path):
    """Version 0.4 wrote it, by `recurrent_run(folder, 2)`. Never write it again."""
    for name in ("same", "nudged"):
        shutil.copytree(Path(__file__).parent / "format_3_lstm", tmp_path / name)
    with pytest.raises(ValueError, match="different optimizer"):
        recurrent_run(tmp_path / "same", 3, rate=0.06)
    assert_close(recurrent_run(tmp_path / "same", 3).params, recurrent_run(None, 3).params)
    # A change as large as a chaotic run could make of rounding passes only across the releases.
    assert recurrent_run(tmp_path / "nudged", 3, rate=0.0301).history["step"].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="different optimizer"):
        recurrent_run(tmp_path / "same", 4, rate=0.0301)


def test_a_key_and_bfloat16_in_the_state_are_restored(tmp_path):
    jitter = optax.chain(optax.add_noise(0.1, 0, jax.random.key(1)), SGD)
    options = {"optimizer": jitter, "params": jnp.ones((), jnp.bfloat16)}
    run(tmp_path, epochs=2, **options)
    assert run(tmp_path, **options).params == run(None, **options).params


def test_divergence_never_reaches_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "SECONDS_PER_CALL", 0)
    errors, options = [], {"data": np.r_[ROWS, np.nan], "shuffle": False, "checkpoint_seconds": 0}
    for _ in range(2):
        with pytest.raises(DivergenceError, match="step 3") as raised:
            run(tmp_path, **options)
        errors.append(raised.value)
    assert max(path.name for path in tmp_path.iterdir()) == "step_2"
    assert_close(errors[0].run.state, errors[1].run.state, 0)


@pytest.mark.parametrize("kind", ["function", "iterator"])
def test_streamed_batches_resume_where_they_were(kind, tmp_path):
    def batches(key):
        return np.array_split(np.asarray(jax.random.permutation(key, ROWS)), 3)

    def options():
        data = batches if kind == "function" else iter(ROWS[:, None])
        return {"data": data, "batch_size": None, "epochs": None}

    run(tmp_path, steps=4, **options())
    assert_close(
        run(tmp_path, steps=8, **options()).state, run(None, steps=8, **options()).state, 0
    )


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["rbm", "lattice"])
def test_a_sampled_rules_older_checkpoint_resumes(name, version, tmp_path):
    """They were written by `sampled_run(name, folder, 2)`. Never write them again."""
    shutil.copytree(
        Path(__file__).parent / f"format_{version}_{name}", tmp_path, dirs_exist_ok=True
    )
    with pytest.raises(ValueError, match="different params"):
        sampled_run(name, tmp_path, 3, scale=2)
    assert sampled_run(name, tmp_path, 3).history["step"].tolist() == [1, 2, 3]
