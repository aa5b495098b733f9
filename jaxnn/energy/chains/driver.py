"""The one place that knows about sweeps, warm-up, thinning and recording."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxnn.core import PyTree, Sampler
from jaxnn.core.checks import check_count, is_concrete
from jaxnn.energy.chains.kernel import Kernel, Model
from jaxnn.energy.chains.request import Request, check_request
from jaxnn.energy.chains.samplers import Gibbs
from jaxnn.energy.estimate import Estimate, across_chains
from jaxnn.energy.units import as_temperature

_GIBBS = Gibbs()
# Deriving one key takes as long as a sweep of a small machine, and many little longer.
_KEYS_AT_ONCE = 32


class Trace(NamedTuple):
    """What `record` saw."""

    draws: PyTree
    """The states, or what `observe` made of them, `[chains, draws, ...]`."""
    energies: Array
    """`[chains, draws]`."""
    info: PyTree
    """The sampler's info, averaged over the draws; for parallel tempering, the swap rates."""
    state: Array
    """The last states, from which to go on."""


class Moments(NamedTuple):
    """What `moments` gathered."""

    means: PyTree
    """An `Estimate` for the states, or for each array that `observe` returns."""
    energy: Estimate
    state: Array
    """The last states, from which to go on."""


def sample(
    key: Array,
    model: Model,
    params: PyTree,
    chains: int | None = None,
    sweeps: int = 100,
    temperature: ArrayLike = 1.0,
    state: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    *,
    sampler: Sampler = _GIBBS,
    mesh: Mesh | None = None,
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
        sampler: the transition that makes one sweep. One that adapts does so for half of them.
        mesh: devices to share the chains between.

    Returns:
        States `[chains, size]`, the visible units first.

    >>> from jaxnn.energy import Boltzmann
    >>> machine = Boltzmann(visible=2)
    >>> params = machine.from_matrix(jnp.array([[0.0, -9.0], [-9.0, 0.0]]), jnp.zeros(2))
    >>> first_on = {"state": jnp.ones(2), "clamp": jnp.array([True, False])}
    >>> sample(jax.random.key(0), machine, params, chains=2, **first_on).tolist()
    [[1.0, -1.0], [1.0, -1.0]]
    """
    request = check_request(key, model, params, chains, state, clamp, sampler, mesh)
    _check_counts(sweeps=(sweeps, 0))
    return _sample(request, sweeps, as_temperature(temperature))


def record(
    key: Array,
    model: Model,
    params: PyTree,
    chains: int | None = None,
    draws: int = 200,
    temperature: ArrayLike = 1.0,
    state: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    *,
    warmup: int = 200,
    thin: int = 1,
    observe: Callable[[Array], PyTree] | None = None,
    sampler: Sampler = _GIBBS,
    mesh: Mesh | None = None,
) -> Trace:
    """Run chains as `sample` does: `warmup` sweeps, and then a draw after every `thin` more.

    `observe` maps states `[chains, size]` to the arrays `[chains, ...]` to keep in their place.

    >>> from jaxnn.energy import Boltzmann
    >>> machine, key = Boltzmann(visible=5), jax.random.key(0)
    >>> record(key, machine, machine.init(key), chains=4, draws=10).draws.shape
    (4, 10, 5)
    """
    request = check_request(key, model, params, chains, state, clamp, sampler, mesh)
    _check_counts(draws=(draws, 1), warmup=(warmup, 0), thin=(thin, 1))
    return _record(request, observe, draws, warmup, thin, as_temperature(temperature))


def moments(
    key: Array,
    model: Model,
    params: PyTree,
    chains: int | None = None,
    draws: int = 1000,
    temperature: ArrayLike = 1.0,
    state: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    *,
    warmup: int = 200,
    thin: int = 1,
    observe: Callable[[Array], PyTree] | None = None,
    sampler: Sampler = _GIBBS,
    mesh: Mesh | None = None,
) -> Moments:
    """The means of what `record` would keep, without storing it.

    The errors come from the spread between the chains, so they allow for correlation in time.

    >>> from jaxnn.energy import Boltzmann
    >>> machine, key = Boltzmann(visible=5), jax.random.key(0)
    >>> means = moments(key, machine, machine.init(key)).means
    >>> bool((abs(means.value) < 4 * means.error).all())
    True
    """
    request = check_request(key, model, params, chains, state, clamp, sampler, mesh)
    _check_counts(chains=(request.count, 2), draws=(draws, 1), warmup=(warmup, 0), thin=(thin, 1))
    return _moments(request, observe, draws, warmup, thin, as_temperature(temperature))


def run_sweeps(
    key: Array,
    kernel: Kernel,
    chains: PyTree,
    sweeps: Array | int,
    temperature: Array | float,
    adapting: Array | int = 0,
) -> PyTree:
    """That many sweeps, each with its own key. The kernel adapts during the first `adapting`."""

    def keys_from(first: Array, count: int) -> Array:
        return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(count))

    def sweep(first: Array, keys: Array, place: Array, chains: PyTree) -> PyTree:
        index = first + place
        chains, info = kernel.sweep(keys[place], chains, jnp.asarray(temperature))
        adapted = kernel.adapt(chains, info, index)
        return jax.tree.map(
            lambda a, b: b if a is b else jnp.where(index < adapting, a, b), adapted, chains
        )

    def take_stride(index: Array, chains: PyTree) -> PyTree:
        keys = keys_from(index * stride, stride)
        after_each, _ = kernel.sweeps(keys, chains, jnp.full(stride, temperature))
        return jax.tree.map(lambda a: a[-1], after_each)

    def take_singly(index: Array, chains: PyTree) -> PyTree:
        first = strided + index * _KEYS_AT_ONCE
        each = functools.partial(sweep, first, keys_from(first, _KEYS_AT_ONCE))
        return lax.fori_loop(0, jnp.minimum(sweeps - first, _KEYS_AT_ONCE), each, chains)

    strided: Array | int = 0
    if (stride := kernel.stride(chains)) > 1:
        chains = lax.fori_loop(0, sweeps // stride, take_stride, chains)
        strided = sweeps - sweeps % stride
    return lax.fori_loop(0, -((strided - sweeps) // _KEYS_AT_ONCE), take_singly, chains)


def running_moments(
    key: Array,
    kernel: Kernel,
    chains: PyTree,
    look: Callable[[PyTree], PyTree],
    draws: Array | int,
    thin: Array | int,
    temperature: Array,
) -> tuple[PyTree, PyTree, PyTree]:
    """The last chains, and each one's mean and variance of `look(chains)`, by Welford's method."""

    def draw(index: Array, carry: tuple) -> tuple:
        chains, means, squares = carry
        chains = run_sweeps(jax.random.fold_in(key, index), kernel, chains, thin, temperature)
        seen = look(chains)
        new = jax.tree.map(lambda m, x: m + (x - m) / (index + 1), means, seen)
        squares = jax.tree.map(lambda q, x, m, n: q + (x - m) * (x - n), squares, seen, means, new)
        return chains, new, squares

    zeros = jax.tree.map(
        lambda x: jnp.zeros(x.shape, jnp.promote_types(x.dtype, "f")), look(chains)
    )
    chains, means, squares = lax.fori_loop(0, draws, draw, (chains, zeros, zeros))
    return chains, means, jax.tree.map(lambda q: q / draws, squares)


@jax.jit
def _sample(request: Request, sweeps: int, temperature: Array) -> Array:
    kernel, chains, key = request.start()
    temperature = lax.stop_gradient(temperature)
    return kernel.leave(run_sweeps(key, kernel, chains, sweeps, temperature, sweeps // 2))


@functools.partial(jax.jit, static_argnames=("observe", "draws"))
def _record(
    request: Request, observe: Callable | None, draws: int, warmup: int, thin: int, heat: Array
) -> Trace:
    kernel, chains, key, look = _warm_up(request, observe, warmup, heat := lax.stop_gradient(heat))

    def draw(chains: PyTree, keys: Array) -> tuple[PyTree, tuple]:
        chains = run_sweeps(keys[0], kernel, chains, thin - 1, heat)
        chains, info = kernel.sweep(keys[1], chains, heat)
        return chains, (look(chains), info)

    chains, (seen, info) = lax.scan(draw, chains, jax.random.split(key, (draws, 2)))
    observed, energies = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), seen)
    return Trace(observed, energies, jax.tree.map(lambda x: x.mean(0), info), kernel.leave(chains))


@functools.partial(jax.jit, static_argnames="observe")
def _moments(
    request: Request, observe: Callable | None, draws: int, warmup: int, thin: int, heat: Array
) -> Moments:
    kernel, chains, key, look = _warm_up(request, observe, warmup, heat := lax.stop_gradient(heat))
    chains, means, variances = running_moments(key, kernel, chains, look, draws, thin, heat)
    observed, energy = jax.tree.map(lambda m, v: across_chains(m, v, draws), means, variances)
    return Moments(observed, energy, kernel.leave(chains))


def _warm_up(
    request: Request, observe: Callable | None, sweeps: int, temperature: Array
) -> tuple[Kernel, PyTree, Array, Callable]:
    kernel, chains, key = request.start()
    warm_key, key = jax.random.split(key)

    def look(chains: PyTree) -> tuple[PyTree, Array]:
        seen = kernel.leave(chains) if observe is None else observe(kernel.leave(chains))
        if any(jnp.shape(x)[:1] != (request.count,) for x in jax.tree.leaves(seen)):
            raise ValueError(
                f"observe must return arrays with a row for each of the {request.count} chains, "
                f"got {jax.tree.map(jnp.shape, seen)}."
            )
        return seen, kernel.energy(chains)

    return kernel, run_sweeps(warm_key, kernel, chains, sweeps, temperature, sweeps), key, look


def _check_counts(**counts: tuple[int, int]) -> None:
    for name, (count, minimum) in counts.items():
        if is_concrete(count):
            check_count(name, count, minimum)
