"""The likelihood and the pseudo-likelihood of visible patterns, exactly."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core import PyTree
from jaxnn.core.arrays import add_bias, zero_masked
from jaxnn.core.checks import as_scalar, check_finite_params
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.layers import Categorical
from jaxnn.energy.likelihood.enumeration import check_sum, log_partition, log_sum_over_states
from jaxnn.energy.patterns import as_visible
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.units import energy_gap, off_value

_TERMS_PER_BLOCK = 2**21
_TOO_MANY_HIDDEN = "Use infer for conditional probabilities, or the rule's validation loss."


def log_likelihood(
    model: Boltzmann | RBM,
    params: PyTree,
    v: ArrayLike,
    known: ArrayLike | None = None,
    *,
    log_z: ArrayLike | None = None,
) -> Array:
    """`log p(v)`, from `[..., visible]` to `[...]`, summing over all units that are not `known`.

    `log_z` is exact by default; for a large machine, pass `estimate_log_partition(...).value`.

    >>> rbm = RBM(visible=3, hidden=2)
    >>> flat = jax.tree.map(jnp.zeros_like, rbm.init(jax.random.key(0)))
    >>> round(float(jnp.exp(log_likelihood(rbm, flat, jnp.ones(3)))), 4)
    0.125
    """
    v, known = as_visible(model, v, known)
    check_finite_params(params)
    if isinstance(model, Boltzmann) or known is not None:
        units, terms = _summed_units(model, known is not None), math.prod(v.shape[:-1])
        check_sum(
            f"The likelihood of {terms} rows under {model}",
            units,
            terms * model.size,
            _TOO_MANY_HIDDEN,
        )
    if isinstance(model, RBM) and model.missing == "absent" and known is not None:
        if log_z is not None:
            raise ValueError("Where units are absent, each row has its own log Z: leave log_z out.")
        return _rbm_weights(model, params, v, known, ~known) - _rbm_weights(
            model, params, v, known & False, ~known
        )
    log_z = log_partition(model, params) if log_z is None else as_scalar("log_z", log_z)
    if isinstance(model, Boltzmann):
        return _machine_weights(model, params, v, known) - log_z
    if known is None:
        return -model.free_energy(params, v) - log_z
    return _rbm_weights(model, params, v, known, known & False) - log_z


def pseudo_log_likelihood(model: Boltzmann | RBM, params: PyTree, v: ArrayLike) -> Array:
    """`Σ_i log p(v_i | the other visible units)`, from `[..., visible]` to `[...]`. It needs no Z.

    >>> machine = Boltzmann(visible=3)
    >>> flat = machine.from_matrix(jnp.zeros((3, 3)), jnp.zeros(3))
    >>> round(float(jnp.exp(pseudo_log_likelihood(machine, flat, jnp.ones(3)))), 4)
    0.125
    """
    v, _ = as_visible(model, v, None)
    check_finite_params(params)
    if model.units == "gaussian":
        raise ValueError("Gaussian units have no pseudo-likelihood in closed form.")
    if isinstance(model, Boltzmann) and model.hidden:
        terms = v.size * model.size
        check_sum(f"The pseudo-likelihood under {model}", model.hidden, terms, _TOO_MANY_HIDDEN)
    return _pseudo_log_likelihood(model, params, v)


def unit_log_chances(rbm: RBM, params: RBMParams, v: Array, fields: Array, units: Array) -> Array:
    """`log p(v_i | the rest)` for `units: [rows, probes]`, given the rows' hidden `fields`."""
    layer, values = rbm.visible_layer, jnp.take_along_axis(v, units, axis=1)
    weights = params.weights.reshape(rbm.visible, layer.width, rbm.hidden)[units]
    biases = params.visible_bias.reshape(rbm.visible, layer.width)[units]
    if isinstance(layer, Categorical):
        options = jnp.eye(layer.width, dtype=v.dtype)
        given = shares = layer.features(values[..., None])
    else:
        off = off_value(rbm.hidden_layer.units)
        options, given = jnp.array([[off], [1]], v.dtype), values[..., None]
        shares = jnp.concatenate([1 - given, given - off], -1) / (1 - off)
    # For each value that the unit could take, the change in its features and so in the fields.
    moved = fields[:, None, None] + (options[None, None] - given[:, :, None]) @ weights
    log_weights = biases @ options.T + rbm.hidden_layer.log_sum(moved).sum(-1)
    return jnp.sum(shares * jax.nn.log_softmax(log_weights), -1)


@functools.partial(jax.jit, static_argnames="model")
def _pseudo_log_likelihood(model: Boltzmann | RBM, params: PyTree, v: Array) -> Array:
    v = v.astype(jax.tree.leaves(params)[0].dtype)
    if isinstance(model, Boltzmann) and not model.hidden:
        gaps = energy_gap(model.fields(params, v), model.units)
        return jax.nn.log_sigmoid(jnp.where(v == 1, gaps, -gaps)).sum(-1)

    def of_row(v: Array) -> Array:
        if isinstance(model, RBM):
            fields, units = model.hidden_fields(params, v[None]), jnp.arange(model.visible)[None]
            return unit_log_chances(model, params, v[None], fields, units).sum()
        other = 1 + off_value(model.units) - v
        variants = jnp.where(jnp.eye(len(v) + 1, len(v), dtype=bool), other[None], v[None])
        weights = _machine_weights(model, params, variants, None)
        return jax.nn.log_sigmoid(weights[-1] - weights[:-1]).sum()

    terms = model.visible * model.size * model.visible_layer.width
    block = max(1, _TERMS_PER_BLOCK // terms) if isinstance(model, RBM) else 1
    rows = v.reshape(-1, model.visible)
    return lax.map(jax.checkpoint(of_row), rows, batch_size=block).reshape(v.shape[:-1])


def _summed_units(model: Boltzmann | RBM, has_gaps: bool) -> int:
    return model.size if has_gaps and isinstance(model, Boltzmann) else model.hidden


@functools.partial(jax.jit, static_argnames="machine")
def _machine_weights(
    machine: Boltzmann, params: BoltzmannParams, v: Array, known: Array | None
) -> Array:
    """`log Σ exp(−E)` over the hidden units, and over the visible ones that are not known."""
    dtype, count = params.couplings.dtype, _summed_units(machine, known is not None)
    widen = [(0, 0)] * (v.ndim - 1) + [(0, machine.hidden)]
    fixed = jnp.pad(jnp.ones_like(v, bool) if known is None else known, widen)
    v = jnp.pad(v.astype(dtype), widen)

    def log_weights(s: Array) -> Array:
        s = jnp.pad(s, ((0, 0), (machine.size - count, 0)))
        return jax.vmap(lambda s: -machine.energy(params, jnp.where(fixed, v, add_bias(0 * v, s))))(
            s
        )

    total = log_sum_over_states(log_weights, count, v.size, machine.units, dtype)
    # Enumerating a unit that is known counts each state twice.
    return total if known is None else total - math.log(2) * known.sum(-1)


@functools.partial(jax.jit, static_argnames="rbm")
def _rbm_weights(rbm: RBM, params: RBMParams, v: Array, known: Array, absent: Array) -> Array:
    """The same for an RBM, whose visible units are independent once the hidden ones are given."""
    dtype, layer = params.weights.dtype, rbm.visible_layer
    features, summed = rbm.features(v.astype(dtype), known), (~known & ~absent).astype(dtype)

    def log_weights(h: Array) -> Array:
        fields = rbm.visible_fields(params, h)
        total = jnp.inner(fields, features) + jnp.inner(layer.log_sum(fields), summed)
        return add_bias(total, h @ params.hidden_bias, axis=0)

    terms, units = len(params.weights) + v.size // rbm.visible, rbm.hidden_layer.units
    with jax.default_matmul_precision("highest"):
        total = log_sum_over_states(log_weights, rbm.hidden, terms, units, dtype)
    return total + zero_masked(known, layer.log_base(v.astype(dtype))).sum(-1)
