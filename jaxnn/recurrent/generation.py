"""Greedy decoding and sampling, in one compiled loop."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core import PyTree
from jaxnn.core.checks import as_scalar, check_count, check_values, is_concrete
from jaxnn.recurrent import decoding
from jaxnn.recurrent.decoding import Generated, Rules, Writer


def generate(
    key: Array | None,
    model: Writer,
    params: PyTree,
    prompts: ArrayLike,
    steps: int,
    *,
    mask: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    top_k: int | None = None,
    top_p: ArrayLike | None = None,
    end: int | None = None,
    banned: Sequence[int] = (),
) -> Generated:
    """Continue each prompt, drawing every token from `softmax(logits / temperature)`.

    Args:
        key: may be `None` at a temperature of 0.
        model: a stack from tokens to the next token's logits, or an `EncoderDecoder`.
        params: its parameters.
        prompts: tokens `[..., time]`; for an `EncoderDecoder`, the sources.
        steps: the most tokens to write, the end token included.
        mask: bool `[..., time]`, for prompts of different lengths.
        temperature: 0 is greedy.
        top_k: draw among this many likeliest tokens.
        top_p: draw among the fewest likeliest tokens that have this much of the probability that
            the temperature and `top_k` leave (Holtzman et al. 2020).
        end: the token that ends a row; by default none, or the encoder-decoder's.
        banned: tokens never to write, such as the unknown one.

    >>> from jaxnn import Dense, Embedding
    >>> from jaxnn.recurrent import GRU, Stack
    >>> model, key = Stack([Embedding(9, 4), GRU(4, 8), Dense(8, 9)]), jax.random.key(0)
    >>> generate(key, model, model.init(key), jnp.array([[3, 1], [4, 1]]), 20).tokens.shape
    (2, 20)
    """
    rules, prompts, mask = decoding.prepare(model, prompts, mask, steps, end, banned)
    rule = "it must be finite and at least 0"
    check_values("temperature", temperature, lambda t: np.isfinite(t) & (t >= 0), rule)
    temperature = as_scalar("temperature", temperature)
    if is_concrete(temperature) and temperature == 0:
        key = None
    elif key is None:
        raise ValueError("Sampling needs a key. For greedy decoding, pass temperature=0.")
    if top_k is not None:
        check_count("top_k", top_k)
    if top_p is not None:
        check_values("top_p", top_p, lambda p: (p > 0) & (p <= 1), "it lies in (0, 1]")
        top_p = as_scalar("top_p", top_p)
    return _generate(rules, top_k, key, params, prompts, mask, temperature, top_p)


@functools.partial(jax.jit, static_argnames=("rules", "top_k"))
def _generate(
    rules: Rules,
    top_k: int | None,
    key: Array | None,
    params: PyTree,
    prompts: Array,
    mask: Array | None,
    temperature: Array,
    top_p: Array | None,
) -> Generated:
    advance, state, scores = decoding.begin(rules, params, prompts, mask)

    def step(carry: tuple, luck: Array | None) -> tuple[tuple, Array]:
        state, scores, total, ended = carry
        token = (
            scores.argmax(-1) if luck is None else _draw(luck, scores, temperature, top_k, top_p)
        )
        total += jnp.where(ended, 0, jnp.take_along_axis(scores, token[..., None], -1)[..., 0])
        if rules.end is not None:
            token = jnp.where(ended, rules.end, token)
            ended = token == rules.end
        state, scores = decoding.unless_all_ended(rules, ended, advance, state, token, scores)
        return (state, scores, total, ended), token

    # One uniform number a token, where the Gumbel trick would take one for every kind of token.
    zeros = jnp.zeros_like(scores[..., 0])
    shape = rules.steps, *zeros.shape, 1
    luck = None if key is None else jax.random.uniform(key, shape, zeros.dtype)
    start = state, scores, zeros, zeros.astype(bool)
    (_, _, total, _), tokens = lax.scan(step, start, luck, length=rules.steps)
    return decoding.as_generated(jnp.moveaxis(tokens, 0, -1), total, rules.end)


def _draw(
    luck: Array, scores: Array, temperature: Array, top_k: int | None, top_p: Array | None
) -> Array:
    """One token for each row of log-probabilities, from a uniform number for each."""
    tokens = None
    if top_k is not None or top_p is not None:
        scores, tokens = lax.top_k(scores, min(top_k or scores.shape[-1], scores.shape[-1]))
    temperature = jnp.maximum(temperature, 1e-30).astype(scores.dtype)
    weights = jnp.exp((scores - scores.max(-1, keepdims=True)) / temperature)
    upto = jnp.cumsum(weights, -1)
    total = jnp.where(weights > 0, upto, 0).max(-1, keepdims=True)  # rounding may add to the last
    if top_p is not None:
        total = jnp.where(upto >= top_p * total, upto, total).min(-1, keepdims=True)
    choice = jnp.argmax((upto >= total * (1 - luck)) & (weights > 0), -1)
    return choice if tokens is None else jnp.take_along_axis(tokens, choice[..., None], -1)[..., 0]
