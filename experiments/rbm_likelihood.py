"""RBMs on MNIST: their likelihood, filters, samples and completions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array

import jaxnn
from experiments.datasets import mnist
from experiments.recipe import QUICK_STEPS
from experiments.runs import Options, begin_run, end_run, new_figure
from jaxnn import energy, plot
from jaxnn.core.random import bulk_key

MOST_ENUMERATED = 20


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    """A pixel is on with the probability of its intensity: once for scoring, anew in training."""

    hidden: int = 16
    inverted: bool = False
    """Swap black and white."""
    validate: bool = False
    """Hold out the last 5,000 training images, and score those instead of the test set."""
    epochs: int = 100
    learning_rate: float = 3e-3
    epsilon: float = 1e-8
    """Adam's."""
    weight_decay: float = 0.0
    hidden_bias: float = 0.0
    """At the start. A large RBM learns better from −3, with few units on at a time."""
    damped: int = 0
    """How many of the pixels' principal directions to slow down, which allows a higher rate."""
    importance_steps: int = 10_000


@dataclass(frozen=True, eq=False)
class Redrawn:
    """A rule that sees each batch's pixels drawn anew, and so cannot learn one draw by heart."""

    rule: Any
    directions: np.ndarray
    """`[pixels, damped]`; a change of the weights loses its projection on each."""

    def init(self, key: Array | None, params: energy.RBMParams, batch: Array) -> Any:
        return None if key is None else self.rule.init(key, params, batch)

    def step(self, params: energy.RBMParams, state: Any, batch: Array, key: Any) -> tuple:
        if key is None:
            return -energy.log_likelihood(self.rule.rbm, params, batch).mean(), None
        pixel_key, key = jax.random.split(key)
        return self.rule.step(params, state, binarize(pixel_key, batch), key)

    def uncentre(self, state: Any, change: energy.RBMParams) -> energy.RBMParams:
        damped = change.weights - self.directions @ (self.directions.T @ change.weights)
        return self.rule.uncentre(state, change.replace(weights=damped))


def widest_directions(patterns: Array, count: int) -> np.ndarray:
    """Principal directions, scaled so that damping leaves each as wide as the next one is."""
    variances, directions = np.linalg.eigh(np.cov(patterns, rowvar=False))
    variances, directions = variances[::-1], directions[:, ::-1]
    shares = 1 - np.sqrt(variances[count] / variances[:count])
    return (directions[:, :count] * np.sqrt(shares)).astype(np.float32)


def only_weights(params: Any) -> Any:
    return jax.tree.map(lambda p: p.ndim == 2, params)


def binarize(key: Array, intensities: Any) -> Array:
    return jax.random.bernoulli(bulk_key(key), intensities).astype(float)


def log_partitions(
    key: Array, rbm: energy.RBM, params: energy.RBMParams, data: Array, steps: int
) -> dict[str, energy.Estimate]:
    if rbm.hidden <= MOST_ENUMERATED:
        return {"exact": energy.Estimate(energy.log_partition(rbm, params), 0, np.inf)}  # type: ignore[arg-type]
    return {
        name: energy.estimate_log_partition(key, rbm, params, steps=steps, data=data, reverse=back)
        for name, back in {"forward": False, "reverse": True}.items()
    }


def learn(config: Config, train: np.ndarray, typical: Array) -> jaxnn.Saved:
    rbm, keys = energy.RBM(784, config.hidden), jax.random.split(jax.random.key(config.seed), 4)
    steps = QUICK_STEPS if config.quick else config.epochs * -(-len(train) // 100)
    rate = optax.linear_schedule(config.learning_rate, 0, steps)
    adam = optax.adamw(
        rate, eps=config.epsilon, weight_decay=config.weight_decay, mask=only_weights
    )
    start = rbm.init(keys[0], train).replace(hidden_bias=jnp.full(rbm.hidden, config.hidden_bias))
    rule = Redrawn(energy.default_rule(rbm), widest_directions(typical, config.damped))
    # Persistent chains can miss a false mode for many epochs, so where the likelihood is exact,
    # it picks the epoch. These training patterns go in one batch, which takes one log Z.
    options: dict = {"validation": typical[None]} if rbm.hidden <= MOST_ENUMERATED else {}
    options |= {"optimizer": adam, "batch_size": 100, "steps": steps}
    run = jaxnn.fit(keys[1], rule, start, train, **options)

    return jaxnn.Saved(rbm, run.params, {})


def likelihoods(key: Array, saved: jaxnn.Saved, test: Array, typical: Array, steps: int) -> dict:
    (rbm, params, _), metrics = saved, {}
    for name, log_z in log_partitions(key, rbm, params, typical, steps).items():
        scores = energy.log_likelihood(rbm, params, test, log_z=log_z.value)
        metrics[f"held-out log-likelihood, {name}"] = float(scores.mean())
        if name != "exact":
            metrics[f"its error, {name}"] = float(log_z.error)
            metrics[f"effective runs, {name}"] = float(log_z.effective_size)
    return metrics


def main(config: Config) -> dict[str, float]:
    pixels = np.abs(config.inverted - mnist("train").inputs)
    train, held_out = pixels[:-5000], pixels[-5000:]
    if not config.validate:
        train, held_out = pixels, np.abs(config.inverted - mnist("t10k").inputs)
    test, typical = binarize(jax.random.key(1), held_out), binarize(jax.random.key(2), train[:5000])
    folder, saved = begin_run("rbm_likelihood", config, lambda: learn(config, train, typical))
    rbm, params, _ = saved
    *_, score_key, key = jax.random.split(jax.random.key(config.seed), 4)

    metrics = likelihoods(
        score_key, saved, test, typical, 50 if config.quick else config.importance_steps
    )
    chances = (train.sum(0, float) + 0.5) / (len(train) + 1)
    metrics["independent pixels"] = float(
        np.log(np.where(test, chances, 1 - chances)).sum(1).mean()
    )

    figure, (filters, samples, completions) = new_figure(3)
    plot.images(energy.explain(rbm, params).weights[:16].reshape(-1, 28, 28), filters)
    h = energy.sample(key, rbm, params, chains=16, sweeps=2000)[:, 784:]
    plot.images(rbm.visible_probabilities(params, h).reshape(-1, 28, 28), samples)
    completed = energy.infer(key, rbm, params, test[:16], known=np.arange(784) < 784 // 2)
    plot.images(completed.visible.value.reshape(-1, 28, 28), completions)
    filters.set(title="Filters")
    samples.set(title="Samples")
    completions.set(title="Lower halves, from the upper ones")
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
