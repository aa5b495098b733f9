"""Three connected units learn to shift a pattern (Rumelhart, Hinton and Williams 1986)."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array

import jaxnn
from experiments.runs import new_figure, save_run
from jaxnn import recurrent
from jaxnn.feedforward import DenseParams

NET = recurrent.FullyRecurrent(units=3)
PATTERNS = np.array(list(itertools.product([0.0, 1.0], repeat=3)))


@dataclass(frozen=True)
class Config:
    """Set three units to a pattern. Two steps later, it should have moved two places left."""

    seeds: int = 100
    epochs: int = 200
    learning_rate: float = 0.25
    runs: Path = Path("runs")


def loss(params: DenseParams, patterns: Array, key: Array | None) -> jaxnn.Mean | Array:
    no_input = jnp.zeros((len(patterns), 2, 3))
    last, _ = recurrent.unroll(NET, params, no_input, state=patterns)
    targets = jnp.roll(patterns, -2, axis=1)
    if key is None:  # validation counts the wrong bits
        return jaxnn.Mean((jnp.round(last) != targets).sum(), 1)
    return jaxnn.squared_error(last, targets, per="row")


def small_weights(key: Array) -> DenseParams:
    return DenseParams(jax.random.uniform(key, (3, 3), minval=-0.3, maxval=0.3), jnp.zeros(3))


def negative_biases(params: DenseParams) -> DenseParams:
    """A unit is then off unless another turns it on, which rules out shifting by inverting."""
    return params.replace(bias=optax.projections.projection_box(params.bias, -jnp.inf, 0))


def main(config: Config) -> dict[str, int]:
    optimizer, runs = jaxnn.constrained(optax.sgd(config.learning_rate), negative_biases), []
    for seed in range(config.seeds):
        init_key, key = jax.random.split(jax.random.key(seed))
        runs.append(
            jaxnn.fit(
                key,
                loss,
                small_weights(init_key),
                PATTERNS,
                optimizer=optimizer,
                batch_size=1,
                epochs=config.epochs,
                validation=PATTERNS,
                progress=False,
            )
        )
    solved = np.array([run.history["validation_loss"] == 0 for run in runs])

    figure, (curve, weights) = new_figure(2)
    curve.plot(runs[0].history["epoch"], solved.sum(0))
    curve.set(xlabel="epoch", ylabel=f"seeds of {config.seeds} with every bit right")
    learnt = runs[solved[:, -1].argmax()].state.params.weights
    reach = abs(learnt).max()
    figure.colorbar(weights.imshow(learnt, "RdBu_r", vmin=-reach, vmax=reach))
    weights.set(title="Weights", xlabel="to unit", ylabel="from unit")
    weights.set(xticks=range(3), yticks=range(3))
    metrics = {"seeds": config.seeds, "with every bit right": int(solved[:, -1].sum())}
    save_run("shift_register", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
