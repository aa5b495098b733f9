"""Dense layers and embeddings."""

import functools
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxnn.core.arrays import add_bias
from jaxnn.core.checks import as_indices, check_count, check_last_axis, check_params
from jaxnn.core.parameters import Parameters


class DenseParams(Parameters):
    """One column of weights, and one bias, for each output."""

    weights: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]


@dataclass(frozen=True)
class Dense:
    """The affine map `v = x·W + b`.

    >>> layer = Dense(inputs=3, outputs=2)
    >>> layer.apply(layer.init(jax.random.key(0)), jnp.ones((7, 3))).shape
    (7, 2)
    """

    inputs: int
    outputs: int

    def __post_init__(self) -> None:
        check_count("inputs", self.inputs)
        check_count("outputs", self.outputs)

    def init(self, key: Array) -> DenseParams:
        """Glorot weights and zero biases."""
        weights = jax.nn.initializers.glorot_uniform()(key, (self.inputs, self.outputs))
        return DenseParams(weights, jnp.zeros(self.outputs))

    @functools.partial(jax.jit, static_argnums=0)
    def apply(self, params: DenseParams, x: ArrayLike) -> Array:
        """From `[..., inputs]` to `[..., outputs]`, in the parameters' dtype."""
        check_params(self, params)
        check_last_axis("x", x, self.inputs, "Flatten each example to one vector.")
        return add_bias(jnp.asarray(x, params.weights.dtype) @ params.weights, params.bias)


class EmbeddingParams(Parameters):
    """One row for each token."""

    table: Float[Array, "tokens features"]


@dataclass(frozen=True)
class Embedding:
    """A learnt vector for each token: `one_hot(token)·table`, without the product.

    The table starts with a deviation of `scale`. It is small because rare tokens get few updates,
    and would otherwise stay mostly noise.

    Given a key, each of the last `rare` tokens is read as token 0 half of the time. That trains
    token 0 to stand for words never seen; `Vocabulary.embedding` sets it up.

    >>> layer = Embedding(tokens=10, features=4)
    >>> layer.apply(layer.init(jax.random.key(0)), jnp.array([[1, 2, 9]])).shape
    (1, 3, 4)
    """

    tokens: int
    features: int
    scale: float = 0.05
    _: KW_ONLY
    rare: int = 0

    def __post_init__(self) -> None:
        check_count("tokens", self.tokens)
        check_count("features", self.features)
        check_count("rare", self.rare, minimum=0)

    def init(self, key: Array) -> EmbeddingParams:
        """Normal entries."""
        return EmbeddingParams(self.scale * jax.random.normal(key, (self.tokens, self.features)))

    def apply(self, params: EmbeddingParams, tokens: ArrayLike, key: Array | None = None) -> Array:
        """From integers `[...]` to `[..., features]`.

        A token out of range is an error. Under `jit`, where it cannot be seen, it gives NaN.
        """
        return self._look_up(params, _read_tokens(self, tokens, key))

    @functools.partial(jax.jit, static_argnums=0)
    def _look_up(self, params: EmbeddingParams, tokens: Array) -> Array:
        check_params(self, params)
        return params.table.at[tokens].get(mode="fill", wrap_negative_indices=False)


@dataclass(frozen=True)
class OneHot:
    """A unit for each token, with no parameters. `rare` is as in `Embedding`.

    >>> OneHot(tokens=3).apply((), jnp.array([2, 0])).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """

    tokens: int
    _: KW_ONLY
    rare: int = 0

    def __post_init__(self) -> None:
        check_count("tokens", self.tokens)
        check_count("rare", self.rare, minimum=0)

    def init(self, key: Array) -> tuple[()]:
        return ()

    def apply(self, params: tuple[()], tokens: ArrayLike, key: Array | None = None) -> Array:
        """From integers `[...]` to `[..., tokens]`. A token out of range is as in `Embedding`."""
        code = jax.nn.one_hot(_read_tokens(self, tokens, key), self.tokens)
        return jnp.where(code.any(-1, keepdims=True), code, jnp.nan)


def _read_tokens(model: Embedding | OneHot, tokens: ArrayLike, key: Array | None) -> Array:
    tokens = as_indices("tokens", tokens, model.tokens)
    if key is None or not model.rare:
        return tokens
    is_rare = (tokens >= model.tokens - model.rare) & (tokens < model.tokens)
    return jnp.where(is_rare & jax.random.bernoulli(key, shape=tokens.shape), 0, tokens)
