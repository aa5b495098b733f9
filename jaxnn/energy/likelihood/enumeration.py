"""Exact sums over all states of a small machine, a bounded block at a time."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp
from jax.typing import ArrayLike, DTypeLike

from jaxnn.core import PyTree
from jaxnn.core.checks import check_finite_params, check_params
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.units import Units, as_temperature, off_value

MOST_TERMS = 2**32
"""The longest sum attempted: some tens of seconds on a CPU."""

_TERMS_PER_BLOCK = 2**20
_TABULATED_UNITS = 10


def log_partition(model: Boltzmann | RBM, params: PyTree, temperature: ArrayLike = 1.0) -> Array:
    """The exact `log Z = log Σ_s exp(−E(s) / T)`. Its gradient is the model's correlations / T.

    A Boltzmann machine may have up to 32 units. An RBM enumerates only its smaller two-state
    layer, and needs `2**smaller × larger ≤ 2**32`. Anything larger is refused at once.

    >>> machine = Boltzmann(visible=3)
    >>> flat = machine.from_matrix(jnp.zeros((3, 3)), jnp.zeros(3))
    >>> round(float(jnp.exp(log_partition(machine, flat))), 3)
    8.0
    """
    units, terms_each = model.size, 1
    if isinstance(model, RBM):
        units, terms_each = model.hidden, model.visible * model.visible_layer.width
        if _visible_is_smaller(model):
            units, terms_each = terms_each, units
    advice = "Use estimate_log_partition, which is annealed importance sampling."
    check_sum(f"The exact log Z of {model}", units, terms_each, advice)
    temperature = as_temperature(temperature, positive=True)
    check_finite_params(params)
    return _log_partition(model, params, jnp.asarray(temperature, float))


def check_sum(subject: str, units: int, terms_each: int, advice: str) -> None:
    """Refuse a sum over the states of that many units if it would take too long."""
    if units > 32 or 2**units * terms_each > MOST_TERMS:
        raise ValueError(
            f"{subject} is too large a sum: it would enumerate 2**{units} states. {advice}"
        )


@functools.partial(jax.jit, static_argnames="model")
def _log_partition(model: Boltzmann | RBM, params: PyTree, temperature: Array) -> Array:
    check_params(model, params)
    params = jax.tree.map(lambda p: p / temperature.astype(p.dtype), params)
    with jax.default_matmul_precision("highest"):
        if isinstance(model, RBM):
            return _sum_rbm(model, params, temperature.astype(params.weights.dtype))
        return _sum_machine(model, params)


def _sum_machine(machine: Boltzmann, params: BoltzmannParams) -> Array:
    """Tabulate the states of a few units, so that pairing them with the rest is one product."""
    w, b = machine.to_matrix(params)
    count = min(machine.size, _TABULATED_UNITS)
    few, rest = slice(count), slice(count, None)

    def negative_energy(s: Array, part: slice) -> Array:
        return jnp.sum(s @ w[part, part] * s, axis=1) / 2 + s @ b[part]

    table = _states(jnp.arange(2**count), count, machine.units, w.dtype)
    within_table, fields = negative_energy(table, few), w[rest, few] @ table.T

    def log_weights(s: Array) -> Array:
        return negative_energy(s, rest) + logsumexp(s @ fields + within_table[None], axis=1)

    return log_sum_over_states(
        log_weights, machine.size - count, len(table), machine.units, w.dtype
    )


def _sum_rbm(rbm: RBM, params: RBMParams, temperature: Array) -> Array:
    if _visible_is_smaller(rbm):  # two layers of one kind play equal parts in Z
        rbm = RBM(rbm.hidden, rbm.visible, rbm.units)
        params = RBMParams(params.weights.T, params.hidden_bias, params.visible_bias)

    def log_weights(h: Array) -> Array:
        sums = rbm.visible_layer.log_sum(rbm.visible_fields(params, h), temperature)
        return h @ params.hidden_bias + sums.sum(-1)

    terms, units = len(params.weights), rbm.hidden_layer.units
    return log_sum_over_states(log_weights, rbm.hidden, terms, units, params.weights.dtype)


def _visible_is_smaller(rbm: RBM) -> bool:
    return rbm.visible_layer == rbm.hidden_layer and rbm.visible < rbm.hidden


def log_sum_over_states(
    log_weights: Callable[[Array], Array], count: int, terms: int, units: Units, dtype: DTypeLike
) -> Array:
    """`log Σ exp(log_weights(s))` over `count` units, where each state costs `terms` terms.

    `log_weights` takes states `[block, count]` to `[block, ...]`.
    """
    block = min(2**count, 2 ** max(0, (_TERMS_PER_BLOCK // terms).bit_length() - 1))

    @jax.checkpoint  # so that the gradient too keeps only one block
    def block_sum(start: Array) -> Array:
        return logsumexp(
            log_weights(_states(start + jnp.arange(block, dtype=start.dtype), count, units, dtype)),
            0,
        )

    return logsumexp(lax.map(block_sum, jnp.arange(0, 2**count, block, dtype=jnp.uint32)), 0)


def _states(numbers: Array, count: int, units: Units, dtype: DTypeLike) -> Array:
    """The states whose units spell these numbers in binary."""
    on = (numbers[:, None] >> jnp.arange(count, dtype=numbers.dtype)[None]) & 1
    return jnp.where(on == 1, 1, off_value(units)).astype(dtype)
