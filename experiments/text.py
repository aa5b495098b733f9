"""Predict the next character or word of a text, write on from a prompt, and suggest next words."""

import bisect
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import optax

import jaxnn
from experiments.datasets import locate, read_text
from experiments.ngrams import NGrams
from experiments.recipe import Training, train
from experiments.runs import begin_run, end_run, new_figure, parse
from jaxnn import recurrent
from jaxnn.data import Streams, Vocabulary, streams

CORPORA = {"shakespeare": "tinyshakespeare/input.txt", "casmurro": "dom_casmurro/dom-casmurro.txt"}
MOST_WORDS, FEWEST_CHARACTERS = 5000, 5000
# The streams and the window of a batch. A text has too few words for large ones.
BATCHES = {"character": (64, 64), "word": (32, 20)}
Kind = Literal["window", "elman", "gru", "lstm"]


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """The last tenth of the text is the test, and its first 3% chooses the epoch."""

    data: Literal["shakespeare", "casmurro"] = "shakespeare"
    file: Path | None = None
    """A UTF-8 text of your own."""
    unit: Literal["character", "word"] = "character"
    networks: tuple[Kind, ...] = ("lstm",)
    """To compare; the one that validates best writes. A window is an MLP on the last 8 tokens."""
    parameters: int = 600_000
    """Each network is as wide as this allows."""
    dropout: float = 0.15
    prompt: str | None = None
    """By default, the start of the test."""
    temperature: float = 0.7
    epochs: int = 10
    learning_rate: float = 1e-2
    muon: bool = True


PRESETS = {"casmurro": Config(epochs=20, dropout=0.3, weight_decay=0.2)}


def read_parts(path: Path) -> tuple[str, str, str]:
    """Training, validation and test, without any header and footer of Project Gutenberg's."""
    parts = re.split(r"(?m)^\*\*\* ?(?:START|END) OF.*PROJECT GUTENBERG.*$", read_text(path))
    text = parts[1 if len(parts) == 3 else 0].strip()
    if len(text) < FEWEST_CHARACTERS:
        raise SystemExit(f"{path} has {len(text)} characters; {FEWEST_CHARACTERS} are needed.")
    first, last = len(text) * 3 // 100, len(text) * 9 // 10
    return text[first:last], text[:first], text[last:]


def build(kind: Kind, vocabulary: Vocabulary, dropout: float, hidden: int) -> recurrent.Stack:
    features, drop = 32 if vocabulary.unit == "character" else 64, jaxnn.Dropout(dropout)
    if kind == "window":
        mlp = jaxnn.MLP((8 * features, hidden), output_activation=jax.nn.relu)
        middle: Any = recurrent.windowed_mlp(features, 8, mlp)
    else:
        cells = {"elman": recurrent.Elman, "gru": recurrent.GRU, "lstm": recurrent.LSTM}
        middle = cells[kind](features, hidden, recurrent_dropout=dropout / 2)
    readout = jaxnn.Dense(hidden, len(vocabulary))
    return recurrent.Stack([vocabulary.embedding(features), middle, drop, readout])


def widest(config: Config, kind: Kind, vocabulary: Vocabulary) -> recurrent.Stack:
    network = functools.partial(build, kind, vocabulary, config.dropout)

    def size(hidden: int) -> int:
        shapes = jax.eval_shape(network(hidden).init, jax.random.key(0))
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))

    widths = range(8, 33 if config.quick else 8192, 8)
    return network(widths[max(bisect.bisect(widths, config.parameters, key=size) - 1, 0)])


def objective(model: recurrent.Stack, window: int) -> jaxnn.TruncatedBPTT:
    def loss(params: Any, state: Any, batch: Streams, key: Any) -> tuple[jaxnn.Mean, Any]:
        state, logits = recurrent.unroll(model, params, batch.inputs, state, key=key)
        return jaxnn.cross_entropy(logits, batch.targets, batch.mask), state

    return jaxnn.TruncatedBPTT(loss, model.initial_state, window)


def learn(config: Config, seen: str, held_out: str) -> jaxnn.Saved:
    vocabulary = Vocabulary.fit(seen, config.unit, max_size=MOST_WORDS)
    rows, window = BATCHES[config.unit]
    data, validation = (
        streams(tokens, min(count, len(tokens) // window + 1))
        for tokens, count in [(vocabulary.encode(seen), rows), (vocabulary.encode(held_out), 8)]
    )
    models = {kind: widest(config, kind, vocabulary) for kind in config.networks}
    batches = -(-data.mask.shape[1] // window)
    runs = {
        k: train(config, objective(m, window), m, data, validation, batches)
        for k, m in models.items()
    }
    params = {kind: run.params for kind, run in runs.items()}
    histories = {kind: run.history for kind, run in runs.items()}
    return jaxnn.Saved(models, params, {"vocabulary": vocabulary, "histories": histories})


def write(config: Config, model: Any, params: Any, vocabulary: Vocabulary, prompt: str) -> dict:
    tokens, key = vocabulary.encode(prompt), jax.random.key(config.seed)
    if not len(tokens):
        raise SystemExit("--prompt is empty.")
    call, banned = (model, params, tokens), (vocabulary.unknown, vocabulary.end)
    by_letter = vocabulary.unit == "character"
    steps = 300 if by_letter else 60
    sample = recurrent.generate(key, *call, steps, temperature=config.temperature, banned=banned)
    # Letter by letter, a word is the likeliest way to the next space.
    end = int(vocabulary.encode(" ")[0]) if by_letter else None
    beams = recurrent.beam_search(*call, 12 if by_letter else 1, end=end, banned=banned)
    words = [
        vocabulary.decode(row[real]) for row, real in zip(*map(np.asarray, beams[:2]), strict=True)
    ]
    return {"prompt": prompt, "next words": words, "sample": vocabulary.decode(sample.tokens)}


def main(config: Config) -> dict:
    seen, held_out, test = read_parts(config.file or locate(CORPORA[config.data]))
    folder, saved = begin_run("text", config, lambda: learn(config, seen, held_out))
    vocabulary, histories = saved.metadata["vocabulary"], saved.metadata["histories"]
    train_tokens, held_out_tokens, test_tokens = (
        vocabulary.encode(t).tolist() for t in (seen, held_out, test)
    )

    metrics, unit = {}, f"nats a {vocabulary.unit}"
    for kind, model in saved.model.items():
        nats = jaxnn.evaluate(objective(model, 100), saved.params[kind], streams(test_tokens, 1))
        size = optax.tree.size(saved.params[kind])
        metrics[f"{kind} of {size:,} parameters, {unit}"] = float(nats)
    ngrams = NGrams(train_tokens, len(vocabulary), 6 if vocabulary.unit == "character" else 3)
    order = min(range(1, 7), key=functools.partial(ngrams.nats, held_out_tokens))
    metrics[f"{order}-gram, {unit}"] = ngrams.nats(test_tokens, order)

    best = min(histories, key=lambda kind: histories[kind]["validation_loss"].min())
    prompt = re.sub(r"(?<= )\S+$", "", test[:80]) if config.prompt is None else config.prompt
    metrics |= write(config, saved.model[best], saved.params[best], vocabulary, prompt)

    figure, (ax,) = new_figure()
    for kind, history in histories.items():
        ax.plot(history["epoch"], history["validation_loss"], ".-", label=kind)
    baseline = ngrams.nats(held_out_tokens, order)
    ax.axhline(baseline, color="gray", linestyle="--", label=f"{order}-gram")
    ax.set(xlabel="epoch", ylabel=f"validation, {unit}")
    ax.legend()
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(parse(Config, PRESETS))
