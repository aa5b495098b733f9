"""Tag the parts of speech of Portuguese, from each word and from its letters."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxnn
from experiments.datasets import locate, read_text
from experiments.recipe import Training, nats_or_errors, train
from experiments.runs import begin_run, end_run, new_figure
from jaxnn import plot, recurrent
from jaxnn.data import Packed, Vocabulary, pack, pad, tokenize

Sentence = list[tuple[str, str]]
"""Words and their tags."""
# A long word keeps its first and its last letters, which say the most about it.
FIRST_LETTERS, LAST_LETTERS = 3, 6
ROW_LENGTH = 48
# In training, this share of the words must be told from their letters and their neighbours alone.
HIDDEN_WORDS = 0.3


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """The Bosque treebank, with its official splits."""

    hidden: int = 128
    dropout: float = 0.35
    batch_size: int = 32
    """Rows, into each of which sentences are packed up to 48 words."""
    show: str = "Capitu olhou para mim e não disse nada."
    epochs: int = 10
    learning_rate: float = 1e-2
    muon: bool = True


def read_sentences(part: str) -> list[Sentence]:
    """From CoNLL-U, without the lines for contractions and for empty nodes."""
    blocks = read_text(locate(f"ud_bosque/pt_bosque-ud-{part}.conllu")).strip().split("\n\n")
    return [re.findall(r"(?m)^\d+\t([^\t]+)\t[^\t]+\t([^\t]+)", block) for block in blocks]


def encode(sentences: list[Sentence], vocabularies: tuple[Vocabulary, ...]) -> Packed:
    """For each word: its tag, its own number, and its letters' numbers with −1 for none."""
    words, letters, tags = vocabularies
    forms, labels = zip(*(pair for sentence in sentences for pair in sentence), strict=True)
    cut = [word[:FIRST_LETTERS] + word[FIRST_LETTERS:][-LAST_LETTERS:] for word in forms]
    spelt = pad(list(map(letters.encode, cut)), FIRST_LETTERS + LAST_LETTERS)
    numbers = tags.encode(labels), words.encode([word.lower() for word in forms])
    rows = np.column_stack([*numbers, np.where(spelt.mask, spelt.values, -1)])
    lengths = list(map(len, sentences))
    return pack(np.split(rows, np.cumsum(lengths)[:-1]), max(ROW_LENGTH, *lengths))


def logits_of(model: dict, params: dict, batch: Any, key: Any = None) -> jax.Array:
    keys: Any = [None] * 4 if key is None else jax.random.split(key, 4)
    words, letters = batch.values[..., 1], batch.values[..., 2:]
    if key is not None:
        hidden = jax.random.bernoulli(keys[3], HIDDEN_WORDS, words.shape)
        words = jnp.where(hidden, Vocabulary.unknown, words)
    by_word = model["word"].apply(params["word"], words, keys[0])
    by_letters = model["letters"].apply(params["letters"], letters, letters >= 0, keys[1])
    xs = jnp.concatenate([by_word, by_letters], -1)
    sentence = model["sentence"], params["sentence"]
    return recurrent.unroll(*sentence, xs, mask=batch.mask, reset=batch.reset, key=keys[2])[1]


def learn(config: Config, seen: list[Sentence], held_out: list[Sentence]) -> jaxnn.Saved:
    forms, labels = zip(*(pair for sentence in seen for pair in sentence), strict=True)
    words = Vocabulary.fit([[word.lower() for word in forms]], "word")
    letters, tags = Vocabulary.fit(forms, "character"), Vocabulary.fit([labels], "word")
    hidden, drop = 16 if config.quick else config.hidden, jaxnn.Dropout(config.dropout)

    def both_ways(inputs: int, size: int) -> recurrent.Bidirectional:
        return recurrent.Bidirectional(*[recurrent.LSTM(inputs, size)] * 2)

    speller = recurrent.Stack([letters.embedding(24), both_ways(24, hidden // 2)])
    reader = drop, both_ways(64 + hidden, hidden), drop, jaxnn.Dense(2 * hidden, len(tags))
    model: dict = {
        "word": words.embedding(64),
        "letters": recurrent.ManyToOne(speller, "ends", jaxnn.Dense(2 * hidden, hidden)),
        "sentence": recurrent.Stack(reader),
    }

    def loss(params: dict, batch: Packed, key: Any) -> jaxnn.Mean:
        logits = logits_of(model, params, batch, key)
        return nats_or_errors(key, logits, batch.values[..., 0], batch.mask, smoothing=0.05)

    pieces = [own[at : at + ROW_LENGTH] for own in seen for at in range(0, len(own), ROW_LENGTH)]
    data, validation = (encode(part, (words, letters, tags)) for part in (pieces, held_out))
    # Whole batches alone, which spares compiling for a short one.
    size = min(config.batch_size, len(data.mask))
    data = jax.tree.map(lambda a: np.concatenate([a, a[: -len(a) % size]]), data)
    run = train(config, loss, model, data, validation, len(data.mask) // size, batch_size=size)
    metadata = {"vocabularies": (words, letters, tags), "history": run.history}
    return jaxnn.Saved(model, run.params, metadata)


def tag(saved: jaxnn.Saved, sentences: list[Sentence]) -> np.ndarray:
    """The tags of all words, end to end."""
    vocabularies = saved.metadata["vocabularies"]
    rows = encode(sentences, vocabularies)
    logits = jax.jit(lambda params, rows: logits_of(saved.model, params, rows))(saved.params, rows)
    in_order = np.asarray(logits)[rows.mask][np.argsort(rows.source[rows.mask], kind="stable")]
    symbols = vocabularies[-1].symbols
    return np.array(symbols)[in_order[:, -len(symbols) :].argmax(-1)]


def main(config: Config) -> dict:
    seen, held_out, test = map(read_sentences, ("train", "dev", "test"))
    folder, saved = begin_run("tag", config, lambda: learn(config, seen, held_out))
    forms, labels = np.transpose([pair for sentence in test for pair in sentence])
    shown = list(tokenize(config.show, "word"))
    guesses, own = np.split(tag(saved, [*test, [(word, "") for word in shown]]), [len(labels)])

    counts: dict[str, Counter] = defaultdict(Counter)
    for word, label in (pair for sentence in seen for pair in sentence):
        counts[word][label] += 1
    commonest = [counts[word].most_common(1)[0][0] if word in counts else "NOUN" for word in forms]
    is_new = np.array([word not in counts for word in forms])
    metrics = {
        "network, accuracy": float(np.mean(guesses == labels)),
        "network, on unseen words": float(np.mean(guesses == labels, where=is_new)),
        "each word's commonest tag, accuracy": float(np.mean(commonest == labels)),
        "example": " ".join(map("{}/{}".format, shown, own)),
    }

    figure, (ax,) = new_figure()
    plot.learning_curves(saved.metadata["history"], ["validation_loss"], ax)
    ax.set(ylabel="share of tags wrong")
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
