"""64 runs of an MLP from different seeds: in one `sweep`, and by one `fit` after another."""

from typing import Any

import numpy as np

from benchmarks.harness import Case, Job

RUNS = 64


def _setup(sizes: tuple[int, ...], batch_size: int, rows: int, epochs: int) -> tuple:
    import jax

    import jaxnn

    mlp, rng = jaxnn.MLP(sizes, jax.nn.tanh), np.random.default_rng(0)
    data = tuple(rng.standard_normal((rows, size), np.float32) for size in (sizes[0], sizes[-1]))

    def loss(params: Any, batch: Any, key: Any) -> jaxnn.Mean:
        return jaxnn.squared_error(mlp.apply(params, batch[0]), batch[1])

    options = {"data": data, "batch_size": batch_size, "epochs": epochs, "progress": False}
    return jax.random.split(jax.random.key(0), RUNS), loss, mlp.init, options


def at_once(*shape: Any) -> Job:
    import jax

    import jaxnn

    keys, loss, init, options = _setup(*shape)
    params = jax.vmap(init)(keys)
    return lambda: jaxnn.sweep(keys, loss, params, **options)


def in_turn(*shape: Any) -> Job:
    import jaxnn

    keys, loss, init, options = _setup(*shape)
    starts = [(key, init(key)) for key in keys]
    return lambda: [jaxnn.fit(key, loss, params, **options) for key, params in starts]


CASES = [
    Case(
        "Sweep",
        f"{'-'.join(map(str, sizes))}, batch {batch_size}, {epochs} epochs of {rows} rows",
        (sizes, batch_size, rows, epochs),
        {"jaxnn": at_once, "jaxnn in turn": in_turn},
    )
    for sizes, batch_size, rows, epochs in [
        ((2, 8, 1), 4, 4, 2000),
        ((2, 8, 1), 4, 400, 20),
        ((64, 32, 10), 32, 1600, 10),
        ((256, 256, 10), 64, 1280, 3),
    ]
]
