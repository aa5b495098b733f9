"""Attention over an encoder's outputs."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxnn.core.parameters import Parameters
from jaxnn.feedforward import Dense, DenseParams


class AttentionParams(Parameters):
    """The map that scores the memory, and the one that mixes in what was read."""

    score: Float[Array, "memory features"]
    mix: DenseParams


@dataclass(frozen=True)
class Attention:
    """Multiplicative attention (Luong, Pham and Manning 2015).

        α_s = softmax_s(m_s·A·h / √features)
        h̃ = tanh([h, Σ_s α_s m_s]·W + b)

    It acts on the decoder's outputs, not inside its loop, so the decoder keeps its fast schedule.
    """

    memory: int
    features: int

    def init(self, key: Array) -> AttentionParams:
        score_key, mix_key = jax.random.split(key)
        score = Dense(self.memory, self.features).init(score_key).weights
        return AttentionParams(score, self._mix.init(mix_key))

    def keys(self, params: AttentionParams, memory: Array) -> Array:
        """The part of the scores that every step of the decoder shares."""
        return memory @ params.score / self.features**0.5

    def attend(
        self,
        params: AttentionParams,
        hs: Float[Array, "*batch time features"],
        keys: Float[Array, "*batch source features"],
        memory: Float[Array, "*batch source memory"],
        mask: Bool[Array, "*batch source"] | None,
    ) -> tuple[Float[Array, "*batch time features"], Float[Array, "*batch time source"]]:
        """`h̃` and `α`. Masked positions get no weight."""
        scores = jnp.einsum("...tf,...sf->...ts", hs, keys)
        if mask is not None:  # finite, so that an empty source gives no NaN
            scores = jnp.where(mask[..., None, :], scores, jnp.finfo(scores.dtype).min)
        weights = jax.nn.softmax(scores)
        if mask is not None:
            weights = jnp.where(mask[..., None, :], weights, 0)
        both = jnp.concatenate([hs, weights @ memory], axis=-1)
        return jnp.tanh(self._mix.apply(params.mix, both)), weights

    @property
    def _mix(self) -> Dense:
        return Dense(self.features + self.memory, self.features)
