"""Monte Carlo figures and their errors."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Estimate(NamedTuple):
    """A Monte Carlo figure."""

    value: Array
    error: Array
    """The standard error. It leaves out bias, such as that of chains short of equilibrium."""
    effective_size: Array
    """How many independent samples would give this error."""


def across_chains(means: Array, variances: Array, draws: Array | int) -> Estimate:
    """From each independent chain's mean and variance `[chains, ...]`, over that many draws."""
    chains, spread = len(means), means.var(0, ddof=1)
    variance = variances.mean(0) + means.var(0)
    size = jnp.where(spread == 0, draws, variance / jnp.where(spread == 0, 1, spread))
    return Estimate(means.mean(0), jnp.sqrt(spread / chains), chains * size)
