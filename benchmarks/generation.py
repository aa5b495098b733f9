"""Writing with a character LSTM, one token after another: by sampling, and by beam search."""

from typing import Any

import numpy as np

from benchmarks.harness import Case, Job, jax_job, small_params

TOKENS, FEATURES, STEPS = 65, 32, 100


def language_model(hidden: int) -> Any:
    from jaxnn import Dense, Embedding, recurrent

    layers = Embedding(TOKENS, FEATURES), recurrent.LSTM(FEATURES, hidden), Dense(hidden, TOKENS)
    return recurrent.Stack(layers)


def with_jaxnn(batch: int, hidden: int, width: int | None) -> Job:
    import jax

    from jaxnn import recurrent

    model, key = language_model(hidden), jax.random.key(0)

    def write(params: Any, prompts: Any) -> Any:
        if width is None:
            return recurrent.generate(key, model, params, prompts, STEPS)
        return recurrent.beam_search(model, params, prompts, STEPS, width=width)

    return jax_job(write, small_params(model.init), np.zeros((batch, 1), int))


def with_torch(batch: int, hidden: int, width: int | None) -> Job:
    import torch

    embed, readout = torch.nn.Embedding(TOKENS, FEATURES), torch.nn.Linear(hidden, TOKENS)
    cell = torch.nn.LSTMCell(FEATURES, hidden)

    def sample() -> Any:
        state, tokens = None, [torch.zeros(batch, dtype=torch.long)]
        for _ in range(STEPS):
            state = cell(embed(tokens[-1]), state)
            tokens.append(torch.multinomial(readout(state[0]).softmax(-1), 1)[:, 0])
        return torch.stack(tokens, 1)

    def search() -> Any:
        assert width is not None
        state, written = None, torch.zeros(batch * width, 1, dtype=torch.long)
        totals, first_beams = torch.eye(1, width).log(), width * torch.arange(batch)[:, None]
        for _ in range(STEPS):
            state = cell(embed(written[:, -1]), state)
            scores = readout(state[0]).log_softmax(-1).view(batch, width, TOKENS)
            totals, best = (totals[..., None] + scores).flatten(1).topk(width)
            parents = (first_beams + best // TOKENS).flatten()
            state = state[0][parents], state[1][parents]
            written = torch.cat([written[parents], best.view(-1, 1) % TOKENS], 1)
        return written

    return torch.inference_mode()(sample if width is None else search)


def _case(batch: int, hidden: int, width: int | None = None) -> Case:
    weights = (FEATURES + hidden) * 4 * hidden + hidden * TOKENS
    return Case(
        "Beam search" if width else "Generation",
        f"B={batch} H={hidden}" + (f", {width} beams" if width else ""),
        (batch, hidden, width),
        {"jaxnn": with_jaxnn, "PyTorch": with_torch},
        2 * STEPS * batch * (width or 1) * weights,
    )


CASES = [
    *(_case(batch, hidden) for batch in (1, 64) for hidden in (46, 121, 433)),
    *(_case(1, 56, 3), _case(1, 115, 5), _case(1, 501, 4)),
    *(_case(6, 102, 5), _case(14, 213, 4), _case(37, 360, 5)),
]
