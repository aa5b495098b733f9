"""The restricted Boltzmann machine."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxnn.core import PyTree
from jaxnn.core.arrays import add_bias, zero_masked
from jaxnn.core.checks import (
    check_count,
    check_finite_params,
    check_last_axis,
    check_params,
    is_concrete,
)
from jaxnn.core.description import describe
from jaxnn.core.parameters import Parameters
from jaxnn.energy.layers import Categorical, Gaussian, TwoState, VisibleLayer, for_features
from jaxnn.energy.patterns import as_patterns


class RBMParams(Parameters):
    """The couplings between the two layers, and each layer's biases.

    A categorical unit has a row of weights and a bias for each of its levels, one after another.
    """

    weights: Float[Array, "visible hidden"]
    visible_bias: Float[Array, " visible"]
    hidden_bias: Float[Array, " hidden"]


@dataclass(frozen=True)
class RBM:
    """A Boltzmann machine with no couplings within a layer (Smolensky 1986).

        E(v, h) = −v·W·h − a·v − b·h

    Args:
        units: the kind of visible unit. `"binary"` reads values between 0 and 1 as probabilities.
            `"gaussian"` adds `v·v / 2` to the energy, which suits data with a variance near 1.
            `"categorical"` takes whole numbers below `levels`, and `v` above is their one-hot
            code. Hidden units are spins if the visible ones are, and otherwise binary.
        missing: what a value that is not known means. `"unknown"` sums over all that it could be.
            `"absent"` gives each row a machine without that unit (Salakhutdinov, Mnih and Hinton
            2007), which suits ratings, where nearly all are missing.

    >>> rbm = RBM(visible=6, hidden=2)
    >>> rbm.hidden_probabilities(rbm.init(jax.random.key(0)), jnp.zeros(6)).tolist()
    [0.5, 0.5]
    """

    visible: int
    hidden: int
    units: Literal["binary", "spin", "gaussian", "categorical"] = "binary"
    _: KW_ONLY
    levels: int | None = None
    missing: Literal["unknown", "absent"] = "unknown"

    def __post_init__(self) -> None:
        check_count("visible", self.visible)
        check_count("hidden", self.hidden)
        if self.units not in ("binary", "spin", "gaussian", "categorical"):
            raise ValueError(
                f'units must be "binary", "spin", "gaussian" or "categorical", got {self.units!r}.'
            )
        if self.units == "categorical":
            check_count("levels", self.levels, minimum=2)
        elif self.levels is not None:
            raise ValueError('levels needs units="categorical".')
        if self.missing not in ("unknown", "absent"):
            raise ValueError(f'missing must be "unknown" or "absent", got {self.missing!r}.')

    def __repr__(self) -> str:
        return describe(self)

    @property
    def size(self) -> int:
        """The number of units."""
        return self.visible + self.hidden

    @property
    def visible_layer(self) -> VisibleLayer:
        """The kind of the visible units."""
        if self.levels is not None:
            return Categorical(self.levels)
        return Gaussian() if self.units == "gaussian" else self.hidden_layer

    @property
    def hidden_layer(self) -> TwoState:
        """The kind of the hidden units."""
        return TwoState("spin" if self.units == "spin" else "binary")

    def init(self, key: Array, data: PyTree = None) -> RBMParams:
        """Small weights. The biases are zero or, given training `data`, match its means."""
        features = self.visible * self.visible_layer.width
        weights = 0.01 * jax.random.normal(key, (features, self.hidden))
        if data is None:
            return RBMParams(weights, jnp.zeros(features), jnp.zeros(self.hidden))
        fields = self.visible_layer.fields_for(*as_patterns(self, data))
        return RBMParams(weights, fields.astype(weights.dtype), jnp.zeros(self.hidden))

    def energy(self, params: RBMParams, s: ArrayLike) -> Array:
        """`E(v, h)` of states `[..., visible + hidden]`, the visible units first."""
        check_last_axis("s", s, self.size, "For the visible units alone, use free_energy.")
        self.check_state("s", s)
        check_finite_params(params)
        return self._energy(params, jnp.asarray(s))

    def free_energy(self, params: RBMParams, v: ArrayLike) -> Array:
        """`F(v) = −log Σ_h exp(−E(v, h))`, from `[..., visible]` to `[...]`.

        For binary units that is `−a·v − Σ_j softplus(v·W_j + b_j)`.
        """
        self.check_visible("v", v)
        check_finite_params(params)
        return self._free_energy(params, jnp.asarray(v))

    def hidden_probabilities(self, params: RBMParams, v: ArrayLike) -> Array:
        """`p(h_j on | v)`, from `[..., visible]` to `[..., hidden]`."""
        self.check_visible("v", v)
        check_finite_params(params)
        return self.hidden_layer.probabilities(self.hidden_fields(params, v))

    def visible_probabilities(self, params: RBMParams, h: ArrayLike) -> Array:
        """`p(v_i on | h)`, from `[..., hidden]` to `[..., visible]`.

        Gaussian units give their means, and categorical ones `[..., visible, levels]`.
        """
        self.hidden_layer.check("h", h)
        check_finite_params(params)
        return self.visible_layer.probabilities(self.visible_fields(params, h))

    @functools.partial(jax.jit, static_argnums=0)
    def hidden_fields(self, params: RBMParams, v: ArrayLike, known: Array | None = None) -> Array:
        """`v·W + b`, without the units that are not `known`."""
        check_params(self, params)
        features = self.features(jnp.asarray(v, params.weights.dtype), known)
        return add_bias(features @ params.weights, params.hidden_bias)

    @functools.partial(jax.jit, static_argnums=0)
    def visible_fields(self, params: RBMParams, h: ArrayLike) -> Array:
        """`h·Wᵀ + a`."""
        check_params(self, params)
        check_last_axis("h", h, self.hidden)
        sums = jnp.inner(jnp.asarray(h, params.weights.dtype), params.weights)
        return add_bias(sums, params.visible_bias)

    def features(self, v: Array, known: Array | None = None) -> Array:
        """What the weights multiply: `v`, or its one-hot code; zero where it is not `known`."""
        check_last_axis("v", v, self.visible, "Flatten each example to one vector.")
        layer = self.visible_layer
        return zero_masked(for_features(layer, known), layer.features(v))

    def check_visible(self, name: str, v: ArrayLike) -> None:
        """Require values that the visible units can take."""
        self.visible_layer.check(name, v)

    def check_state(self, name: str, s: ArrayLike) -> None:
        """The same for whole states."""
        if is_concrete(s):
            is_visible = np.arange(self.size) < self.visible
            self.visible_layer.check(name, np.where(is_visible, s, True))
            self.hidden_layer.check(name, np.where(is_visible, True, s))

    def _own_terms(self, params: RBMParams, v: Array) -> Array:
        """The part of −E that depends on the visible units alone."""
        return self.features(v) @ params.visible_bias + self.visible_layer.log_base(v).sum(-1)

    @functools.partial(jax.jit, static_argnums=0)
    def _energy(self, params: RBMParams, s: Array) -> Array:
        v, h = jnp.split(s.astype(params.weights.dtype), [self.visible], axis=-1)
        with jax.default_matmul_precision("highest"):
            return -jnp.sum(self.hidden_fields(params, v) * h, -1) - self._own_terms(params, v)

    @functools.partial(jax.jit, static_argnums=0)
    def _free_energy(self, params: RBMParams, v: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            sums = self.hidden_layer.log_sum(self.hidden_fields(params, v))
            return -sums.sum(-1) - self._own_terms(params, v.astype(sums.dtype))
