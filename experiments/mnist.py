"""Classify MNIST digits with a multilayer perceptron, beside a linear classifier."""

from dataclasses import dataclass

import jax
import optax
import tyro
from jax import Array

import jaxnn
from experiments.datasets import Labelled, mnist
from jaxnn.feedforward import MLPParams


@dataclass(frozen=True)
class Config:
    """Classify MNIST digits. The last 5,000 training images choose the epoch."""

    hidden: tuple[int, ...] = (512, 512)
    dropout: float = 0.3
    input_dropout: float = 0.25
    epochs: int = 100
    batch_size: int = 200
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    seed: int = 0


def train(mlp: jaxnn.MLP, config: Config, data: Labelled, validation: Labelled) -> jaxnn.Run:
    def loss(params: MLPParams, batch: Labelled, key: Array | None) -> jaxnn.Mean | Array:
        logits = mlp.apply(params, batch.inputs, key)
        if key is None:  # in validation, so that the error rate chooses the epoch
            return (logits.argmax(-1) != batch.labels).mean()
        return jaxnn.cross_entropy(logits, batch.labels)

    steps = config.epochs * -(-len(data.labels) // config.batch_size)
    rate = optax.warmup_cosine_decay_schedule(0, config.learning_rate, steps // 20, steps)
    init_key, fit_key = jax.random.split(jax.random.key(config.seed))
    return jaxnn.fit(
        fit_key,
        loss,
        mlp.init(init_key),
        data,
        optimizer=optax.adamw(rate, weight_decay=config.weight_decay),
        batch_size=config.batch_size,
        epochs=config.epochs,
        validation=validation,
    )


def accuracy(mlp: jaxnn.MLP, params: MLPParams, data: Labelled) -> float:
    return float((mlp.apply(params, data.inputs).argmax(-1) == data.labels).mean())


def main(config: Config) -> None:
    (inputs, labels), test = mnist("train"), mnist("t10k")
    data = Labelled(inputs[:-5000], labels[:-5000])
    validation = Labelled(inputs[-5000:], labels[-5000:])
    deep = jaxnn.MLP(
        (784, *config.hidden, 10), dropout=config.dropout, input_dropout=config.input_dropout
    )
    for name, mlp in {"linear": jaxnn.MLP((784, 10)), "MLP": deep}.items():
        run = train(mlp, config, data, validation)
        print(
            f"{name}: epoch {run.best_epoch}, "
            f"validation accuracy {accuracy(mlp, run.params, validation):.2%}, "
            f"test accuracy {accuracy(mlp, run.params, test):.2%}"
        )


if __name__ == "__main__":
    main(tyro.cli(Config))
