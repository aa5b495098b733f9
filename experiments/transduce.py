"""From one sequence to another, with an encoder-decoder: spelling to sound, or translation."""

import bisect
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from rapidfuzz.distance import Levenshtein

import jaxnn
from experiments.datasets import locate, read_text
from experiments.recipe import Training, nats_or_errors, train
from experiments.runs import begin_run, end_run, new_figure, parse
from experiments.tables import read_table
from jaxnn import plot, recurrent
from jaxnn.data import Buckets, Padded, Vocabulary, tokenize
from jaxnn.data.vocabulary import Unit

Answers = dict[str, list[str]]
"""Every right target of each source."""
DIRECTIONS = {"forward": 1, "backward": -1}


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """A tenth of the sources, by their CRC-32, is the test. Any listed target counts as right."""

    data: Literal["cmudict", "tatoeba"] = "cmudict"
    file: Path | None = None
    """A table of your own, with a column of sources and one of targets."""
    columns: tuple[str, str] = ("source", "target")
    units: tuple[Unit, Unit] = ("character", "word")
    """Of the sources, and of the targets."""
    attention: bool = True
    backward: bool = True
    """Train a second network, which writes from the end and helps to choose among the beams."""
    layers: int = 2
    """Of the encoder. The decoder has one."""
    hidden: int = 96
    """Of each direction of the encoder."""
    decoder: int = 192
    """Its hidden size."""
    dropout: float = 0.15
    batch_size: int = 256
    show: tuple[str, ...] = ()
    """Sources to transduce; by default a few from the test."""
    epochs: int = 8
    learning_rate: float = 8e-3
    weight_decay: float = 0.15
    muon: bool = True


PRESETS = {
    "tatoeba": Config(
        units=("word", "word"),
        backward=False,
        layers=1,
        hidden=64,
        decoder=128,
        batch_size=64,
        epochs=30,
        dropout=0.3,
    )
}


def read_pairs(config: Config) -> list[tuple[str, str]]:
    if config.file is not None:
        table = read_table(config.file, config.columns)
        return list(zip(*map(table.texts, config.columns), strict=True))
    if config.data == "tatoeba":
        sides = (read_text(locate(f"tatoeba/tatoeba.por-eng.{side}")) for side in ("eng", "por"))
        return list(zip(*(side.lower().splitlines() for side in sides), strict=True))
    entries = re.findall(
        r"(?m)^(\S+?)(?:\(\d+\))? ([^#\n]+)", read_text(locate("cmudict/cmudict.dict"))
    )
    return [(word, re.sub(r"\d", "", sounds).strip()) for word, sounds in entries]  # no stress


def split(pairs: list[tuple[str, str]]) -> list[Answers]:
    """Training, validation and test. All targets of a source are in the same one."""
    parts: list[Answers] = [{}, {}, {}]
    for source, target in pairs:
        number = zlib.crc32(source.encode())
        part = parts[2 if number % 10 == 0 else 1 if number % 40 == 1 else 0]
        part[source] = list(dict.fromkeys([*part.get(source, []), target]))
    if not all(parts):
        raise SystemExit(f"{len(pairs)} pairs are too few to hold some out. Give a few hundred.")
    return parts


def predict(model: Any, params: Any, way: str, source: Padded, target: Any, key: Any = None) -> Any:
    """Teacher forcing by the network that writes that way."""
    tokens, mask = (array[..., :: DIRECTIONS[way]] for array in target)
    return model[way].apply(params[way], source.values, tokens, source.mask, mask, key)


def learn(config: Config, seen: Answers, held_out: Answers) -> jaxnn.Saved:
    reads = Vocabulary.fit(seen, config.units[0])
    writes = Vocabulary.fit((t for targets in seen.values() for t in targets), config.units[1])
    reading, writing = (16, 32) if config.quick else (config.hidden, config.decoder)
    encoder: list[Any] = [reads.embedding(48)]
    for inputs in [48] + [2 * reading] * (config.layers - 1):
        cell = recurrent.LSTM(inputs, reading)
        encoder += [recurrent.Bidirectional(cell, cell), jaxnn.Dropout(config.dropout)]
    network = recurrent.EncoderDecoder(
        recurrent.Stack(encoder),
        recurrent.Stack([writes.embedding(48), recurrent.LSTM(48, writing)]),
        end=writes.end,
        attention=config.attention,
        dropout=config.dropout,
    )
    model = dict.fromkeys(DIRECTIONS if config.backward else ["forward"], network)

    def loss(params: Any, batch: Any, key: Any) -> jaxnn.Mean:
        keys = [None, None] if key is None else jax.random.split(key)
        (source, target), ways = batch, zip(model, keys, strict=False)
        each = [predict(model, params, way, source, target, own) for way, own in ways]
        forced = jax.tree.map(lambda *arrays: jnp.stack(arrays), *each)
        return nats_or_errors(key, forced.logits, forced.labels, forced.mask, smoothing=0.1)

    def buckets(answers: Answers, count: int) -> Buckets:
        pairs = [(reads.encode(s), writes.encode(t)) for s, own in answers.items() for t in own]
        return Buckets(*zip(*pairs, strict=True), batch_size=config.batch_size, count=count)

    data = buckets(seen, 1 if config.quick else 6)
    run = train(config, loss, model, data.batches, buckets(held_out, 1).batches, len(data))
    return jaxnn.Saved(model, run.params, {"vocabularies": (reads, writes), "history": run.history})


def transduce(saved: jaxnn.Saved, sources: list[str], steps: int) -> tuple[list, list]:
    """Of each source's beams, the likeliest by all networks (Liu et al. 2016), and the first."""
    model, params, (reads, writes) = saved.model, saved.params, saved.metadata["vocabularies"]

    @jax.jit
    def choose(params: Any, source: Padded) -> tuple[jax.Array, jax.Array]:
        def backward_nats(target: tuple) -> jax.Array:
            forced = predict(model, params, "backward", source, target)
            nats = optax.softmax_cross_entropy_with_integer_labels(forced.logits, forced.labels)
            return nats.sum(-1, where=forced.mask)

        forward = model["forward"], params["forward"]
        beams = recurrent.beam_search(
            *forward, source.values, steps, mask=source.mask, banned=[writes.unknown]
        )
        scores = beams.log_probability
        if "backward" in model:
            scores -= jax.vmap(backward_nats, 1, 1)((beams.tokens, beams.mask))
        return beams.tokens[jnp.arange(len(scores)), scores.argmax(1)], beams.tokens[:, 0]

    best: dict[int, list[str]] = {}
    first: dict[int, list[str]] = {}
    buckets = Buckets(list(map(reads.encode, sources)), range(len(sources)), batch_size=32, count=1)
    for source, rows in buckets.batches():
        for found, tokens in zip((best, first), choose(params, source), strict=True):
            spelt = map(writes.spell, np.asarray(tokens)[rows.mask])
            found.update(zip(rows.values[rows.mask], spelt, strict=True))
    return [best[row] for row in sorted(best)], [first[row] for row in sorted(first)]


def errors(name: str, guesses: list[list[str]], answers: Answers, unit: Unit) -> dict[str, float]:
    """The share of sources with no right guess, and the edits a token to the nearest target."""

    def nearest(guess: list[str], targets: list[str]) -> tuple[int, int]:
        rights = (list(tokenize(target, unit)) for target in targets)
        return min((Levenshtein.distance(guess, right), len(right)) for right in rights)

    edits, lengths = np.transpose(list(map(nearest, guesses, answers.values())))
    return {
        f"{name}, wrong": float(np.mean(edits > 0)),
        f"{name}, edits a token": edits.sum() / lengths.sum(),
    }


def main(config: Config) -> dict:
    seen, held_out, test = split(read_pairs(config))
    test = dict(list(test.items())[:64]) if config.quick else test
    folder, saved = begin_run("transduce", config, lambda: learn(config, seen, held_out))
    if not isinstance(saved.model, dict):  # a file of version 0.3 holds the one network bare
        saved = saved._replace(model={"forward": saved.model}, params={"forward": saved.params})
    network, (reads, writes) = saved.model["forward"], saved.metadata["vocabularies"]
    steps = 1 + max(len(writes.encode(targets[0])) for targets in seen.values())

    shown = list(config.show) or list(test)[:: -(-len(test) // 4)]
    guesses, alone = transduce(saved, [*shown, *test], steps)
    metrics: dict = errors("network", guesses[len(shown) :], test, writes.unit)
    if "backward" in saved.model:
        metrics |= errors("forward network alone", alone[len(shown) :], test, writes.unit)
    ordered = sorted(seen)
    nearest = (ordered[max(bisect.bisect(ordered, source) - 1, 0)] for source in test)
    copied = [list(tokenize(seen[source][0], writes.unit)) for source in nearest]
    metrics |= errors("the alphabetically previous source's", copied, test, writes.unit)
    space = " " * (writes.unit == "word")
    metrics["examples"] = {s: space.join(guess) for s, guess in zip(shown, guesses, strict=False)}

    figure, axes = new_figure(1 + network.attention)
    plot.learning_curves(saved.metadata["history"], ["validation_loss"], axes[0])
    axes[0].set(ylabel="share of next tokens wrong")
    if network.attention:
        source, guess = max(zip(shown, guesses, strict=False), key=lambda pair: len(pair[0]))
        forced = network.apply(saved.params["forward"], reads.encode(source), writes.encode(guess))
        plot.attention(forced.attention, tokenize(source, reads.unit), [*guess, "(end)"], axes[1])
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(parse(Config, PRESETS))
