"""Beam search."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core import PyTree
from jaxnn.core.checks import as_scalar, check_count, check_values
from jaxnn.recurrent import decoding
from jaxnn.recurrent.decoding import Generated, Rules, Writer


def beam_search(
    model: Writer,
    params: PyTree,
    prompts: ArrayLike,
    steps: int,
    *,
    width: int = 5,
    mask: ArrayLike | None = None,
    end: int | None = None,
    banned: Sequence[int] = (),
    length_penalty: ArrayLike = 0.0,
) -> Generated:
    """Keep the `width` likeliest continuations of each prompt at every step.

    The arguments are those of `generate`. The result has an axis of beams after the batch axes,
    ranked by `log_probability / length ** length_penalty`, where the length includes the end
    token. If there are fewer continuations than beams, the rest are empty, at −∞.

    >>> from jaxnn import Dense, Embedding
    >>> from jaxnn.recurrent import GRU, Stack
    >>> model = Stack([Embedding(9, 4), GRU(4, 8), Dense(8, 9)])
    >>> prompts = jnp.array([[3, 1], [4, 1]])
    >>> beam_search(model, model.init(jax.random.key(0)), prompts, 20, width=3).tokens.shape
    (2, 3, 20)
    """
    rules, prompts, mask = decoding.prepare(model, prompts, mask, steps, end, banned)
    check_count("width", width)
    check_values("length_penalty", length_penalty, np.isfinite, "it must be finite")
    return _search(rules, width, params, prompts, mask, as_scalar("length_penalty", length_penalty))


@functools.partial(jax.jit, static_argnames=("rules", "width"))
def _search(
    rules: Rules, width: int, params: PyTree, prompts: Array, mask: Array | None, penalty: Array
) -> Generated:
    advance, state, scores = decoding.begin(rules, params, prompts, mask)
    *batch_shape, tokens = scores.shape
    axis = len(batch_shape)
    advance = jax.vmap(advance, axis, axis)  # so that an encoder's outputs are not copied

    def of_beams(beams: Array, tree: PyTree) -> PyTree:
        def take(leaf: Array) -> Array:
            index = jnp.expand_dims(beams, tuple(range(axis + 1, leaf.ndim)))
            return jnp.take_along_axis(leaf, index, axis, mode="promise_in_bounds")

        return jax.tree.map(take, tree)

    def step(carry: tuple, _: None) -> tuple[tuple, tuple[Array, Array]]:
        state, scores, totals, ended = carry
        if rules.end is not None:  # a beam that has ended has one way on, which costs nothing
            stay = jnp.log(jax.nn.one_hot(jnp.full(ended.shape, rules.end), tokens))
            scores = jnp.where(ended[..., None], stay.astype(scores.dtype), scores)
        totals, best = lax.top_k((totals[..., None] + scores).reshape(*batch_shape, -1), width)
        parent, token = jnp.divmod(best, tokens)
        if rules.end is not None:
            ended = (token == rules.end) | jnp.isneginf(totals)
        state = of_beams(parent, state)
        state, scores = decoding.unless_all_ended(rules, ended, advance, state, token, scores)
        return (state, scores, totals, ended), (parent, token)

    def trace_back(beams: Array, choices: tuple[Array, Array]) -> tuple[Array, Array]:
        return of_beams(beams, choices)

    # All beams start alike, so only the first one counts.
    beams = jnp.broadcast_to(jnp.arange(width, dtype=jnp.int32), (*batch_shape, width))
    copies = jax.tree.map(lambda a: jnp.expand_dims(a, axis).repeat(width, axis), (state, scores))
    start = *copies, jnp.where(beams == 0, 0, -jnp.inf).astype(scores.dtype), beams < 0
    (_, _, totals, _), choices = lax.scan(step, start, length=rules.steps)
    _, written = lax.scan(trace_back, beams, choices, reverse=True)

    found = ~jnp.isneginf(totals)
    written = jnp.where(found[..., None], jnp.moveaxis(written, 0, -1), rules.end or 0)
    result = decoding.as_generated(written, totals, rules.end)
    result = result._replace(mask=result.mask & found[..., None], ended=result.ended & found)
    lengths = jnp.maximum(result.mask.sum(-1) + result.ended, 1).astype(totals.dtype)
    return of_beams(jnp.argsort(-totals / lengths**penalty, axis=-1, stable=True), result)
