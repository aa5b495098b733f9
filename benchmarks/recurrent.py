"""One recurrent layer, forward and backward: the gradient of Σy² by the parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import Case, Job

# time, batch, inputs, hidden
SHAPES = [
    (1000, 1, 8, 32),
    (100, 16, 16, 32),
    (100, 32, 64, 128),
    (100, 64, 128, 256),
    (50, 64, 512, 512),
]


def with_jaxnn(kind: str, time: int, batch: int, inputs: int, hidden: int) -> Job:
    import jax

    from jaxnn import recurrent

    cell = getattr(recurrent, kind)(inputs, hidden)
    params, xs = cell.init(jax.random.key(0)), _inputs(batch, time, inputs)
    return _gradient_job(lambda params, xs: recurrent.unroll(cell, params, xs)[1], params, xs)


def with_flax(kind: str, time: int, batch: int, inputs: int, hidden: int) -> Job:
    import jax
    from flax import linen

    cell = {"LSTM": linen.OptimizedLSTMCell, "GRU": linen.GRUCell}[kind](hidden)
    layer, xs = linen.RNN(cell, time_major=True), _inputs(time, batch, inputs)
    return _gradient_job(layer.apply, layer.init(jax.random.key(0), xs[:1]), xs)


def with_torch(kind: str, time: int, batch: int, inputs: int, hidden: int) -> Job:
    import torch

    layer, xs = getattr(torch.nn, kind)(inputs, hidden), torch.tensor(_inputs(time, batch, inputs))
    return lambda: torch.autograd.grad((layer(xs)[0] ** 2).sum(), list(layer.parameters()))


def _inputs(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _gradient_job(outputs: Callable, params: Any, xs: np.ndarray) -> Job:
    import jax

    gradient = jax.jit(jax.grad(lambda params, xs: (outputs(params, xs) ** 2).sum()))
    arguments = jax.block_until_ready((params, jax.numpy.asarray(xs)))
    return lambda: jax.block_until_ready(gradient(*arguments))


CASES = [
    Case(
        kind,
        "T={} B={} I={} H={}".format(*shape),
        (kind, *shape),
        {"jaxnn": with_jaxnn, "Flax": with_flax, "PyTorch": with_torch},
    )
    for kind in ("LSTM", "GRU")
    for shape in SHAPES
]
