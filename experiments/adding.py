"""The adding problem (Hochreiter and Schmidhuber 1997): remember two numbers for a long time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import tyro
from jax import Array

import jaxnn
from experiments.runs import new_figure, save_run
from jaxnn import plot, recurrent


@dataclass(frozen=True)
class Config:
    """Add the two marked numbers of a sequence. Always answering 1 gives an error of 0.167."""

    length: int = 600
    hidden: int = 32
    examples: int = 6400
    epochs: int = 15
    learning_rate: float = 1e-2
    seed: int = 0
    runs: Path = Path("runs")


def draw_examples(rng: np.random.Generator, count: int, length: int) -> tuple[Any, Any]:
    """Pairs of a number and a mark, `[count, length, 2]`, with one mark in each half."""
    numbers, marks = rng.random((count, length), np.float32), np.zeros((count, length), np.float32)
    for start, end in [(0, length // 2), (length // 2, length)]:
        marks[np.arange(count), rng.integers(start, end, count)] = 1
    return np.stack([numbers, marks], axis=-1), (numbers * marks).sum(1, keepdims=True)


def main(config: Config) -> dict[str, float]:
    rng, length, hidden = np.random.default_rng(config.seed), config.length, config.hidden
    train, validation, test = (draw_examples(rng, n, length) for n in (config.examples, 256, 1024))
    cells = {
        "Elman": recurrent.Elman(2, hidden),
        "LSTM": recurrent.LSTM(2, hidden, chrono=length),
        "GRU": recurrent.GRU(2, hidden, chrono=length),
    }
    steps = config.epochs * -(-config.examples // 32)
    rate = optax.warmup_cosine_decay_schedule(0, config.learning_rate, steps // 20, steps)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))
    init_key, key = jax.random.split(jax.random.key(config.seed))

    (figure, (curves, before, after)), untrained, trained = new_figure(3), {}, {}
    metrics = {"always 1, test error": float(np.mean((test[1] - 1) ** 2))}
    for name, cell in cells.items():
        model = recurrent.ManyToOne(cell, readout="last", head=jaxnn.Dense(hidden, 1))

        def loss(params: Any, batch: Any, key: Array | None, model: Any = model) -> jaxnn.Mean:
            return jaxnn.squared_error(model.apply(params, batch[0]), batch[1])

        start = model.init(init_key)
        options: dict = {"optimizer": optimizer, "batch_size": 32, "epochs": config.epochs}
        run = jaxnn.fit(key, loss, start, train, validation=validation, **options)
        metrics[f"{name}, test error"] = float(jaxnn.evaluate(loss, run.params, test))
        curves.plot(run.history["step"], run.history["validation_loss"], label=name)
        untrained[name] = recurrent.gradient_by_lag(cell, start.layer, test[0][:16])
        trained[name] = recurrent.gradient_by_lag(cell, run.params.layer, test[0][:16])

    curves.set(xlabel="step", ylabel="validation error", yscale="log", title=f"T = {length}")
    curves.legend()
    plot.gradient_by_lag(untrained, before).set(title="Before training")
    plot.gradient_by_lag(trained, after).set(title="After training")
    save_run("adding", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
