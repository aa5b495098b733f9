"""Dropout."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core.checks import check_values
from jaxnn.core.random import bulk_key


def dropout(key: Array | None, x: Array, rate: float | Array) -> Array:
    """Zero each entry with probability `rate`, and scale the rest by `1 / (1 − rate)`.

    No key means no dropout (Srivastava et al. 2014).

    >>> sorted(set(dropout(jax.random.key(0), jnp.ones(100), rate=0.5).tolist()))
    [0.0, 2.0]
    """
    check_rate("rate", rate)
    if key is None or (isinstance(rate, int | float) and rate == 0):
        return x
    keep = jax.random.bernoulli(bulk_key(key), 1.0 - rate, jnp.shape(x))
    return jnp.where(keep, x / (1.0 - rate), 0)


def check_rate(name: str, rate: float | Array) -> None:
    """Require a share of units that leaves some standing."""
    check_values(name, rate, lambda r: (r >= 0) & (r < 1), "a dropout rate lies in [0, 1)")


@dataclass(frozen=True)
class Dropout:
    """`dropout` as a model without parameters, for one place in a `Stack`."""

    rate: float

    def __post_init__(self) -> None:
        check_rate("rate", self.rate)

    def init(self, key: Array) -> tuple[()]:
        return ()

    def apply(self, params: tuple[()], x: Array, key: Array | None = None) -> Array:
        return dropout(key, x, self.rate)
