"""Two bidirectional layers, over sequences that are from a quarter of the time to all of it."""

import itertools
from typing import Any

import numpy as np

from benchmarks import recurrent
from benchmarks.harness import Case, Job, normal, small_params
from benchmarks.recurrent import GATES, MODES, SHAPES, Shape


def lengths(shape: Shape) -> np.ndarray:
    drawn = np.random.default_rng(0).integers(shape.time // 4, shape.time, shape.batch) + 1
    return np.append(drawn[1:], shape.time)


def with_jaxnn(kind: str, shape: Shape, gradient: bool) -> Job:
    import jaxnn.recurrent as ours

    cells = [getattr(ours, kind)(size, shape.hidden) for size in (shape.inputs, 2 * shape.hidden)]
    stack = ours.Stack([ours.Bidirectional(cell, cell) for cell in cells])
    mask = np.arange(shape.time) < lengths(shape)[:, None]
    return recurrent.unrolled(stack, shape, gradient, mask)


def with_flax(kind: str, shape: Shape, gradient: bool) -> Job:
    from flax import linen

    class Stack(linen.Module):
        @linen.compact
        def __call__(self, xs: Any, lengths: Any) -> Any:
            for _ in range(2):
                ahead, back = (linen.RNN(recurrent.flax_cell(kind, shape.hidden)) for _ in range(2))
                xs = linen.Bidirectional(ahead, back, time_major=True)(xs, seq_lengths=lengths)
            return xs

    arrays = normal(*shape[:3]), lengths(shape)
    return recurrent.compiled(Stack().apply, gradient, small_params(Stack().init, *arrays), *arrays)


def with_torch(kind: str, shape: Shape, gradient: bool) -> Job:
    import torch

    layer = recurrent.torch_layer(kind, shape, num_layers=2, bidirectional=True)
    xs = torch.nn.utils.rnn.pack_padded_sequence(
        torch.tensor(normal(*shape[:3])), torch.tensor(lengths(shape)), enforce_sorted=False
    )
    return recurrent.torch_job(lambda: layer(xs)[0].data, gradient, list(layer.parameters()))


def _flops(kind: str, shape: Shape, gradient: bool) -> float:
    """Of the real steps alone. The upper layer also passes its gradient down."""
    upper, gates = shape._replace(inputs=2 * shape.hidden), GATES[kind]
    down = gradient * 2 * shape.time * shape.batch * upper.inputs * gates * shape.hidden
    padded = 2 * (shape.flops(gates, gradient) + upper.flops(gates, gradient) + down)
    return padded * lengths(shape).mean() / shape.time


_ALL = {"jaxnn": with_jaxnn, "Flax": with_flax, "PyTorch": with_torch}
CASES = [
    Case(f"Ragged {mode}", f"{kind} {shape}", arguments, _ALL, _flops(*arguments))
    for mode, gradient in MODES.items()
    for kind, shape in zip(itertools.cycle(GATES), SHAPES)
    for arguments in [(kind, shape, gradient)]
]
