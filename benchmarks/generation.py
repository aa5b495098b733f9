"""Sampling from a character LSTM, one token after another."""

from benchmarks.harness import Case, Job

TOKENS, FEATURES, STEPS = 65, 32, 200


def with_jaxnn(batch: int, hidden: int) -> Job:
    import jax

    from jaxnn import Dense, Embedding, recurrent

    model = recurrent.Stack(
        [Embedding(TOKENS, FEATURES), recurrent.LSTM(FEATURES, hidden), Dense(hidden, TOKENS)]
    )
    key, prompts = jax.random.key(0), jax.numpy.zeros((batch, 1), int)
    params = model.init(key)
    return lambda: jax.block_until_ready(recurrent.generate(key, model, params, prompts, STEPS))


def with_torch(batch: int, hidden: int) -> Job:
    import torch

    embed, readout = torch.nn.Embedding(TOKENS, FEATURES), torch.nn.Linear(hidden, TOKENS)
    cell = torch.nn.LSTMCell(FEATURES, hidden)

    def write() -> object:
        state, tokens = None, [torch.zeros(batch, dtype=torch.long)]
        with torch.inference_mode():
            for _ in range(STEPS):
                state = cell(embed(tokens[-1]), state)
                tokens.append(torch.multinomial(readout(state[0]).softmax(-1), 1)[:, 0])
        return torch.stack(tokens, 1)

    return write


CASES = [
    Case(
        "Generation",
        f"B={batch} H={hidden}",
        (batch, hidden),
        {"jaxnn": with_jaxnn, "PyTorch": with_torch},
    )
    for batch, hidden in [(1, 128), (64, 256)]
]
