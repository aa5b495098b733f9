"""Each experiment's quick mode, on data with a rule that a few steps can learn."""

import dataclasses
import itertools
import json

import jax
import mido
import numpy as np
import pytest

import jaxnn
from experiments import (
    classify,
    digit_strings,
    forecast,
    mnist,
    moving_digits,
    music,
    recipe,
    recommend,
    tag,
    text,
    transduce,
)
from jaxnn import recurrent

pytestmark = pytest.mark.usefixtures("stand_ins")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Train; then use the saved model, which must give the same metrics without training."""

    def both(experiment, steps=recipe.QUICK_STEPS, **options):
        monkeypatch.setattr(recipe, "QUICK_STEPS", steps)
        config = experiment.Config(quick=True, runs=tmp_path / "runs", **options)
        metrics = experiment.main(config)
        (folder,) = config.runs.iterdir()
        assert json.loads((folder / "metrics.json").read_text("utf-8")) == metrics
        assert json.loads((folder / "config.json").read_text("utf-8"))["quick"]
        assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
        monkeypatch.setattr(jaxnn, "fit", None)
        assert experiment.main(dataclasses.replace(config, model=folder)) == metrics
        assert len(list(config.runs.iterdir())) == 2
        return metrics

    return both


def test_text(run):
    metrics = run(text, unit="word", prompt="alfa bravo", learning_rate=0.05, muon=False)
    network, ngrams = (value for name, value in metrics.items() if "nats" in name)
    assert network < 0.3
    assert ngrams < 0.01
    assert metrics["next words"][0] == "carga"


def test_networks_get_like_numbers_of_parameters():
    vocabulary = jaxnn.data.Vocabulary.fit("abcdefgh", "character")
    for kind in ("window", "lstm"):
        model = text.widest(text.Config(parameters=100_000), kind, vocabulary)
        assert 88_000 < int(jaxnn.summary(model).split()[-1].replace(",", "")) <= 100_000


def test_forecast_reaches_the_noise(run):
    metrics = run(forecast, window=12)
    assert metrics["RMSE 1 ahead"]["network"] == pytest.approx(0.1, abs=0.05)  # the noise
    assert metrics["RMSE 5 ahead"]["persistence"] == pytest.approx(2**0.5 * np.sin(5 / 6), abs=0.05)
    assert metrics["Sunspots, 5 after 1933-04"] == pytest.approx(np.sin(404 / 3), abs=0.15)


def test_a_forecasts_examples_never_see_ahead():
    series, as_is = np.r_[0:5, np.nan, 6:20][:, None], jaxnn.data.Scaling([0], [1])
    windows, targets = forecast.part(series, 6, 9, as_is, 2, (1, 3))
    assert windows[..., 0].tolist() == [[4, 4], [4, 6], [6, 7]]
    np.testing.assert_equal(targets, [[6, 8], [7, np.nan], [8, np.nan]])


def test_recommend(run):
    metrics = run(recommend, learning_rate=0.1, person="0")
    assert metrics["RBM, RMSE"] < 0.5 < 1.9 < metrics["biases of film and person, RMSE"]
    assert int(next(iter(metrics["top for 0"])).split()[-1]) % 2


def test_classify_a_users_own_file(run, tmp_path):
    rows = [f'"{e.text}, sim";{e.label.upper()}' for e in classify.read_examples(classify.Config())]
    (tmp_path / "own.csv").write_text("\r\n".join(["Frases", "", "Text;Label", *rows]), "utf-8-sig")
    metrics = run(classify, file=tmp_path / "own.csv", learning_rate=0.05, show=("eco fogo",))
    assert metrics == {
        "network, accuracy": 1,
        "linear, accuracy": 1,
        "examples": {"eco fogo": "neg"},
    }


def test_transduce(run, tmp_path):
    metrics = run(
        transduce,
        steps=90,
        dropout=0.0,
        learning_rate=0.03,
        muon=False,
        batch_size=32,
        show=("cabd",),
    )
    assert metrics["network, wrong"] < 0.1
    assert metrics["examples"] == {"cabd": "C Z"}

    pair = jaxnn.load(tmp_path / "runs" / "transduce-1" / "model.safetensors")
    bare = tmp_path / "version-0.3.safetensors"
    jaxnn.save(bare, pair.model["forward"], pair.params["forward"], pair.metadata)
    alone = transduce.main(transduce.Config(quick=True, runs=tmp_path / "bare", model=bare))
    assert alone["network, edits a token"] == metrics["forward network alone, edits a token"]


def test_both_networks_choose_among_the_beams():
    sources, steps = list(map("".join, itertools.product("abc", repeat=3))), 3
    reads, writes = (jaxnn.data.Vocabulary.fit(text, "character") for text in ("abc", "xyz"))
    network = recurrent.EncoderDecoder(
        *(recurrent.Stack([v.embedding(4), recurrent.LSTM(4, 5)]) for v in (reads, writes)),
        end=writes.end,
    )
    forward, backward = (
        jax.tree.map(lambda p: 6 * p, jax.jit(network.init)(jax.random.key(seed)))
        for seed in (2, 3)
    )

    def log_probability(params, source, tokens):
        forced = network.apply(params, reads.encode(source), writes.encode(tokens))
        return -jaxnn.cross_entropy(forced.logits, forced.labels, forced.mask).total

    def likeliest(source):
        beams = recurrent.beam_search(
            network, forward, reads.encode(source)[None], steps, banned=[writes.unknown]
        )
        words = [writes.spell(tokens) for tokens in np.asarray(beams.tokens[0])]
        scores = beams.log_probability[0] + np.array(
            [log_probability(backward, source, word[::-1]) for word in words]
        )
        return words[scores.argmax()], words[0]

    expected, first = zip(*map(likeliest, sources), strict=True)
    params = {"forward": forward, "backward": backward}
    saved = jaxnn.Saved(dict.fromkeys(params, network), params, {"vocabularies": (reads, writes)})
    assert transduce.transduce(saved, sources, steps) == (list(expected), list(first))
    assert expected != first


def test_any_listed_target_is_right():
    answers = {"read": ["R IY D", "R EH D"], "lead": ["L IY D"]}
    errors = transduce.errors("x", [["R", "EH", "D"], ["L", "D"]], answers, "word")
    assert errors == {"x, wrong": 1 / 2, "x, edits a token": 1 / 6}


def test_tag(run):
    metrics = run(tag, steps=90, muon=False, show="eco alfa")
    assert metrics["network, accuracy"] == metrics["each word's commonest tag, accuracy"] == 1
    assert metrics["example"] == "eco/VERB alfa/NOUN"


@pytest.mark.parametrize("network", ["lstm", "rnn-rbm"])
def test_music(run, network, tmp_path):
    metrics = run(music, network=network, learning_rate=0.2, sweeps=1, transposed=0, beats=4)
    assert 0 < metrics[network.upper()] < 4  # a coin for each key would score 61
    messages = mido.MidiFile(tmp_path / "runs" / "music-1" / "chorale.mid").tracks[0]
    assert [(m.note, m.time) for m in messages[:5]] == [
        (60, 0),
        (64, 0),
        (67, 0),
        (72, 0),
        (59, 480),
    ]


def test_mnist(run):
    assert mnist.mnist("t10k").inputs.max() == 1
    metrics = run(mnist, hidden=(32,), learning_rate=0.02)
    assert metrics == {"MLP, accuracy": 1, "linear, accuracy": 1}


def test_digit_strings(run):
    metrics = run(digit_strings, steps=150, learning_rate=0.1, muon=False, batch_size=16)
    assert metrics["network, strings right"] > 0.5
    assert digit_strings.collapse(np.array([10, 3, 3, 10, 3, 4, 4])) == [3, 3, 4]


def test_moving_digits(run):
    metrics = run(moving_digits, steps=300, hidden=32, batch_size=40)
    assert metrics["network, accuracy"] > 0.3  # chance is an eighth
