"""How time, compilation and memory grow when one size of a job is ten times as large."""

import functools
from collections.abc import Callable

import numpy as np

from benchmarks import gibbs, perceptron, recurrent
from benchmarks.harness import Case, Job


def _lstm(time: int, batch: int) -> Job:
    return recurrent.with_jaxnn("LSTM", recurrent.Shape(time, batch, 32, 64), gradient=True)


def _sentences(count: int) -> list[str]:
    rng = np.random.default_rng(0)
    return [" ".join(map(str, rng.zipf(1.3, size))) for size in rng.integers(1, 40, count)]


def _prepare_text(count: int) -> Job:
    from jaxnn.data import Buckets, Vocabulary

    sentences = _sentences(count)
    return lambda: Buckets(
        list(map(Vocabulary.fit(sentences, "word").encode, sentences)), batch_size=32
    )


def _colour(rows: int) -> Job:
    from jaxnn.energy import Graph

    return lambda: Graph.lattice(rows, 101).colours  # an odd side, so that two are too few


def _scaled(times: int, build: Callable[[int], Job], size: int) -> Job:
    return build(times * size)


def _lattice(rows: int) -> Job:
    return gibbs.with_jaxnn((rows, 40), 16)


_JOBS: dict[str, tuple[Callable, int]] = {
    "LSTM gradient, length {}": (functools.partial(_lstm, batch=32), 100),
    "LSTM gradient, batch {}": (functools.partial(_lstm, 100), 32),
    "Gibbs, a lattice of {} × 40": (_lattice, 40),
    "MLP epoch, {} rows": (functools.partial(perceptron.with_jaxnn, (100,), 100), 6000),
    "Vocabulary and buckets, {} sentences": (_prepare_text, 5000),
    "Colouring a lattice of {} × 101": (_colour, 100),
}
_SIZES = {"jaxnn": functools.partial(_scaled, 1), "jaxnn at 10x": functools.partial(_scaled, 10)}
CASES = [Case("Growth", label.format(job[1]), job, _SIZES) for label, job in _JOBS.items()]
