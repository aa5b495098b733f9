"""Two-state units, and the rule by which they switch at a temperature."""

from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxnn.core.checks import as_scalar, check_entries, check_values
from jaxnn.core.random import bulk_key, draw_by_inversion

Units: TypeAlias = Literal["spin", "binary"]
"""A unit that is on has the value 1. Off is −1 for a spin, and 0 for a binary unit."""


def off_value(units: Units) -> int:
    """The value of a unit that is off."""
    if units not in ("spin", "binary"):
        raise ValueError(f'units must be "spin" (±1) or "binary" (0/1), got {units!r}.')
    return -1 if units == "spin" else 0


def energy_gap(field: Array, units: Units) -> Array:
    """`E(off) − E(on)` of a unit whose local field is `Σ_j w_ij·s_j + b_i`."""
    return (1 - off_value(units)) * field


def on_probability(gap: ArrayLike, temperature: ArrayLike = 1.0) -> Array:
    """`σ(gap / T)`, where `gap = E(off) − E(on)`. At `T = 0` it is a step, with ½ at a tie.

    >>> on_probability(jnp.array([-1.0, 0.0, 1.0]), temperature=0.0).tolist()
    [0.0, 0.5, 1.0]
    """
    temperature = as_temperature(temperature)
    gap = jnp.asarray(gap)
    frozen = jnp.equal(temperature, 0)
    warm = jax.nn.sigmoid(gap / jnp.where(frozen, 1, temperature))
    return jnp.where(frozen, (1 + jnp.sign(gap)) / 2, warm)


def stochastic_unit(
    key: Array,
    gap: ArrayLike,
    state: ArrayLike,
    temperature: ArrayLike = 1.0,
    units: Units = "spin",
) -> Array:
    """Turn each unit on with probability `σ(gap / T)`. At `T = 0` a tie keeps `state`.

    >>> gap = jnp.array([-3.0, 0.0, 0.0, 3.0])
    >>> stochastic_unit(jax.random.key(0), gap, jnp.array([1, 1, -1, -1]), temperature=0).tolist()
    [-1.0, 1.0, -1.0, 1.0]
    """
    temperature = as_temperature(temperature)
    gap = jnp.asarray(gap, jnp.result_type(gap, float))
    return switch(gap - thermal_noise(key, gap.shape, temperature, gap.dtype), state, units)


def thermal_noise(
    key: Array, shape: tuple[int, ...], temperature: ArrayLike, dtype: DTypeLike
) -> Array:
    """Logistic noise of scale T, which a gap exceeds with probability `σ(gap / T)`."""
    noise = draw_by_inversion(key, _logit, shape, dtype)
    return (jnp.asarray(temperature, noise.dtype) * noise).astype(dtype)


def _logit(u: Array) -> Array:
    return jnp.log(u / (1 - u))


def mean_state(gap: Array, units: Units) -> Array:
    """The mean of a unit at a temperature of 1."""
    off = off_value(units)
    return off + (1 - off) * jax.nn.sigmoid(gap)


def switch(margin: Array, state: ArrayLike, units: Units) -> Array:
    """On where the gap exceeds the noise by a positive margin, off where negative, else as was."""
    state = jnp.asarray(state, margin.dtype)
    return jnp.where(margin > 0, 1, jnp.where(margin < 0, off_value(units), state))


def random_states(key: Array, shape: tuple[int, ...], units: Units, dtype: DTypeLike) -> Array:
    """Units that are on or off with equal probability."""
    on = jax.random.bernoulli(bulk_key(key), shape=shape)
    return jnp.where(on, 1, off_value(units)).astype(dtype)


def check_states(name: str, states: ArrayLike, units: Units) -> None:
    """Require that every unit is on or off."""
    off = off_value(units)
    fix = "convert 0/1 with 2 * x - 1" if units == "spin" else "threshold or convert the data"
    rule = f"{units} units are {off} or 1: {fix}"
    check_entries(name, states, lambda s: (s == 1) | (s == off), rule)


def as_temperature(temperature: ArrayLike, *, positive: bool = False) -> Any:
    """One finite temperature that is not negative, and perhaps not zero either."""
    scalar = as_scalar("temperature", temperature)
    check_temperatures("temperature", temperature, positive=positive)
    return scalar


def check_temperatures(name: str, values: ArrayLike, *, positive: bool = False) -> None:
    """The same of each entry."""
    rule = f"a temperature must be finite and {'above' if positive else 'at least'} 0"
    check_values(name, values, lambda t: np.isfinite(t) & (t > 0 if positive else t >= 0), rule)
