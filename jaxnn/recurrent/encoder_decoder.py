"""The encoder-decoder: from a sequence to tokens of another length."""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxnn.core import Cell, Mean, PyTree
from jaxnn.core.arrays import zero_masked
from jaxnn.core.checks import as_indices, check_params
from jaxnn.core.description import describe
from jaxnn.core.parameters import Parameters
from jaxnn.feedforward import Dense, DenseParams, cross_entropy
from jaxnn.feedforward.regularizers import check_rate, dropout
from jaxnn.recurrent.attention import Attention, AttentionParams
from jaxnn.recurrent.composites import check_causal
from jaxnn.recurrent.driver import unroll
from jaxnn.recurrent.per_step import check_cell_protocol
from jaxnn.recurrent.shapes import as_sequences, example_input, steps_shape, token_count


class EncoderDecoderParams(Parameters):
    """The two layers' parameters, and those of what joins them."""

    encoder: PyTree
    decoder: PyTree
    bridge: DenseParams
    attention: AttentionParams | None
    readout: DenseParams


class TeacherForced(NamedTuple):
    """The prediction of each target token from those before it, and then of the end token."""

    logits: Float[Array, "*batch target+1 tokens"]
    labels: Int[Array, "*batch target+1"]
    mask: Bool[Array, "*batch target+1"]
    attention: Float[Array, "*batch target+1 source"]
    """All zeros in a model without attention."""


class _Parts(NamedTuple):
    bridge: Dense
    attention: Attention
    readout: Dense


@dataclass(frozen=True)
class EncoderDecoder:
    """A layer that reads the source, and one that writes the target (Sutskever et al. 2014).

    The decoder starts from `tanh(encoder's last state·W + b)`, and first reads the `end` token.
    Targets are given bare: the model shifts them and adds `end` itself. `generate` and
    `beam_search` take the source as their prompt.

    Args:
        encoder: any layer.
        decoder: a stack that starts with an `Embedding` of the target's tokens. The model adds
            the last layer, which scores them.
        end: the token that ends a target.
        attention: let each step of the decoder look at the encoder's outputs.
        dropout: the share of features dropped before the last layer when there is a key.

    >>> from jaxnn import Embedding
    >>> from jaxnn.recurrent import GRU, Stack
    >>> encoder, decoder = Stack([Embedding(9, 4), GRU(4, 8)]), Stack([Embedding(5, 4), GRU(4, 6)])
    >>> model = EncoderDecoder(encoder, decoder, end=1, attention=True)
    >>> source, target = jnp.array([2, 8, 3]), jnp.array([4, 2])
    >>> model.apply(model.init(jax.random.key(0)), source, target).labels.tolist()
    [4, 2, 1]
    """

    encoder: Cell
    decoder: Cell
    _: KW_ONLY
    end: int
    attention: bool = False
    dropout: float = 0.0

    def __post_init__(self) -> None:
        check_cell_protocol("encoder", self.encoder)
        check_cell_protocol("decoder", self.decoder)
        check_causal(self.decoder, "a decoder")
        as_indices("end", np.asarray(self.end), self.tokens)
        check_rate("dropout", self.dropout)

    def __repr__(self) -> str:
        return describe(self)

    @property
    def tokens(self) -> int:
        """How many kinds of token the targets have."""
        if (tokens := token_count(self.decoder)) is None:
            raise TypeError("decoder must be a Stack that starts with an Embedding or a OneHot.")
        return tokens

    def init(self, key: Array) -> EncoderDecoderParams:
        keys, parts = jax.random.split(key, 5), _parts(self)
        return EncoderDecoderParams(
            self.encoder.init(keys[0]),
            self.decoder.init(keys[1]),
            parts.bridge.init(keys[2]),
            parts.attention.init(keys[3]) if self.attention else None,
            parts.readout.init(keys[4]),
        )

    def apply(
        self,
        params: EncoderDecoderParams,
        source: ArrayLike,
        target: ArrayLike,
        source_mask: ArrayLike | None = None,
        target_mask: ArrayLike | None = None,
        key: Array | None = None,
    ) -> TeacherForced:
        """Predict `target: [..., time]` by teacher forcing. Its real tokens move to the front."""
        source, source_mask = as_sequences(self.encoder, source, source_mask)
        target, target_mask = as_sequences(self.decoder, target, target_mask)
        if steps_shape(self.encoder, source)[:-1] != target.shape[:-1]:
            raise ValueError(
                f"source and target must have the same batch axes, got {list(source.shape)} "
                f"and {list(target.shape)}."
            )
        return self._apply(params, source, target, source_mask, target_mask, key)

    def loss(
        self,
        params: EncoderDecoderParams,
        source: ArrayLike,
        target: ArrayLike,
        source_mask: ArrayLike | None = None,
        target_mask: ArrayLike | None = None,
        key: Array | None = None,
    ) -> Mean:
        """Nats a token, the end token included. A row with an empty source counts for nothing."""
        forced = self.apply(params, source, target, source_mask, target_mask, key)
        return cross_entropy(forced.logits, forced.labels, forced.mask)

    def encode(
        self,
        params: EncoderDecoderParams,
        source: Array,
        mask: Array | None,
        key: Array | None = None,
    ) -> tuple[PyTree, Callable[..., tuple[Array, Array]]]:
        """The decoder's first state, and the function from its outputs to logits and attention."""
        check_params(self, params)
        parts, steps = _parts(self), steps_shape(self.encoder, source)
        last, memory = unroll(self.encoder, params.encoder, source, mask=mask, key=key)
        flat = [leaf.reshape(*steps[:-1], -1) for leaf in jax.tree.leaves(last) if leaf.size]
        start = jnp.tanh(parts.bridge.apply(params.bridge, jnp.concatenate(flat, axis=-1)))
        state = _spread(start, self.decoder.initial_state(params.decoder, steps[:-1]))
        if (attention := params.attention) is not None:
            keys = parts.attention.keys(attention, memory)

        def score(hs: Array, key: Array | None = None) -> tuple[Array, Array]:
            weights = jnp.zeros((*hs.shape[:-1], steps[-1]), hs.dtype)
            if attention is not None:
                hs, weights = parts.attention.attend(attention, hs, keys, memory, mask)
            return parts.readout.apply(params.readout, dropout(key, hs, self.dropout)), weights

        return state, score

    @functools.partial(jax.jit, static_argnums=0)
    def _apply(
        self,
        params: EncoderDecoderParams,
        source: Array,
        target: Array,
        source_mask: Array | None,
        target_mask: Array | None,
        key: Array | None,
    ) -> TeacherForced:
        keys = [None] * 3 if key is None else jax.random.split(key, 3)
        labels, mask = _with_end(target, target_mask, self.end)
        if source_mask is not None:  # such rows only fill a batch
            mask &= source_mask.any(-1, keepdims=True)
        state, score = self.encode(params, source, source_mask, keys[0])
        # The last label is always the end token, so rolling puts one first. What follows a
        # target's end reaches no real step, and needs no mask.
        _, hs = unroll(self.decoder, params.decoder, jnp.roll(labels, 1, -1), state, key=keys[1])
        logits, weights = zero_masked(mask, score(hs, keys[2]))
        return TeacherForced(logits, labels, mask, weights)


def _with_end(target: Array, mask: Array | None, end: int) -> tuple[Array, Array]:
    """Each row's real tokens followed by `end`, and a mask that stops after the first `end`."""
    mask = jnp.ones(target.shape, bool) if mask is None else mask
    target = jnp.take_along_axis(target, jnp.argsort(~mask, axis=-1, stable=True), axis=-1)
    target = jnp.pad(target, [(0, 0)] * (target.ndim - 1) + [(0, 1)])
    position = jax.lax.broadcasted_iota(int, target.shape, target.ndim - 1)
    labels = jnp.where(position < mask.sum(-1, keepdims=True), target, end)
    return labels, position <= jnp.argmax(labels == end, axis=-1, keepdims=True)


def _spread(values: Array, like: PyTree) -> PyTree:
    """Share `values: [*batch, size]` out among the arrays of a state."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([math.prod(leaf.shape[values.ndim - 1 :]) for leaf in leaves])
    pieces = zip(jnp.split(values, ends[:-1], axis=-1), leaves, strict=True)
    return jax.tree.unflatten(structure, [a.reshape(b.shape).astype(b.dtype) for a, b in pieces])


@functools.lru_cache(maxsize=64)
def _parts(model: EncoderDecoder) -> _Parts:
    """The joining layers, sized by tracing the encoder and the decoder."""

    def sizes(name: str, layer: Cell) -> tuple[int, int]:
        state, ys = jax.eval_shape(
            lambda xs: unroll(layer, layer.init(jax.random.key(0)), xs), example_input(layer, 1)
        )
        if not (size := sum(leaf.size for leaf in jax.tree.leaves(state))):
            raise ValueError(f"{name} must have a recurrent layer, got {layer}.")
        return size, ys.shape[-1]

    last, memory = sizes("encoder", model.encoder)
    first, features = sizes("decoder", model.decoder)
    return _Parts(Dense(last, first), Attention(memory, features), Dense(features, model.tokens))
