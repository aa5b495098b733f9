"""The embedded Reber grammar (Hochreiter and Schmidhuber 1997): LSTM against Elman's procedure."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array
from tqdm.auto import tqdm

import jaxnn
from experiments.runs import new_figure, save_run
from jaxnn import data, plot, recurrent

TEST_STRINGS = 256
SYMBOLS = "BTPSXVE"
# From each node of the inner grammar, the symbols that may follow and the nodes that they lead to.
GRAMMAR = [
    {"B": 1},
    {"T": 2, "P": 3},
    {"S": 2, "X": 4},
    {"T": 3, "V": 5},
    {"X": 3, "S": 6},
    {"P": 4, "V": 6},
    {"E": 7},
]


@dataclass(frozen=True)
class Config:
    """Predict the legal next symbols. The last but one repeats the second, long after it."""

    seeds: int = 30
    hidden: int = 16
    strings: int = 4096
    """To train on."""
    epochs: int = 20
    runs: Path = Path("runs")


class Strings(NamedTuple):
    symbols: Any
    mask: Any
    following: Any
    legal: Any
    """`[strings, time, symbols]`, for scoring alone."""


def draw_string(rng: np.random.Generator) -> tuple[str, tuple[str, ...]]:
    """A string, and the symbols that could have stood at each of its places."""
    outer, node = rng.choice(["T", "P"]), 0
    text, legal = "B" + outer, ["B", "TP"]
    while node < len(GRAMMAR):
        legal.append("".join(GRAMMAR[node]))
        text += rng.choice(list(GRAMMAR[node]))
        node = GRAMMAR[node][text[-1]]
    return text + outer + "E", (*legal, outer, "E")


def draw_sets(rng: np.random.Generator, count: int) -> list[Strings]:
    """A training set, and a test set of strings that are not in it.

    Half of the training set is drawn plainly, and so mostly short: there the dependency is found.
    The rest, like the test set, has no repeats, and so is long: there it is made to last.
    """
    plain = [draw_string(rng) for _ in range(count // 2)]
    distinct = dict.fromkeys(plain)
    seen = len(distinct)
    while len(distinct) < seen + count // 2 + TEST_STRINGS:
        distinct[draw_string(rng)] = None
    others = list(distinct)[seen:]
    rng.shuffle(others)  # the first ones found are the shortest

    def encode(strings: list) -> Strings:
        tokens, mask = data.pad([[SYMBOLS.index(s) for s in text] for text, _ in strings])
        legal = [[[s in place for s in SYMBOLS] for place in places] for _, places in strings]
        return Strings(tokens[:, :-1], mask[:, 1:], tokens[:, 1:], data.pad(legal).values[:, 1:])

    return [encode(plain + others[TEST_STRINGS:]), encode(others[:TEST_STRINGS])]


def wrong_strings(logits: Array, strings: Strings) -> Array:
    """How many have a step at which an illegal symbol is as active as a legal one."""
    weakest_legal = jnp.where(strings.legal, logits, jnp.inf).min(-1)
    strongest_other = jnp.where(strings.legal, -jnp.inf, logits).max(-1)
    return (strings.mask & ~(weakest_legal > strongest_other)).any(-1).sum()


def elmans_procedure(cell: recurrent.Elman) -> recurrent.FunctionCell:
    """The context is taken as just another input, so no gradient flows back through time."""

    def step(params: Any, context: Array, x: Array) -> tuple[Array, Array]:
        return cell.step(params, jax.lax.stop_gradient(context), x)

    return recurrent.FunctionCell(step, cell.initial_state, cell.init)


def loss_of(model: recurrent.Stack) -> Callable:
    def loss(params: Any, batch: Strings, key: Array | None) -> jaxnn.Mean:
        _, logits = recurrent.unroll(model, params, batch.symbols)  # the padding comes last
        return jaxnn.cross_entropy(logits, batch.following, batch.mask)

    return loss


def main(config: Config) -> dict[str, int]:
    train, test = draw_sets(np.random.default_rng(0), config.strings)
    size, metrics = len(SYMBOLS), {"seeds": config.seeds}
    cells: dict[str, Any] = {
        "Elman's procedure": elmans_procedure(recurrent.Elman(size, config.hidden)),
        "LSTM": recurrent.LSTM(size, config.hidden, chrono=40),
    }
    rate = optax.cosine_decay_schedule(0.02, config.epochs * -(-config.strings // 32))
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=0.05))
    figure, (errors, memory) = new_figure(2)
    for name, cell in cells.items():
        model = recurrent.Stack([jaxnn.OneHot(size), cell, jaxnn.Dense(config.hidden, size)])
        loss, wrong = loss_of(model), []
        for seed in tqdm(range(config.seeds), name, disable=None):
            init_key, key = jax.random.split(jax.random.key(seed))
            options: dict = {"optimizer": optimizer, "batch_size": 32, "epochs": config.epochs}
            params = jaxnn.fit(
                key, loss, model.init(init_key), train, progress=False, **options
            ).params
            logits = [recurrent.unroll(model, params, s.symbols)[1] for s in (train, test)]
            wrong.append(int(sum(map(wrong_strings, logits, (train, test)))))
        metrics[f"{name}, seeds with every string right"] = wrong.count(0)
        errors.plot(wrong, "o", label=name)
    errors.set(xlabel="seed", ylabel=f"wrong strings of {config.strings + TEST_STRINGS}")
    errors.legend()

    string = test.symbols[0][test.mask[0]]
    gates = recurrent.gate_values(cells["LSTM"], params[1], jaxnn.OneHot(size).apply((), string))
    plot.gate_values(gates.memory, [SYMBOLS[s] for s in string], memory)
    memory.set(title="The LSTM's memory cells", xlabel="symbol read")
    save_run("reber", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
