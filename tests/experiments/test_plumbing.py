"""Finding data, run folders, flags and the n-gram baseline."""

import gzip

import jax
import numpy as np
import pooch
import pytest

import jaxnn
from experiments import classify, datasets, runs
from experiments.ngrams import NGrams


def test_missing_data_says_which_file_to_put_where(tmp_path, monkeypatch):
    def offline(*arguments):
        raise ConnectionError

    monkeypatch.setattr(pooch, "retrieve", offline)
    monkeypatch.delenv("JAXNN_DATA", raising=False)
    with pytest.raises(SystemExit, match=r"DIR/mnist/train-images-idx3-ubyte\.gz"):
        datasets.mnist("train")
    monkeypatch.setenv("JAXNN_DATA", str(tmp_path))
    with pytest.raises(SystemExit, match=r"ratings\.csv is missing\. Get it from inside https"):
        datasets.locate("ml-latest-small/ratings.csv")
    (tmp_path / "splice").mkdir()
    (tmp_path / "splice" / "splice.data.gz").write_bytes(gzip.compress("é\r\n".encode("utf-8-sig")))
    assert datasets.read_text(datasets.locate("splice/splice.data")) == "é\n"


def test_a_model_is_saved_as_soon_as_it_is_learnt_and_only_its_experiment_takes_it(tmp_path):
    dense, config = jaxnn.Dense(1, 1), runs.Options(runs=tmp_path)
    folder, _ = runs.begin_run(
        "a", config, lambda: jaxnn.Saved(dense, dense.init(jax.random.key(0)), {})
    )
    assert jaxnn.load(folder / "model.safetensors").model == dense
    with pytest.raises(SystemExit, match="not from the experiment b"):
        runs.begin_run("b", runs.Options(runs=tmp_path, model=folder), None)
    assert list(tmp_path.iterdir()) == [folder]


def test_the_data_sets_the_defaults_and_a_flag_overrides_them(monkeypatch):
    monkeypatch.setattr("sys.argv", ["classify", "--data", "splice", "--hidden", "64"])
    config = runs.parse(classify.Config, classify.PRESETS)
    assert (config.data, config.position, config.hidden) == ("splice", 30, 64)


def test_ngrams_sum_to_one_and_find_the_entropy_of_a_known_source():
    # Each symbol is the last one plus a fair 0 or 1.
    walk = (np.random.default_rng(0).integers(2, size=20_000).cumsum() % 5).tolist()
    ngrams = NGrams(walk[:15_000], 6, 3)
    assert sum(ngrams.chance((1, 2, token)) for token in range(6)) == pytest.approx(1)
    assert ngrams.nats(walk[15_000:], 3) == pytest.approx(np.log(2), abs=0.01)
    assert ngrams.nats(walk[15_000:], 1) == pytest.approx(np.log(5), abs=0.01)
