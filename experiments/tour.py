"""A tour of the three model families on real data, with nothing to download."""

import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import tyro
from jax import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import jaxnn
from experiments.datasets import Labelled, read_text
from experiments.ngrams import NGrams
from jaxnn import energy, recurrent
from jaxnn.data import Streams, Vocabulary, streams

STREAMS = 32
FEWEST_CHARACTERS = 2000


@dataclass(frozen=True)
class Config:
    """Train an MLP, a character LSTM and a Boltzmann machine."""

    text: Path | None = None
    """A UTF-8 file for the LSTM to read. By default, the Python language reference."""
    steps: int = 1200
    """The most training steps for each model."""
    figure: Path = Path("runs/tour.png")
    """Where to save the figure."""
    seed: int = 0


class Splits(NamedTuple):
    train: Any
    validation: Any
    test: Any


def digits() -> Splits:
    """scikit-learn's 8×8 digits (Alpaydin and Kaynak), with pixels from 0 to 1."""
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))  # they come in runs of 0 to 9
    pixels, labels, fold = pixels[order], labels[order], np.arange(len(labels)) % 5
    parts = fold > 1, fold == 1, fold == 0
    return Splits(*(Labelled(pixels[rows] / 16, labels[rows]) for rows in parts))


def classify_digits(key: Array, data: Splits, steps: int) -> jaxnn.Run:
    mlp = jaxnn.MLP((64, 128, 10), dropout=0.2)

    def loss(params: Any, batch: Labelled, key: Array | None) -> jaxnn.Mean:
        return jaxnn.cross_entropy(mlp.apply(params, batch.inputs, key), batch.labels)

    run = train(key, loss, mlp.init, data, steps, rate=1e-2, batch_size=64)
    guesses = mlp.apply(run.params, data.test.inputs).argmax(-1)
    means = np.stack([data.train.inputs[data.train.labels == d].mean(0) for d in range(10)])
    nearest = np.linalg.norm(data.test.inputs[:, None] - means, axis=-1).argmin(-1)
    print(
        f"MLP, digits classified correctly: {(guesses == data.test.labels).mean():.1%} "
        f"(nearest class mean: {(nearest == data.test.labels).mean():.1%})"
    )
    return run


def read_prose(path: Path | None) -> str:
    """The text, with each accented letter as one character and all white space as one space."""
    if path is None:
        # Topics repeat each other's paragraphs, which would leak into the held-out part.
        text = " ".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    else:
        text = read_text(path)
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    if len(text) < FEWEST_CHARACTERS:
        raise SystemExit(f"{path} has {len(text)} characters; {FEWEST_CHARACTERS} are needed.")
    return text


def model_prose(key: Array, text: str, steps: int) -> jaxnn.Run:
    cuts = 0, len(text) * 18 // 20, len(text) * 19 // 20, len(text)
    alphabet = Vocabulary.fit(text[: cuts[1]], "character")
    parts = Splits(*(alphabet.encode(text[start:end]) for start, end in pairwise(cuts)))
    model = recurrent.Stack(
        [alphabet.embedding(32), recurrent.LSTM(32, 128), jaxnn.Dense(128, len(alphabet))]
    )

    def loss(params: Any, state: Any, batch: Streams, key: Any) -> tuple[jaxnn.Mean, Any]:
        state, logits = recurrent.unroll(model, params, batch.inputs, state, key=key)
        return jaxnn.cross_entropy(logits, batch.targets, batch.mask), state

    data = Splits(*map(streams, parts, (STREAMS, STREAMS, 1)))
    objective = jaxnn.TruncatedBPTT(loss, model.initial_state, window=64)
    fit_key, sample_key = jax.random.split(key)
    run = train(fit_key, objective, model.init, data, steps, rate=1.5e-2)
    trigram = NGrams(parts.train.tolist(), len(alphabet), 3).nats(parts.test.tolist(), 3)
    print(
        f"LSTM, nats a character: {float(jaxnn.evaluate(objective, run.params, data.test)):.3f} "
        f"(trigram: {trigram:.3f})"
    )
    # Cooler than the model, to read better.
    written = recurrent.generate(
        sample_key, model, run.params, parts.train[:1], 300, temperature=0.6
    )
    print(f"  It writes: {text[0] + alphabet.decode(written.tokens)!r}")
    return run


def complete_digits(key: Array, data: Splits, steps: int) -> np.ndarray:
    """Returns the test digits `[3, rows, 64]`: whole, half hidden, and completed."""
    data = Splits(*((part.inputs > 0.5).astype(np.float32) for part in data))
    machine = energy.Boltzmann(visible=64, hidden=32, units="binary")
    fit_key, sample_key = jax.random.split(key)
    rule = energy.TwoPhase(machine)
    run = train(fit_key, rule, machine.init, data, steps, rate=3e-2, batch_size=100)

    top, chains = np.arange(machine.size) < 32, 40
    start = np.repeat(np.pad(data.test, ((0, 0), (0, machine.hidden))) * top, chains, axis=0)
    states = energy.sample(sample_key, machine, run.params, state=start, clamp=top, sweeps=60)
    completed = np.asarray(states[:, :64]).reshape(-1, chains, 64).mean(1)

    def accuracy(guesses: np.ndarray) -> float:
        return ((guesses > 0.5) == data.test)[:, 32:].mean()

    print(
        f"Boltzmann machine, hidden pixels restored: {accuracy(completed):.1%} "
        f"(each pixel's majority: {accuracy(data.train.mean(0)):.1%})"
    )
    return np.stack([data.test, np.where(top[:64], data.test, np.nan), completed])


def train(
    key: Array, loss: Any, init: Any, data: Splits, steps: int, rate: float, **options: Any
) -> jaxnn.Run:
    """One recipe for all three: Adam, a decaying rate, and the epoch that validates best."""
    init_key, key = jax.random.split(key)
    adam = optax.adam(optax.cosine_decay_schedule(rate, steps))
    options |= {"optimizer": adam, "steps": steps, "validation": data.validation, "patience": 30}
    return jaxnn.fit(key, loss, init(init_key), data.train, **options)


def draw(curves: dict[str, jaxnn.Run], completions: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplot_mosaic([list(curves), ["digits"] * len(curves)])
    for title, run in curves.items():
        for column, label in {"loss": "training", "validation_loss": "validation"}.items():
            axes[title].plot(run.history["step"], run.history[column], ".-", label=label)
        axes[title].set(title=title, xlabel="step", ylabel="cross-entropy, nats")
        axes[title].legend()
    images = np.pad(completions[:, :16].reshape(3, 16, 8, 8), ((0, 0), (0, 0), (1, 1), (1, 1)))
    axes["digits"].imshow(images.swapaxes(1, 2).reshape(30, -1), cmap="gray_r")
    axes["digits"].set(title="Boltzmann machine: held-out digits", xticks=[], facecolor="lightblue")
    axes["digits"].set_yticks([4.5, 14.5, 24.5], ["true", "given", "completed"])
    return figure


def main(config: Config) -> None:
    text, data = read_prose(config.text), digits()
    config.figure.parent.mkdir(parents=True, exist_ok=True)
    keys = jax.random.split(jax.random.key(config.seed), 3)
    print("Scores on held-out data, each beside a simple baseline.")
    curves = {
        "MLP: digits": classify_digits(keys[0], data, config.steps),
        "LSTM: characters": model_prose(keys[1], text, config.steps),
    }
    completions = complete_digits(keys[2], data, config.steps)
    draw(curves, completions).savefig(config.figure, dpi=110)
    print(f"Saved {config.figure}")


if __name__ == "__main__":
    main(tyro.cli(Config))
