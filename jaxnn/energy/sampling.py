"""`sample`: the one place that knows about chains and sweeps."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnn.core import PyTree, Sampler
from jaxnn.core.checks import (
    as_flags,
    check_count,
    check_finite_params,
    check_hashable,
    check_params,
    is_concrete,
)
from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.gibbs import Gibbs
from jaxnn.energy.rbm import RBM
from jaxnn.energy.units import check_states, check_temperature, random_states

_GIBBS = Gibbs()


def sample(
    key: Array,
    model: Boltzmann | RBM,
    params: PyTree,
    chains: int | None = None,
    sweeps: int = 100,
    temperature: ArrayLike = 1.0,
    state: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    *,
    sampler: Sampler = _GIBBS,
) -> Array:
    """Run independent Markov chains toward `p(s) ∝ exp(−E(s) / T)`; return their last states.

    Args:
        key: for the start and for every sweep.
        model: a `Boltzmann` machine or an `RBM`.
        params: its parameters.
        chains: how many; by default one for each row of `state`, or else 64.
        sweeps: how often each unit is updated.
        temperature: T. At 0 every unit takes its lower energy, and a tie keeps its state.
        state: where to start, `[size]` or `[chains, size]`; by default at random.
        clamp: bool `[size]` or `[chains, size]`, true for units that keep their value in `state`.
        sampler: the transition that makes one sweep.

    Returns:
        States `[chains, size]`, the visible units first.

    >>> machine = Boltzmann(visible=2)
    >>> params = machine.from_matrix(jnp.array([[0.0, -9.0], [-9.0, 0.0]]), jnp.zeros(2))
    >>> first_on = {"state": jnp.ones(2), "clamp": jnp.array([True, False])}
    >>> sample(jax.random.key(0), machine, params, chains=2, **first_on).tolist()
    [[1.0, -1.0], [1.0, -1.0]]
    """
    if chains is None:
        chains = np.shape(state)[0] if state is not None and np.ndim(state) == 2 else 64
    check_count("chains", chains)
    if is_concrete(sweeps):
        check_count("sweeps", sweeps, minimum=0)
    check_temperature(temperature)
    check_hashable("sampler", sampler)
    check_finite_params(params)
    for name, array in {"state": state, "clamp": clamp}.items():
        if array is not None and np.shape(array) not in ((model.size,), (chains, model.size)):
            raise ValueError(
                f"{name} must have shape {[model.size]} or {[chains, model.size]}, for visible "
                f"and hidden units together, got {list(np.shape(array))}."
            )
    if state is not None:
        if isinstance(model, RBM):
            model.check_activities("state", state)
        else:
            check_states("state", state, model.units)
        state = jnp.asarray(state)
    if clamp is not None:
        if state is None:
            raise ValueError("clamp needs a state, which holds the values of the clamped units.")
        clamp = as_flags("clamp", clamp)
    if is_concrete(temperature):  # one type, so that 2 after 1.5 does not compile again
        temperature = float(np.asarray(temperature))
    return _sample(key, model, params, chains, sweeps, temperature, state, clamp, sampler)


@functools.partial(jax.jit, static_argnames=("model", "chains", "sampler"))
def _sample(
    key: Array,
    model: Boltzmann | RBM,
    params: PyTree,
    chains: int,
    sweeps: int,
    temperature: Array,
    state: Array | None,
    clamp: Array | None,
    sampler: Sampler,
) -> Array:
    check_params(model, params)
    temperature = jnp.asarray(temperature, float)
    params, temperature, state = lax.stop_gradient((params, temperature, state))
    shape, dtype = (chains, model.size), jax.tree.leaves(params)[0].dtype
    start_key, key = jax.random.split(key)
    if state is None:
        state = random_states(start_key, shape, model.units, dtype)
    state = jnp.broadcast_to(state, shape).astype(dtype)
    if clamp is not None:
        clamp = jnp.broadcast_to(clamp, shape)

    def step(key: Array, state: Array, temperature: Array, clamp: Array | None) -> Array:
        return sampler.step(key, model, params, state, temperature, clamp)[0]

    sweep = sampler.bind(model, params) if type(sampler) is Gibbs else step
    return run_chains(key, sweep, state, sweeps, temperature=temperature, clamp=clamp)


def run_chains(
    key: Array, sweep: Callable[..., Array], state: Array, sweeps: int, **conditions: PyTree
) -> Array:
    """Apply `sweep(key, state=state, **conditions)` that many times, each with its own key."""

    def next_state(index: Array, state: Array) -> Array:
        return sweep(jax.random.fold_in(key, index), state=state, **conditions)

    return lax.fori_loop(0, sweeps, next_state, state)
