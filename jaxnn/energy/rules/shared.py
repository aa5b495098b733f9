"""What the learning rules share: a gradient that is given outright, and a score to watch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import Mean, PyTree
from jaxnn.energy.chains.kernel import Kernel

VALIDATION_PROBES = 16
"""How many visible units of each row the pseudo-likelihood is estimated from."""

_OFFSET_RATE = 0.01
# A ladder adapts as gently as it would after this many sweeps of a warm-up.
_LADDER_AGE = 10_000


class LearningState(NamedTuple):
    """What a rule carries from step to step."""

    chains: PyTree
    """Those of the free phase, if they persist."""
    offsets: PyTree
    """With centring, a running mean of each unit in the clamped phase."""


def loss_with_gradient(value: Array, rows: int, params: PyTree, gradient: PyTree) -> Mean:
    """A loss that reads `value`, and whose derivative by `params` is `gradient`.

    The likelihood itself is out of reach, although its gradient can be sampled.
    """
    value, gradient = jax.lax.stop_gradient((value, gradient))
    return Mean(rows * _attach(value, params, gradient), rows)


@jax.custom_jvp
def _attach(value: Array, params: PyTree, gradient: PyTree) -> Array:
    return value


@_attach.defjvp
def _attached_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, _, gradient = primals
    slopes = jax.tree.map(lambda g, direction: jnp.sum(g * direction), gradient, tangents[1])
    return value, jnp.asarray(sum(jax.tree.leaves(slopes)), value.dtype)


def probed_units(key: Array, rows: int, visible: int, probes: int) -> Array:
    """Evenly spread visible units `[rows, probes]`; all of them if there are no more than that."""
    probes = min(probes, visible)
    first = jax.random.randint(key, (rows, 1), 0, visible)
    return (first + (jnp.arange(probes) * visible // probes)[None]) % visible


def validation_key(batch_number: Array) -> Array:
    """The same draws in every validation, so that epochs differ only by their parameters."""
    return jax.random.fold_in(jax.random.key(0), batch_number)


def phase_metrics(clamped: Array, free: Array) -> dict[str, Array]:
    """The root mean square of each phase's correlations, and of their difference."""
    parts = {
        "clamped_correlation": clamped,
        "free_correlation": free,
        "correlation_gap": free - clamped,
    }
    return {name: jnp.sqrt(jnp.sum(x**2) / max(x.size, 1)) for name, x in parts.items()}


def track_offsets(offsets: PyTree, means: PyTree) -> PyTree:
    """Move the offsets of centring, if there are any, toward the clamped phase's means."""
    if offsets is None:
        return None
    return jax.tree.map(lambda old, new: old + _OFFSET_RATE * (new - old), offsets, means)


def continue_chains(
    key: Array, kernel: Kernel, chains: PyTree, sweeps: int, temperature: float
) -> PyTree:
    """Sweep persistent chains. The machine keeps changing, so a ladder never stops adapting."""

    def sweep(chains: PyTree, key: Array) -> tuple[PyTree, None]:
        chains, info = kernel.sweep(key, chains, jnp.asarray(temperature))
        return kernel.adapt(chains, info, jnp.asarray(_LADDER_AGE)), None

    return jax.lax.scan(sweep, chains, jax.random.split(key, sweeps))[0]
