"""The kinds of visible unit. Given the rest, a unit has `p(v) ∝ exp(field·features(v) + base(v))`.

Values are `[..., units]`, and their features and fields are `[..., units × width]`.
"""

from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core.checks import check_entries
from jaxnn.core.random import bulk_key, draw_by_inversion
from jaxnn.energy.units import (
    Units,
    check_states,
    energy_gap,
    mean_state,
    off_value,
    switch,
    thermal_noise,
)


class _Scalar:
    """What units with one feature, their own value, have in common."""

    width = 1

    def features(self, v: Array) -> Array:
        return v

    def log_base(self, v: Array) -> Array:
        return jnp.zeros_like(v)


@dataclass(frozen=True)
class TwoState(_Scalar):
    """Spins or binary units."""

    units: Units

    def log_sum(self, fields: Array, temperature: ArrayLike = 1.0) -> Array:
        """Each unit's `log Σ_v exp(field·features(v) + base(v) / T)`."""
        return jnp.logaddexp(fields, off_value(self.units) * fields)

    def means(self, fields: Array) -> Array:
        """The features' expected values."""
        return mean_state(energy_gap(fields, self.units), self.units)

    def probabilities(self, fields: Array) -> Array:
        """What is reported of each unit: the chance that it is on."""
        return jax.nn.sigmoid(energy_gap(fields, self.units))

    def draw(self, key: Array, fields: Array, temperature: ArrayLike = 1.0) -> Array:
        noise = thermal_noise(key, fields.shape, temperature, fields.dtype)
        return switch(energy_gap(fields, self.units) - noise, 1, self.units)

    def fields_for(self, v: Array, known: Array | None) -> Array:
        """The fields under which independent units best fit the rows of `v`."""
        off = off_value(self.units)
        on, rows = _total((v - off) / (1 - off), known)
        return jnp.log((on + 0.5) / (rows - on + 0.5)) / (1 - off)

    def check(self, name: str, v: ArrayLike) -> None:
        """Require spins of ±1, or binary values from 0 to 1."""
        if self.units == "spin":
            check_states(name, v, self.units)
        else:
            rule = "binary units take values from 0 to 1: scale the data"
            check_entries(name, v, lambda v: (v >= 0) & (v <= 1), rule)


@dataclass(frozen=True)
class Gaussian(_Scalar):
    """Real values with a variance of 1 about their field."""

    def log_base(self, v: Array) -> Array:
        return -(v**2) / 2

    def log_sum(self, fields: Array, temperature: ArrayLike = 1.0) -> Array:
        return (temperature * fields**2 + jnp.log(2 * jnp.pi * temperature)) / 2

    def means(self, fields: Array) -> Array:
        return fields

    def probabilities(self, fields: Array) -> Array:
        """Each unit's mean."""
        return fields

    def draw(self, key: Array, fields: Array, temperature: ArrayLike = 1.0) -> Array:
        noise = jax.random.normal(bulk_key(key), fields.shape, fields.dtype)
        return fields + jnp.sqrt(temperature).astype(fields.dtype) * noise

    def fields_for(self, v: Array, known: Array | None) -> Array:
        total, rows = _total(v, known)
        return total / jnp.maximum(rows, 1)

    def check(self, name: str, v: ArrayLike) -> None:
        check_entries(name, v, np.isfinite, "Gaussian units take finite values")


@dataclass(frozen=True)
class Categorical:
    """One of `width` levels, numbered from 0, with a feature for each."""

    width: int

    def features(self, v: Array) -> Array:
        is_level = v[..., None] == jax.lax.broadcasted_iota(v.dtype, (*v.shape, self.width), v.ndim)
        return is_level.reshape(*v.shape[:-1], v.shape[-1] * self.width).astype(v.dtype)

    def log_base(self, v: Array) -> Array:
        return jnp.zeros_like(v)

    def log_sum(self, fields: Array, temperature: ArrayLike = 1.0) -> Array:
        return jax.nn.logsumexp(self._by_unit(fields), -1)

    def means(self, fields: Array) -> Array:
        return self.probabilities(fields).reshape(fields.shape)

    def probabilities(self, fields: Array) -> Array:
        """The chance of each level, `[..., units, width]`."""
        return jax.nn.softmax(self._by_unit(fields))

    def draw(self, key: Array, fields: Array, temperature: ArrayLike = 1.0) -> Array:
        logits = self._by_unit(fields)
        gumbel = draw_by_inversion(key, _gumbel, logits.shape, logits.dtype)
        scale = jnp.expand_dims(temperature, -1) if jnp.ndim(temperature) else temperature
        return jnp.argmax(logits + scale * gumbel, -1).astype(fields.dtype)

    def fields_for(self, v: Array, known: Array | None) -> Array:
        counts, rows = _total(self.features(v), for_features(self, known))
        return jnp.log((counts + 0.5) / (rows + 0.5 * self.width))

    def check(self, name: str, v: ArrayLike) -> None:
        rule = f"the levels are the whole numbers from 0 to {self.width - 1}"
        check_entries(name, v, lambda v: np.isin(v, np.arange(self.width)), rule)

    def _by_unit(self, fields: Array) -> Array:
        return fields.reshape(*fields.shape[:-1], fields.shape[-1] // self.width, self.width)


VisibleLayer: TypeAlias = TwoState | Gaussian | Categorical


def for_features(layer: VisibleLayer, flags: Array | None) -> Array | None:
    """Each unit's flag, repeated for its features."""
    return None if flags is None else jnp.repeat(flags, layer.width, axis=-1)


def _gumbel(u: Array) -> Array:
    return -jnp.log(-jnp.log(u))


def _total(x: Array, known: Array | None) -> tuple[Array, Array]:
    known = jnp.ones_like(x, bool) if known is None else known
    return jnp.where(known, x, 0).sum(0), known.sum(0)
