"""log Z by annealed importance sampling (Neal 2001), forward or in reverse."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core import PyTree
from jaxnn.core.checks import check_count, check_finite_params, check_params
from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.estimate import Estimate
from jaxnn.energy.likelihood.paths import MachinePath, RBMPath
from jaxnn.energy.patterns import as_patterns
from jaxnn.energy.rbm import RBM
from jaxnn.energy.units import as_temperature

_PILOT_SHARE = 10


def estimate_log_partition(
    key: Array,
    model: Boltzmann | RBM,
    params: PyTree,
    temperature: ArrayLike = 1.0,
    *,
    runs: int = 100,
    steps: int = 10_000,
    data: ArrayLike | None = None,
    reverse: bool = False,
) -> Estimate:
    """Estimate `log Z` by weighing chains that pass from a simple distribution to the machine's.

    Short pilot runs choose that distribution and the spacing of the steps. The estimate of Z is
    unbiased, so that of log Z tends to be low; in reverse, it tends to be high. Trust it when the
    two agree, and the effective number of runs is not small.

    Args:
        runs: how many independent chains.
        steps: how many distributions each passes through, with a sweep at each.
        data: typical patterns `[rows, visible]`. An RBM starts from their means, and reverse runs
            start at them. By default, the pilot's samples serve.
        reverse: go from the machine's distribution to the simple one. That takes the start to be
            at equilibrium after `steps / 10` sweeps.

    >>> machine, key = Boltzmann(visible=40), jax.random.key(0)
    >>> estimate = estimate_log_partition(key, machine, machine.init(key), steps=200)
    >>> round(float(estimate.value) / math.log(2))
    40
    """
    check_count("runs", runs, minimum=2)
    check_count("steps", steps)
    check_finite_params(params)
    temperature = as_temperature(temperature, positive=True)
    v = None if data is None else as_patterns(model, jnp.asarray(data))[0]
    return _estimate(key, model, params, temperature, v, runs, steps, bool(reverse))


@functools.partial(jax.jit, static_argnames=("model", "runs", "steps", "reverse"))
def _estimate(
    key: Array,
    model: Boltzmann | RBM,
    params: PyTree,
    temperature: Array,
    data: Array | None,
    runs: int,
    steps: int,
    reverse: bool,
) -> Estimate:
    check_params(model, params)
    params, temperature = lax.stop_gradient((params, temperature))
    dtype, keys = jax.tree.leaves(params)[0].dtype, iter(jax.random.split(key, 9))
    params = jax.tree.map(lambda p: (p / temperature).astype(dtype), params)
    data, stretch = None if data is None else data.astype(dtype), jnp.zeros((), dtype)
    if isinstance(model, RBM) and model.units == "gaussian":  # v = √T·u has a variance of 1 in u
        root = jnp.sqrt(temperature).astype(dtype)
        params = params.replace(
            weights=root * params.weights, visible_bias=root * params.visible_bias
        )
        data, stretch = None if data is None else data / root, model.visible * jnp.log(root)

    # The pilot's steps are closer at first, where strong couplings do all of their work.
    pilot = jnp.linspace(0, 1, max(2, steps // _PILOT_SHARE) + 1, dtype=dtype) ** 3
    path: MachinePath | RBMPath
    with jax.default_matmul_precision("highest"):
        if isinstance(model, RBM):
            path, typical = RBMPath(model, params, params.visible_bias), data
            if typical is None:
                typical = _walk(next(keys), path, path.draw(next(keys), runs), pilot)[0]
            path = RBMPath(model, params, model.visible_layer.fields_for(typical, None))
        else:
            path = MachinePath(model, params)
        chains, _, spreads = _walk(next(keys), path, path.draw(next(keys), runs), pilot)
        betas = _even_steps(pilot, spreads, steps)

        if reverse:
            if data is not None:
                chains = path.at_data(next(keys), jax.random.choice(next(keys), data, (runs,)))
            betas = jnp.concatenate([jnp.ones_like(pilot), betas[::-1]])
        else:
            chains = path.draw(next(keys), runs)
        _, log_weights, _ = _walk(next(keys), path, chains, betas)

    weights = jax.nn.softmax(log_weights)
    log_mean = jax.nn.logsumexp(log_weights) - math.log(runs)
    value = path.log_z + stretch + (-log_mean if reverse else log_mean)
    error = math.sqrt(runs) * weights.std(ddof=1)
    return Estimate(value, error, 1 / jnp.sum(weights**2))


def _walk(
    key: Array, path: MachinePath | RBMPath, chains: PyTree, betas: Array
) -> tuple[PyTree, Array, Array]:
    """The last chains, their log-weights, and how much each step's increments spread."""

    def step(carry: tuple, now: tuple[Array, Array, Array]) -> tuple[tuple, tuple[Array, Array]]:
        (chains, log_weights), (key, old, new) = carry, now
        rise = path.log_ratio(chains, old, new)
        # What all chains share is summed apart, and in a tree, so that rounding does not pile up.
        shared = rise.mean()
        return (path.move(key, chains, new), log_weights + rise - shared), (shared, rise.std())

    start = chains, jnp.zeros_like(path.log_ratio(chains, betas[0], betas[0]))
    schedule = jax.random.split(key, len(betas) - 1), betas[:-1], betas[1:]
    (chains, log_weights), (shared, spreads) = lax.scan(step, start, schedule)
    return chains, log_weights + shared.sum(), spreads


def _even_steps(pilot: Array, spreads: Array, steps: int) -> Array:
    """Values of β between which the weights spread equally, blended with even ones for safety."""
    length = jnp.cumulative_sum(jnp.nan_to_num(spreads, posinf=0), include_initial=True)
    length = length / jnp.where(length[-1] > 0, length[-1], 1) + pilot / 4
    betas = jnp.interp(jnp.linspace(0, length[-1], steps + 1), length, pilot)
    return betas.at[0].set(0).at[-1].set(1).astype(pilot.dtype)
