"""An epoch under Adam of a character LSTM with a carried state, and of a bidirectional tagger."""

from typing import Any

import numpy as np

from benchmarks.generation import FEATURES, TOKENS, language_model
from benchmarks.harness import Case, Job, small_params
from benchmarks.perceptron import torch_epoch
from benchmarks.recurrent import Shape

WINDOW = 50
WORDS, TAGS = 5000, 17


def _text(batch: int, steps: int) -> Any:
    from jaxnn.data import streams

    return streams(
        np.random.default_rng(0).integers(TOKENS, size=batch * WINDOW * steps + 1), batch
    )


def characters_with_jaxnn(batch: int, hidden: int, steps: int, resident: bool = False) -> Job:
    import jax

    import jaxnn

    model, data = language_model(hidden), _text(batch, steps)
    data = jax.device_put(data) if resident else data

    def loss(params: Any, state: Any, batch: Any, key: Any) -> tuple:
        state, logits = jaxnn.recurrent.unroll(model, params, batch.inputs, state)
        return jaxnn.cross_entropy(logits, batch.targets), state

    objective = jaxnn.TruncatedBPTT(loss, model.initial_state, WINDOW)
    params = small_params(model.init)
    return lambda: jaxnn.fit(jax.random.key(0), objective, params, data, epochs=1, progress=False)


def characters_with_torch(batch: int, hidden: int, steps: int) -> Job:
    import torch
    from torch import nn

    layers = nn.Embedding(TOKENS, FEATURES), nn.LSTM(FEATURES, hidden), nn.Linear(hidden, TOKENS)
    (embed, lstm, readout), state = layers, None
    windows = [torch.tensor(a.T).contiguous().split(WINDOW) for a in _text(batch, steps)[:2]]

    def loss(window: tuple) -> Any:
        nonlocal state
        hs, (h, c) = lstm(embed(window[0]), state)
        state = h.detach(), c.detach()
        return nn.functional.cross_entropy(readout(hs).flatten(0, 1), window[1].flatten())

    return lambda: torch_epoch(nn.ModuleList(layers), loss, zip(*windows, strict=True))


def _sentences(count: int) -> tuple[list, list]:
    """Words and tags, with lengths spread as a treebank's are."""
    rng = np.random.default_rng(0)
    lengths = np.ceil(rng.gamma(2.5, 9, count)).astype(int)
    words, tags = ([rng.integers(kinds, size=n) for n in lengths] for kinds in (WORDS, TAGS))
    return words, tags


def tagger_with_jaxnn(batch: int, hidden: int, steps: int) -> Job:
    import jax

    import jaxnn
    from jaxnn import recurrent

    both = recurrent.Bidirectional(*[recurrent.LSTM(FEATURES, hidden)] * 2)
    model = recurrent.Stack([jaxnn.Embedding(WORDS, FEATURES), both, jaxnn.Dense(2 * hidden, TAGS)])

    def loss(params: Any, batch: Any, key: Any) -> jaxnn.Mean:
        words, tags = batch
        _, logits = recurrent.unroll(model, params, words.values, mask=words.mask)
        return jaxnn.cross_entropy(logits, *tags)

    data = jaxnn.data.Buckets(*_sentences(batch * steps), batch_size=batch).batches
    params = small_params(model.init)
    return lambda: jaxnn.fit(jax.random.key(0), loss, params, data, epochs=1, progress=False)


def tagger_with_torch(batch: int, hidden: int, steps: int) -> Job:
    import torch
    from torch import nn

    lstm = nn.LSTM(FEATURES, hidden, bidirectional=True)
    embed, readout = nn.Embedding(WORDS, FEATURES), nn.Linear(2 * hidden, TAGS)
    pairs = zip(*_sentences(batch * steps), strict=True)
    rows = sorted((torch.tensor(np.stack(pair, 1)) for pair in pairs), key=len, reverse=True)

    def loss(start: int) -> Any:
        packed = nn.utils.rnn.pack_sequence(rows[start : start + batch])
        words, tags = packed.data.T
        hs, _ = lstm(nn.utils.rnn.PackedSequence(embed(words), packed.batch_sizes))
        return nn.functional.cross_entropy(readout(hs.data), tags)

    model = nn.ModuleList([embed, lstm, readout])
    return lambda: torch_epoch(model, loss, range(0, len(rows), batch))


def _cases(group: str, contenders: dict, tokens_a_row: float, shapes: list) -> list[Case]:
    return [
        Case(
            group,
            f"B={batch} H={hidden}, {steps} steps",
            (batch, hidden, steps),
            contenders,
            tokens_a_row * Shape(steps, batch, FEATURES, hidden).flops(4, gradient=True),
        )
        for batch, hidden, steps in shapes
    ]


CASES = [
    *_cases(
        "Character LSTM epoch",
        {"jaxnn": characters_with_jaxnn, "PyTorch": characters_with_torch},
        WINDOW,
        [(1, 32, 300), (7, 84, 150), (15, 86, 60), (33, 152, 25), (47, 233, 10), (63, 431, 5)],
    ),
    *_cases(
        "Tagger epoch",
        {"jaxnn": tagger_with_jaxnn, "PyTorch": tagger_with_torch},
        2 * 23,
        [(1, 55, 200), (7, 53, 60), (17, 50, 40), (35, 95, 30), (44, 166, 20), (77, 229, 12)],
    ),
]
