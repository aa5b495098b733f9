"""What sampling and beam search share: reading a prompt, taking a step, and the result."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxnn.core import Cell, PyTree
from jaxnn.core.arrays import add_bias, cast_like
from jaxnn.core.checks import check_count, check_values, is_concrete
from jaxnn.recurrent.composites import check_causal
from jaxnn.recurrent.driver import unroll
from jaxnn.recurrent.encoder_decoder import EncoderDecoder
from jaxnn.recurrent.per_step import as_cell
from jaxnn.recurrent.readout import read_out
from jaxnn.recurrent.shapes import as_sequences, steps_shape, token_count

Writer: TypeAlias = Cell | EncoderDecoder
"""A layer from tokens to the next token's logits, or an encoder-decoder."""

Advance: TypeAlias = Callable[[PyTree, Array], tuple[PyTree, Array]]
"""`(state, token) -> (state, the next token's log-probabilities)`."""


class Generated(NamedTuple):
    """What was written after the prompts. Beam search adds an axis of beams after the batch's."""

    tokens: Int[Array, "*batch steps"]
    """From a row's end token on, they are all the end token."""
    mask: Bool[Array, "*batch steps"]
    """True for the tokens before the end token."""
    log_probability: Float[Array, "*batch"]
    """Of the tokens and the end token, under the model at a temperature of 1."""
    ended: Bool[Array, "*batch"]
    """False where the steps ran out first."""


class Rules(NamedTuple):
    """What decoding is compiled for."""

    model: Writer
    steps: int
    end: int | None
    banned: tuple[int, ...]


def prepare(
    model: Writer,
    prompts: ArrayLike,
    mask: ArrayLike | None,
    steps: int,
    end: int | None,
    banned: Sequence[int],
) -> tuple[Rules, Array, Array | None]:
    """Check a request; return its rules, prompts and mask."""
    tokens: int | None
    if isinstance(model, EncoderDecoder):
        reader, tokens, end = model.encoder, model.tokens, model.end if end is None else end
    else:
        reader = model = as_cell("model", model)
        check_causal(model, "decoding")
        tokens = token_count(model)
    if tokens is None:
        raise TypeError(
            "model must read tokens and score the next: a Stack that starts with an Embedding or "
            "a OneHot, and ends with a Dense layer. To continue a series, use forecast."
        )
    check_count("steps", steps)
    for name, token in [("end", 0 if end is None else end), *(("banned", t) for t in banned)]:
        check_count(name, token, minimum=0)
        check_values(name, token, lambda t: t < tokens, f"the range is 0 to {tokens - 1}")
    if len(set(banned)) == tokens:
        raise ValueError("banned holds every token.")

    prompts, mask = as_sequences(reader, prompts, mask)
    blank = mask is not None and is_concrete(mask) and not np.any(mask, -1).all()
    if steps_shape(reader, prompts)[-1] == 0 or (blank and reader is model):
        raise ValueError("A prompt is empty. Give it at least one token, such as the end token.")
    end = None if end is None else int(end)
    return Rules(model, int(steps), end, tuple(map(int, banned))), prompts, mask


def begin(
    rules: Rules, params: PyTree, prompts: Array, mask: Array | None
) -> tuple[Advance, PyTree, Array]:
    """Read the prompts; return the step function, the state and the first log-probabilities."""
    model = rules.model

    def normalize(logits: Array) -> Array:
        logits = jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
        if not rules.banned:
            return logits
        allowed = ~np.isin(np.arange(logits.shape[-1]), rules.banned)
        return add_bias(logits, jnp.where(allowed, 0, -jnp.inf))

    if isinstance(model, EncoderDecoder):
        state, score = model.encode(params, prompts, mask)

        def write(state: PyTree, token: Array) -> tuple[PyTree, Array]:
            new, h = model.decoder.step(params.decoder, state, token)
            return cast_like(new, state), normalize(score(h[..., None, :])[0][..., 0, :])

        return write, *write(state, jnp.full(steps_shape(model.encoder, prompts)[:-1], model.end))

    def advance(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        new, logits = model.step(params, state, token)
        return cast_like(new, state), normalize(logits)

    state, logits = unroll(model, params, prompts, mask=mask)
    if logits.shape[-1] != token_count(model):
        raise ValueError(
            f"model must give a logit for each of the {token_count(model)} tokens that it reads, "
            f"got {logits.shape[-1]}. End it with a Dense layer of that size."
        )
    return advance, state, normalize(read_out(logits, "last", mask))


def unless_all_ended(
    rules: Rules, ended: Array, advance: Advance, state: PyTree, token: Array, scores: Array
) -> tuple[PyTree, Array]:
    """`advance`, which is skipped once no row needs it."""
    if rules.end is None:
        return advance(state, token)
    return lax.cond(ended.all(), lambda state, _: (state, scores), advance, state, token)


def as_generated(tokens: Array, log_probability: Array, end: int | None) -> Generated:
    """The result for `tokens: [..., steps]`."""
    mask = jnp.ones(tokens.shape, bool) if end is None else tokens != end
    return Generated(tokens, mask, log_probability, ~mask[..., -1])
