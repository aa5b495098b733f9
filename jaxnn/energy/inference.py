"""What a trained machine says of the units that are not known, and what its hidden ones mean."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core import PyTree, Sampler
from jaxnn.core.arrays import select
from jaxnn.core.checks import as_flags, as_scalar, check_count, check_params, check_values
from jaxnn.energy.chains.driver import run_sweeps, running_moments
from jaxnn.energy.chains.kernel import Conditions, Model
from jaxnn.energy.chains.request import Request, check_request, uniform_states
from jaxnn.energy.chains.samplers import Gibbs
from jaxnn.energy.estimate import Estimate, across_chains
from jaxnn.energy.layers import Categorical, TwoState
from jaxnn.energy.patterns import as_visible
from jaxnn.energy.rbm import RBM
from jaxnn.energy.units import off_value

_GIBBS = Gibbs()
_UNITS_PER_BLOCK = 2**19


class Inference(NamedTuple):
    """The chance that each unit is on; for visible units, as `RBM.visible_probabilities` has it."""

    visible: Estimate
    hidden: Estimate


class Explanation(NamedTuple):
    """What each hidden unit stands for."""

    weights: Array
    """Its couplings to the visible units, `[hidden, visible]` or `[hidden, visible, levels]`."""
    strongest: Array
    """The visible units that it favours most, `[hidden, top]`: on, high, or at a high level."""


def infer(
    key: Array,
    model: Model,
    params: PyTree,
    values: ArrayLike,
    known: ArrayLike | None = None,
    *,
    noise: ArrayLike | None = None,
    chains: int = 16,
    sweeps: int = 100,
    sampler: Sampler = _GIBBS,
) -> Inference:
    """Clamp what is known of each row, and estimate the probabilities of all the other units.

    Args:
        values: `[..., visible]`; anything, even NaN, where they are not known.
        known: bool, shaped as `values` or `[visible]`; by default all.
        noise: to denoise, the chance that a known two-state value has been flipped.
        chains: for each row.
        sweeps: to average over, after as many of warm-up.

    An RBM needs no chains for whole rows, nor where its missing units are `"absent"`. In the
    second case the visible units' figures are those given the hidden units' means.

    >>> from jaxnn.energy import Boltzmann
    >>> pair = Boltzmann(visible=2)
    >>> params = pair.from_matrix(np.array([[0, 1], [1, 0]]), np.zeros(2))
    >>> values = np.array([1, np.nan])
    >>> found = infer(jax.random.key(0), pair, params, values, known=~np.isnan(values))
    >>> [round(chance, 2) for chance in found.visible.value.tolist()]
    [1.0, 0.88]
    """
    v, flags = as_visible(model, values, known)
    check_count("chains", chains, minimum=2)
    check_count("sweeps", sweeps)
    request = check_request(key, model, params, chains, None, None, sampler, None)
    is_absent = isinstance(model, RBM) and model.missing == "absent"
    if noise is not None:
        if not isinstance(model.visible_layer, TwoState) or is_absent:
            raise ValueError(f"noise needs two-state units that are never absent, got {model}.")
        check_values("noise", noise, lambda p: (p > 0) & (p < 1), "a chance lies between 0 and 1")
        noise = as_scalar("noise", noise)
    elif isinstance(model, RBM) and (flags is None or is_absent):
        return _in_one_pass(model, params, v, flags)
    return _by_sampling(
        request, v, jnp.ones_like(v, bool) if flags is None else flags, noise, sweeps
    )


def top_unknown(scores: ArrayLike, known: ArrayLike, count: int) -> Array:
    """The `count` best-scored units of each row that are not known; −1 where they run out.

    >>> top_unknown(np.array([0.9, 0.2, 0.7]), np.array([True, False, False]), 3).tolist()
    [2, 1, -1]
    """
    scores, known = jnp.asarray(scores, float), as_flags("known", known)
    check_count("count", count)
    if known.shape != scores.shape or count > scores.shape[-1]:
        raise ValueError(
            f"scores and known must have one shape, with at least {count} columns, got "
            f"{list(scores.shape)} and {list(known.shape)}."
        )
    best, units = lax.top_k(jnp.where(known, -jnp.inf, scores), count)
    return jnp.where(jnp.isneginf(best), -1, units)


def explain(model: Model, params: PyTree, top: int = 5) -> Explanation:
    """Each hidden unit's couplings to the visible units, and the `top` that it favours most.

    >>> rbm = RBM(visible=9, hidden=2)
    >>> explain(rbm, rbm.init(jax.random.key(0)), top=3).strongest.shape
    (2, 3)
    """
    check_params(model, params)
    check_count("top", top)
    if isinstance(model, RBM):
        weights = favour = jnp.asarray(params.weights).T
        if model.levels:
            weights = weights.reshape(model.hidden, model.visible, model.levels)
            favour = weights @ jnp.linspace(-1, 1, model.levels, dtype=weights.dtype)
    else:
        low, high = model.edges.T
        between = np.flatnonzero((low < model.visible) & (high >= model.visible))
        weights = jnp.zeros((model.hidden, model.visible), params.couplings.dtype)
        places = high[between] - model.visible, low[between]
        weights = favour = weights.at[places].set(params.couplings[between])
    return Explanation(weights, lax.top_k(favour, min(top, model.visible))[1])


def _reported(model: Model, v: Array) -> Array:
    """Known values in the form of `probabilities`."""
    layer = model.visible_layer
    if isinstance(layer, Categorical):
        return layer.features(v[..., None])
    return (v + 1) / 2 if model.units == "spin" else v


@functools.partial(jax.jit, static_argnames="rbm")
def _in_one_pass(rbm: RBM, params: PyTree, v: Array, known: Array | None) -> Inference:
    fields, visible = rbm.hidden_fields(params, v, known), _reported(rbm, v)
    guess = rbm.visible_fields(params, rbm.hidden_layer.means(fields))
    chances = select(known, visible, rbm.visible_layer.probabilities(guess))
    both = chances, rbm.hidden_layer.probabilities(fields)
    return Inference(*(Estimate(p, jnp.zeros_like(p), jnp.full_like(p, jnp.inf)) for p in both))


@jax.jit
def _by_sampling(
    request: Request, v: Array, known: Array, noise: Array | None, sweeps: int
) -> Inference:
    model, batch_shape = request.model, v.shape[:-1]
    v = v.reshape(-1, model.visible).astype(jax.tree.leaves(request.params)[0].dtype)
    # Rows go in equal blocks, so that memory does not grow with their number.
    blocks = math.ceil(len(v) * request.count * model.size / _UNITS_PER_BLOCK) or 1
    blocks = min(blocks, max(len(v), 1))
    size = -(-len(v) // blocks)
    rows = jnp.minimum(jnp.arange(blocks * size), len(v) - 1).reshape(blocks, size)

    def block(now: tuple[Array, Array]) -> Inference:
        own = request.replace(key=now[0])
        return _infer_rows(own, v[now[1]], known.reshape(v.shape)[now[1]], noise, sweeps)

    found = lax.map(block, (jax.random.split(request.key, blocks), rows))
    return jax.tree.map(
        lambda a: a.reshape(blocks * size, *a.shape[2:])[: len(v)].reshape(
            batch_shape + a.shape[2:]
        ),
        found,
    )


def _infer_rows(
    request: Request, v: Array, known: Array, noise: Array | None, sweeps: int
) -> Inference:
    model, params, copies = request.model, request.params, request.count
    start_key, own_key, warm_key = jax.random.split(request.key, 3)
    given, flags = (
        jnp.pad(jnp.tile(a, (copies, 1)), ((0, 0), (0, model.hidden))) for a in (v, known)
    )
    state = jnp.where(flags, given, uniform_states(start_key, model, len(given), v.dtype))
    conditions, evidence = Conditions(clamp=flags), jnp.zeros_like(state)
    if noise is not None:
        off = off_value("spin" if model.units == "spin" else "binary")
        strength = jnp.log((1 - noise) / noise).astype(v.dtype) / (1 - off)
        evidence = jnp.where(flags, strength * (2 * _reported(model, given) - 1), 0)
        conditions = Conditions(evidence=evidence)
    request = request.replace(key=own_key, state=state, conditions=conditions, count=len(state))
    kernel, chains, key = request.start()

    def chances(chains: PyTree) -> tuple[Array, Array]:
        """Given all the other units, which is less noisy than counting how often each is on."""
        s, layer, first = kernel.leave(chains), model.visible_layer, model.visible
        if isinstance(model, RBM):
            fields = model.visible_fields(params, s[:, first:])
            hidden = model.hidden_layer.probabilities(model.hidden_fields(params, s[:, :first]))
        else:
            fields, rest = jnp.split(model.fields(params, s), [first], axis=1)
            hidden = layer.probabilities(rest)
        if noise is not None:
            return layer.probabilities(fields + evidence[:, :first]), hidden
        told = _reported(model, s[:, :first])
        return select(flags[:, :first], told, layer.probabilities(fields)), hidden

    chains = run_sweeps(warm_key, kernel, chains, sweeps, 1.0, sweeps)
    _, *gathered = running_moments(key, kernel, chains, chances, sweeps, 1, jnp.ones(()))
    means, variances = jax.tree.map(lambda a: a.reshape(copies, len(v), *a.shape[1:]), gathered)
    return Inference(*(across_chains(*both, sweeps) for both in zip(means, variances, strict=True)))
