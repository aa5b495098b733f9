import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxnn import Dense, Embedding
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Stack, beam_search, generate, unroll
from tests.helpers import assert_close, random_params

TOKENS, END = 4, 1
MODEL = Stack([Embedding(TOKENS, 3), LSTM(3, 5), Dense(5, TOKENS)])
PARAMS = random_params(MODEL, scale=1.0)
PROMPTS = np.array([[2, 0, 3], [-1, 3, -1]])
MASK = PROMPTS >= 0


def log_chances(prompt, continuations):
    """Of every token after each prefix of the continuations, from whole runs of the model."""
    texts = np.hstack([np.tile(prompt, (len(continuations), 1)), continuations])
    logits = np.asarray(unroll(MODEL, PARAMS, texts)[1], float)
    return special.log_softmax(logits[:, len(prompt) - 1 : -1], axis=-1)


def every_continuation(prompt, steps, end):
    """Each distinct one with its log-probability; after `end`, all tokens are `end`."""
    texts = np.array(list(itertools.product(range(TOKENS), repeat=steps)))
    each = np.take_along_axis(log_chances(prompt, texts), texts[..., None], -1)[..., 0]
    over = np.cumsum(texts == end, 1) - (texts == end) > 0
    distinct = (~over | (texts == end)).all(1)
    return texts[distinct], (each * ~over).sum(1)[distinct]


@pytest.mark.parametrize(("end", "penalty"), [(None, 0), (END, 0), (END, 1)])
def test_a_wide_beam_equals_exhaustive_search(end, penalty):
    beams = beam_search(
        MODEL, PARAMS, PROMPTS, 3, width=70, mask=MASK, end=end, length_penalty=penalty
    )
    for row in (0, 1):
        texts, scores = every_continuation(PROMPTS[row, MASK[row]], 3, end)
        lengths = np.minimum((texts != end).sum(1) + 1, 3)
        order, found = np.argsort(-scores / lengths**penalty), len(texts)
        assert beams.tokens[row, :found].tolist() == texts[order].tolist()
        assert_close(beams.log_probability[row, :found], scores[order])
        assert np.isneginf(beams.log_probability[row, found:]).all()
        assert not beams.mask[row, found:].any()


def test_greedy_decoding_takes_the_likeliest_token_as_one_beam_does(key):
    greedy = generate(None, MODEL, PARAMS, PROMPTS, 6, mask=MASK, temperature=0, banned=[END])
    for row in (0, 1):
        chances = log_chances(PROMPTS[row, MASK[row]], greedy.tokens[row][None])[0]
        chances[:, END] = -np.inf
        assert greedy.tokens[row].tolist() == chances.argmax(-1).tolist()
    one = beam_search(MODEL, PARAMS, PROMPTS, 6, width=1, mask=MASK, banned=[END])
    assert_close(jax.tree.map(lambda a: a[:, 0], one), greedy)
    traced = jax.jit(
        lambda t: generate(key, MODEL, PARAMS, PROMPTS, 6, mask=MASK, temperature=t, banned=[END])
    )
    assert_close(traced(0.0), greedy)


def assert_frequencies(counts, chances):
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], counts.sum() * chances[chances > 0]).pvalue > 1e-3


def test_whole_samples_have_the_models_probabilities(key):
    texts, scores = every_continuation(PROMPTS[0], 2, END)
    out = generate(key, MODEL, PARAMS, np.tile(PROMPTS[0], (20_000, 1)), 2, end=END)
    which = (np.asarray(out.tokens)[:, None] == texts).all(-1)
    assert_frequencies(which.sum(0), np.exp(scores))
    assert_close(out.log_probability, which @ scores)
    assert (out.mask == (out.tokens != END)).all()
    assert (out.ended == (out.tokens[:, -1] == END)).all()


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 0.5}, [0.01, 0.16, 0.04, 0.09]),
        ({"top_k": 3}, [0, 0.4, 0.2, 0.3]),
        ({"top_p": 0.65}, [0, 0.4, 0, 0.3]),
        ({"top_p": 0.75}, [0, 0.4, 0.2, 0.3]),
        ({"top_p": 0.75, "top_k": 3}, [0, 0.4, 0, 0.3]),
        ({"top_k": 9, "banned": [1]}, [0.1, 0, 0.2, 0.3]),
    ],
    ids=str,
)
def test_each_rule_reshapes_the_distribution(key, options, weights):
    model = Stack([Embedding(TOKENS, TOKENS)])  # whatever it reads, it gives these chances
    params = (random_params(model)[0].replace(table=np.log([[0.1, 0.4, 0.2, 0.3]] * 4)),)
    tokens = generate(key, model, params, np.zeros((100, 1), int), 100, **options).tokens
    assert_frequencies(np.bincount(tokens.ravel(), minlength=4), np.divide(weights, sum(weights)))


def test_new_values_do_not_compile_again(key, compilations):
    generate(key, MODEL, PARAMS, PROMPTS, 5, mask=MASK, temperature=0.7, top_p=0.9)
    compilations.clear()
    generate(key, MODEL, PARAMS, PROMPTS[::-1], 5, mask=MASK[::-1], temperature=2, top_p=1)
    assert not compilations


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": None}, "needs a key"),
        ({"temperature": -1}, "temperature holds -1"),
        ({"top_p": 0}, "top_p holds 0"),
        ({"end": 4}, "range is 0 to 3"),
        ({"banned": range(4)}, "every token"),
        ({"mask": None}, "holds -1"),
        ({"mask": MASK & [[True], [False]]}, "prompt is empty"),
        ({"model": GRU(3, 4)}, "must read tokens"),
        ({"model": Stack(MODEL.layers[:2]), "params": PARAMS[:2]}, "a logit for each of the 4"),
        ({"model": Bidirectional(MODEL, MODEL)}, "whole sequences"),
    ],
)
def test_errors_name_the_cause(key, change, message):
    call = {"key": key, "model": MODEL, "params": PARAMS, "prompts": PROMPTS, "mask": MASK}
    with pytest.raises((ValueError, TypeError), match=message):
        generate(steps=2, **call | change)
