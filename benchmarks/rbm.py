"""An RBM: an MNIST epoch with persistent chains, in the order given; and block Gibbs sweeps."""

from typing import Any

import numpy as np

from benchmarks.harness import Case, Job, jax_job, normal, small_params
from experiments.datasets import mnist

RATE, SWEEPS = 0.05, 40


def _pixels(rows: int) -> np.ndarray:
    return mnist("train").inputs[:rows].copy()


def epoch_with_jaxnn(hidden: int, batch_size: int, rows: int, resident: bool = False) -> Job:
    import jax
    import optax

    import jaxnn

    rbm, key, pixels = jaxnn.energy.RBM(784, hidden), jax.random.key(0), _pixels(rows)
    pixels = jax.device_put(pixels) if resident else pixels
    start = key, jaxnn.energy.ContrastiveDivergence(rbm, persistent=True), rbm.init(key), pixels
    options: dict = {"optimizer": optax.sgd(RATE), "shuffle": False, "progress": False}
    return lambda: jaxnn.fit(*start, batch_size=batch_size, epochs=1, **options)


def epoch_with_sklearn(hidden: int, batch_size: int, rows: int) -> Job:
    from sklearn.neural_network import BernoulliRBM

    pixels = _pixels(rows)
    model = BernoulliRBM(hidden, learning_rate=RATE, batch_size=batch_size, n_iter=1)
    return lambda: model.fit(pixels)


def epoch_with_torch(hidden: int, batch_size: int, rows: int) -> Job:
    import torch

    batches, rate = torch.as_tensor(_pixels(rows)).split(batch_size), RATE / batch_size

    def epoch() -> None:
        w, a, b = 0.01 * torch.randn(784, hidden), torch.zeros(784), torch.zeros(hidden)
        chains = torch.zeros(batch_size, hidden)
        for v in batches:
            free = _draw(torch.addmm(a, chains, w.T).sigmoid_())
            h, free_h = (torch.addmm(b, seen, w).sigmoid_() for seen in (v, free))
            w.addmm_(v.T, h, alpha=rate).addmm_(free.T, free_h, alpha=-rate)
            a.add_((v - free).sum(0), alpha=rate)
            b.add_((h - free_h).sum(0), alpha=rate)
            chains = _draw(free_h)

    return torch.inference_mode()(epoch)


def sweeps_with_jaxnn(visible: int, hidden: int, chains: int) -> Job:
    import jax

    from jaxnn import energy

    rbm, key = energy.RBM(visible, hidden), jax.random.key(0)
    return jax_job(lambda p: energy.sample(key, rbm, p, chains, SWEEPS), small_params(rbm.init))


def sweeps_with_sklearn(visible: int, hidden: int, chains: int) -> Job:
    from sklearn.neural_network import BernoulliRBM

    start = np.zeros((chains, visible), np.float32)
    model = BernoulliRBM(hidden, n_iter=1).fit(start)

    def sweeps() -> None:
        v = start
        for _ in range(SWEEPS):
            v = model.gibbs(v).astype(np.float32)

    return sweeps


def sweeps_with_torch(visible: int, hidden: int, chains: int) -> Job:
    import torch

    w, a, b = (torch.tensor(0.05 * normal(*s)) for s in ((visible, hidden), (visible,), (hidden,)))

    def sweeps() -> None:
        v = torch.zeros(chains, visible)
        for _ in range(SWEEPS):
            h = _draw(torch.addmm(b, v, w).sigmoid_())
            v = _draw(torch.addmm(a, h, w.T).sigmoid_())

    return torch.inference_mode()(sweeps)


def _draw(chances: Any) -> Any:
    return chances.new_empty(chances.shape).uniform_().lt_(chances)  # faster than torch.bernoulli


CASES = [
    *(
        Case(
            "RBM epoch",
            f"784×{hidden}, batch {batch_size}, {rows:,} rows",
            (hidden, batch_size, rows),
            {
                "jaxnn": epoch_with_jaxnn,
                "scikit-learn": epoch_with_sklearn,
                "PyTorch": epoch_with_torch,
            },
            10 * 784 * hidden * rows,
        )
        for hidden, batch_size, rows in [
            (24, 1, 2_000),
            (77, 11, 7_997),
            (217, 24, 7_968),
            (144, 74, 14_948),
            (322, 139, 12_788),
            (1124, 271, 5_962),
        ]
    ),
    *(
        Case(
            "RBM sweeps",
            f"{visible}×{hidden}, {chains} chains",
            (visible, hidden, chains),
            {
                "jaxnn": sweeps_with_jaxnn,
                "scikit-learn": sweeps_with_sklearn,
                "PyTorch": sweeps_with_torch,
            },
            4 * SWEEPS * visible * hidden * chains,
        )
        for visible, hidden, chains in [
            (87, 26, 1),
            (111, 50, 16),
            (784, 142, 9),
            (402, 190, 76),
            (784, 429, 90),
            (784, 456, 454),
        ]
    ),
]
