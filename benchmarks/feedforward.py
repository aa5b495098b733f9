"""One shuffled MNIST epoch of a ReLU network under Adam, from NumPy arrays to parameters."""

import warnings
from typing import Any

from benchmarks.harness import Case, Job
from experiments.datasets import mnist


def with_jaxnn(hidden: int, batch_size: int) -> Job:
    import jax

    import jaxnn

    mlp, key, data = jaxnn.MLP((784, hidden, 10)), jax.random.key(0), mnist("train")

    def loss(params: Any, batch: Any, key: Any) -> jaxnn.Mean:
        return jaxnn.cross_entropy(mlp.apply(params, batch.inputs), batch.labels)

    return lambda: jaxnn.fit(
        key, loss, mlp.init(key), data, batch_size=batch_size, epochs=1, progress=False
    )


def with_sklearn(hidden: int, batch_size: int) -> Job:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    data = mnist("train")
    return lambda: MLPClassifier((hidden,), alpha=0, batch_size=batch_size, max_iter=1).fit(*data)


CASES = [
    Case(
        "MLP",
        f"784-{hidden}-10, batch {batch_size}",
        (hidden, batch_size),
        {"jaxnn": with_jaxnn, "scikit-learn": with_sklearn},
    )
    for hidden, batch_size in [(32, 32), (256, 100)]
]
