"""Classify whole sequences: sentences by their sentiment, or DNA by the junction at its centre."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import jaxnn
from experiments.datasets import locate, read_text
from experiments.recipe import Training, nats_or_errors, train
from experiments.runs import begin_run, end_run, new_figure, parse
from experiments.tables import read_table
from jaxnn import plot, recurrent
from jaxnn.data import Buckets, Vocabulary, tokenize
from jaxnn.data.vocabulary import Unit

MOST_CLASSES = 1000


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """One row in `fold` is the test, and one in 20 of the others chooses the epoch."""

    data: Literal["polarity", "splice"] = "polarity"
    file: Path | None = None
    """A table of your own, with a column of texts and one of labels."""
    columns: tuple[str, str] = ("text", "label")
    unit: Unit = "word"
    position: int | None = None
    """Where to read the network, from 0. By default, each unit's maximum over the text is read."""
    fold: int = 10
    features: int = 64
    hidden: int = 64
    dropout: float = 0.5
    token_dropout: float = 0.4
    """The share of tokens left out in training. With a position, none is."""
    batch_size: int = 64
    show: tuple[str, ...] = ()
    """Texts to classify."""
    epochs: int = 6
    learning_rate: float = 4e-3


PRESETS = {
    "splice": Config(
        unit="character",
        position=30,
        fold=5,
        features=16,
        hidden=48,
        dropout=0.4,
        epochs=30,
        learning_rate=1e-2,
        muon=True,
    )
}


class Example(NamedTuple):
    line: int
    text: str
    label: str


def read_examples(config: Config) -> list[Example]:
    if config.file is not None:
        table = read_table(config.file, config.columns)
        texts, labels = map(table.texts, config.columns)
        return list(map(Example, range(len(texts)), texts, map(str.casefold, labels)))
    if config.data == "splice":
        rows = (row.split(",") for row in read_text(locate("splice/splice.data")).splitlines())
        return [Example(line, row[2].strip(), row[0]) for line, row in enumerate(rows)]
    return [
        Example(line, text, label)
        for label in ("pos", "neg")
        for line, text in enumerate(
            read_text(locate(f"sentence_polarity/rt-polarity.{label}")).strip().split("\n")
        )
    ]


def split(examples: list[Example], fold: int) -> tuple[list[Example], ...]:
    """Training, validation and test."""
    rest = [example for example in examples if example.line % fold]
    if len(rest) < 20 or not 2 <= len({example.label for example in rest}) <= MOST_CLASSES:
        raise SystemExit(f"Training needs 20 rows or more, with 2 to {MOST_CLASSES} labels.")
    seen = [example for row, example in enumerate(rest) if row % 20]
    return seen, rest[::20], [example for example in examples if not example.line % fold]


def learn(config: Config, seen: list[Example], held_out: list[Example]) -> jaxnn.Saved:
    vocabulary = Vocabulary.fit((example.text for example in seen), config.unit)
    labels = sorted({example.label for example in seen + held_out})
    features, hidden = (8, 8) if config.quick else (config.features, config.hidden)
    both_ways = recurrent.Bidirectional(*[recurrent.LSTM(features, hidden)] * 2)
    model = recurrent.ManyToOne(
        recurrent.Stack([vocabulary.embedding(features), both_ways], dropout=config.dropout),
        "max" if config.position is None else config.position,
        jaxnn.MLP((2 * hidden, len(labels)), input_dropout=config.dropout),
    )

    def loss(params: Any, batch: Any, key: Any) -> jaxnn.Mean:
        texts, classes = batch
        mask = texts.mask
        if key is not None:  # a masked step is as if deleted
            key, own_key = jax.random.split(key)
            left_out = config.token_dropout if config.position is None else 0
            mask &= jax.random.uniform(own_key, mask.shape) >= left_out
        return nats_or_errors(key, model.apply(params, texts.values, mask, key), *classes)

    def buckets(examples: list[Example], count: int) -> Buckets:
        rows = [(vocabulary.encode(text), labels.index(label)) for _, text, label in examples]
        return Buckets(*zip(*rows, strict=True), batch_size=config.batch_size, count=count)

    data = buckets(seen, 1 if config.quick else 2)
    run = train(config, loss, model, data.batches, buckets(held_out, 1).batches, len(data))
    metadata = {"vocabulary": vocabulary, "labels": labels, "history": run.history}
    return jaxnn.Saved(model, run.params, metadata)


def classify(saved: jaxnn.Saved, texts: list[str]) -> np.ndarray:
    tokens, found = list(map(saved.metadata["vocabulary"].encode, texts)), np.zeros(len(texts), int)
    for batch, rows in Buckets(tokens, range(len(texts)), batch_size=64, count=1).batches():
        logits = np.asarray(saved.model.apply(saved.params, *batch))
        found[rows.values[rows.mask]] = logits[rows.mask].argmax(-1)
    return np.array(saved.metadata["labels"])[found]


def linear_guesses(saved: jaxnn.Saved, seen: list[Example], texts: list[str]) -> np.ndarray:
    """Logistic regression on tf-idf: of tokens and pairs, or of tokens at their positions."""

    def features(text: str) -> list:
        tokens = list(tokenize(text, saved.metadata["vocabulary"].unit))
        if saved.model.readout == "max":
            return [*tokens, *map(" ".join, pairwise(tokens))]
        return [f"{place} {token}" for place, token in enumerate(tokens)]

    model = make_pipeline(
        TfidfVectorizer(analyzer=features), LogisticRegression(C=10, max_iter=500)
    )
    return model.fit([e.text for e in seen], [e.label for e in seen]).predict(texts)


def main(config: Config) -> dict:
    seen, held_out, test = split(read_examples(config), config.fold)
    folder, saved = begin_run("classify", config, lambda: learn(config, seen, held_out))
    _, texts, labels = map(list, zip(*test, strict=True))
    guesses = classify(saved, [*texts, *config.show])
    metrics: dict = {
        "network, accuracy": float(np.mean(guesses[: len(test)] == labels)),
        "linear, accuracy": float(np.mean(linear_guesses(saved, seen + held_out, texts) == labels)),
    }
    if config.show:
        metrics["examples"] = dict(zip(config.show, guesses[len(test) :].tolist(), strict=True))

    figure, (ax,) = new_figure()
    plot.learning_curves(saved.metadata["history"], ["validation_loss"], ax)
    ax.set(ylabel="share wrong")
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(parse(Config, PRESETS))
