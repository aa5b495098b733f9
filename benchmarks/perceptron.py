"""A shuffled epoch of a ReLU network under Adam, on MNIST, from NumPy arrays to parameters."""

import itertools
import warnings
from typing import Any

from benchmarks.harness import Case, Job, small_params
from experiments.datasets import Labelled, mnist


def _digits(rows: int) -> Labelled:
    return Labelled(*(array[:rows].copy() for array in mnist("train")))


def _ours(hidden: tuple[int, ...]) -> tuple:
    import jax

    import jaxnn

    mlp = jaxnn.MLP((784, *hidden, 10))

    def loss(params: Any, batch: Labelled, key: Any = None) -> jaxnn.Mean:
        return jaxnn.cross_entropy(mlp.apply(params, batch.inputs), batch.labels)

    return jax.random.key(0), loss, small_params(mlp.init)


def with_jaxnn(hidden: tuple[int, ...], batch_size: int, rows: int, resident: bool = False) -> Job:
    import jax

    import jaxnn

    (key, loss, params), data = _ours(hidden), _digits(rows)
    data = jax.device_put(data) if resident else data
    return lambda: jaxnn.fit(
        key, loss, params, data, batch_size=batch_size, epochs=1, progress=False
    )


def with_a_bare_scan(hidden: tuple[int, ...], batch_size: int, rows: int) -> Job:
    import jax
    import optax

    (key, loss, params), adam, data = _ours(hidden), optax.adam(1e-3), _digits(rows)

    @jax.jit
    def epoch(params: Any, data: Labelled) -> Any:
        def step(carry: tuple, chosen: Any) -> tuple:
            batch = Labelled(data.inputs[chosen], data.labels[chosen])
            value, gradient = jax.value_and_grad(lambda p: loss(p, batch).value)(carry[0])
            updates, state = adam.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], updates), state), value

        order = jax.random.permutation(key, rows).reshape(-1, batch_size)
        return jax.lax.scan(step, (params, adam.init(params)), order)

    return lambda: jax.block_until_ready(epoch(params, data))


def with_sklearn(hidden: tuple[int, ...], batch_size: int, rows: int) -> Job:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    data = _digits(rows)
    return lambda: MLPClassifier(hidden, alpha=0, batch_size=batch_size, max_iter=1).fit(*data)


def with_torch(hidden: tuple[int, ...], batch_size: int, rows: int) -> Job:
    import torch
    from torch import nn

    layers = [(nn.Linear(*sizes), nn.ReLU()) for sizes in itertools.pairwise((784, *hidden, 10))]
    mlp = nn.Sequential(*itertools.chain(*layers))[:-1]
    inputs, labels = map(torch.as_tensor, _digits(rows))

    def loss(chosen: Any) -> Any:
        return nn.functional.cross_entropy(mlp(inputs[chosen]), labels[chosen].long())

    return lambda: torch_epoch(mlp, loss, torch.randperm(rows).split(batch_size))


def torch_epoch(model: Any, loss: Any, batches: Any) -> None:
    import torch

    adam = torch.optim.Adam(model.parameters(), fused=True)
    for batch in batches:
        adam.zero_grad()
        loss(batch).backward()
        adam.step()


def _flops(hidden: tuple[int, ...], rows: int) -> int:
    first, *rest = (a * b for a, b in itertools.pairwise((784, *hidden, 10)))
    return rows * (4 * first + 6 * sum(rest))


_PEERS = {
    "scikit-learn": with_sklearn,
    "PyTorch": with_torch,
    "jaxnn in a bare scan": with_a_bare_scan,
}
CASES = [
    Case(
        "MLP epoch",
        f"784-{'-'.join(map(str, hidden))}-10, batch {batch_size}, {rows:,} rows",
        (hidden, batch_size, rows),
        {"jaxnn": with_jaxnn} | _PEERS,
        _flops(hidden, rows),
    )
    for hidden, batch_size, rows in [
        ((22,), 1, 2_000),
        ((56,), 9, 9_999),
        ((83,), 30, 31_950),
        ((300, 93), 87, 29_928),
        ((248,), 245, 59_780),
        ((438, 455), 600, 29_400),
    ]
]
