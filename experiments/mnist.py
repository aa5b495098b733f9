"""Classify MNIST digits with a multilayer perceptron, beside a linear classifier."""

from dataclasses import dataclass

import jax
import optax
import tyro
from jax import Array

import jaxnn
from experiments.datasets import Labelled, mnist
from experiments.recipe import QUICK_STEPS, nats_or_errors
from experiments.runs import Options, begin_run, end_run, new_figure
from jaxnn import plot
from jaxnn.feedforward import MLPParams


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    """Classify MNIST digits. The last 5,000 training images choose the epoch."""

    hidden: tuple[int, ...] = (512, 512)
    dropout: float = 0.3
    input_dropout: float = 0.25
    epochs: int = 100
    batch_size: int = 200
    learning_rate: float = 2e-3
    weight_decay: float = 0.1


def train(mlp: jaxnn.MLP, config: Config, data: Labelled, validation: Labelled) -> jaxnn.Run:
    def loss(params: MLPParams, batch: Labelled, key: Array | None) -> jaxnn.Mean:
        return nats_or_errors(key, mlp.apply(params, batch.inputs, key), batch.labels, None)

    steps = (
        QUICK_STEPS if config.quick else config.epochs * -(-len(data.labels) // config.batch_size)
    )
    rate = optax.warmup_cosine_decay_schedule(0, config.learning_rate, steps // 20, steps)
    init_key, fit_key = jax.random.split(jax.random.key(config.seed))
    return jaxnn.fit(
        fit_key,
        loss,
        mlp.init(init_key),
        data,
        optimizer=optax.adamw(rate, weight_decay=config.weight_decay),
        batch_size=config.batch_size,
        steps=steps,
        validation=validation,
    )


def learn(config: Config) -> jaxnn.Saved:
    inputs, labels = mnist("train")
    cut = len(labels) * 11 // 12
    data, validation = Labelled(inputs[:cut], labels[:cut]), Labelled(inputs[cut:], labels[cut:])
    deep = jaxnn.MLP(
        (784, *config.hidden, 10), dropout=config.dropout, input_dropout=config.input_dropout
    )
    models = {"MLP": deep, "linear": jaxnn.MLP((784, 10))}
    runs = {name: train(mlp, config, data, validation) for name, mlp in models.items()}
    params = {name: run.params for name, run in runs.items()}
    return jaxnn.Saved(models, params, {"history": runs["MLP"].history})


def main(config: Config) -> dict:
    test = mnist("t10k")
    folder, (models, params, metadata) = begin_run("mnist", config, lambda: learn(config))
    logits = {name: mlp.apply(params[name], test.inputs) for name, mlp in models.items()}
    metrics = {
        f"{name}, accuracy": float(jaxnn.accuracy(own, test.labels)) for name, own in logits.items()
    }

    figure, (curve, worst) = new_figure(2)
    plot.learning_curves(metadata["history"], ["validation_loss"], curve).set(ylabel="share wrong")
    losses = optax.softmax_cross_entropy_with_integer_labels(logits["MLP"], test.labels)
    hardest = test.inputs[losses.argsort()[-25:]].reshape(-1, 28, 28)
    plot.images(hardest, worst).set(title="The hardest test digits")
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
