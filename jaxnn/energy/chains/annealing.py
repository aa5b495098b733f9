"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983)."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxnn.core import PyTree, Sampler
from jaxnn.core.checks import as_scalar, check_count, is_concrete
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains.kernel import Model
from jaxnn.energy.chains.request import Request, check_request
from jaxnn.energy.chains.samplers import Metropolis
from jaxnn.energy.chains.tile_kernel import Moved, TileKernel
from jaxnn.energy.construction import convert_units, to_boltzmann
from jaxnn.energy.rbm import RBM
from jaxnn.energy.units import check_temperatures

_METROPOLIS = Metropolis()


class Annealed(NamedTuple):
    """The best that each chain saw, at its start or after any sweep."""

    states: Array
    """`[chains, size]`."""
    energies: Array
    """`[chains]`."""
    temperatures: Array
    """`[sweeps]`."""
    trace: Array
    """The chains' mean energy after each sweep."""


def anneal(
    key: Array,
    model: Model,
    params: PyTree,
    chains: int | None = None,
    sweeps: int | None = None,
    *,
    schedule: Literal["geometric", "linear"] | ArrayLike = "geometric",
    hottest: ArrayLike | None = None,
    coldest: ArrayLike | None = None,
    state: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    sampler: Sampler = _METROPOLIS,
    mesh: Mesh | None = None,
) -> Annealed:
    """Look for the lowest energy by cooling chains. Other arguments are as in `sample`.

    Args:
        sweeps: by default 1,000. A single sweep runs at the coldest temperature.
        schedule: how the temperature falls, or an array with one for each sweep.
        hottest: the first temperature; by default the size of a unit's field at random.
        coldest: the last; by default one at which a weak coupling is seldom broken anywhere.

    >>> triangle = Boltzmann(visible=3)
    >>> params = triangle.from_matrix(np.eye(3) - 1, np.zeros(3))
    >>> anneal(jax.random.key(0), triangle, params, chains=2, sweeps=50).energies.tolist()
    [-1.0, -1.0]
    """
    if isinstance(model, RBM):
        model, params = to_boltzmann(model, params)
    request = check_request(key, model, params, chains, state, clamp, sampler, mesh)
    if not isinstance(schedule, str):
        temperatures = jnp.asarray(schedule, float)
        if (
            temperatures.ndim != 1
            or not len(temperatures)
            or sweeps not in (None, len(temperatures))
        ):
            raise ValueError(
                f"schedule must hold a temperature for each sweep, got shape {temperatures.shape}."
            )
        if hottest is not None or coldest is not None:
            raise ValueError("A schedule of your own leaves no use for hottest and coldest.")
        check_temperatures("schedule", schedule)
        return _anneal(request, temperatures)

    if schedule not in ("geometric", "linear"):
        raise ValueError(f'schedule must be "geometric", "linear" or an array, got {schedule!r}.')
    sweeps = 1000 if sweeps is None else sweeps
    check_count("sweeps", sweeps)
    ends = {}
    for name, value in {"hottest": hottest, "coldest": coldest}.items():
        if value is not None:
            ends[name] = as_scalar(name, value)
            check_temperatures(name, value, positive=schedule == "geometric")
    if len(ends) == 2 and is_concrete(ends) and ends["hottest"] < ends["coldest"]:
        raise ValueError(f"hottest must not be below coldest, got {hottest} and {coldest}.")
    return _anneal_by_name(request, schedule, sweeps, **ends)


def temperature_range(machine: Boltzmann, params: BoltzmannParams) -> tuple[Array, Array]:
    """The default hottest and coldest temperatures, which scale as the parameters do."""
    spins, params, _ = convert_units(machine, lax.stop_gradient(params), "spin")
    sizes = jnp.abs(jnp.concatenate([params.couplings, params.biases]))
    unit = jnp.where(sizes.max() > 0, sizes.max(), 1)
    # The variance of each unit's field among random spins; the larger ones count for more.
    variances = spins.fields(jax.tree.map(lambda p: (p / unit) ** 2, params), jnp.ones(spins.size))
    hottest = jnp.sqrt(jnp.sum(variances**2) / jnp.maximum(variances.sum(), 1))
    # A weak term is one deviation below the mean on a log scale. Far smaller ones are rounding.
    counts = sizes > 1e-7 * unit
    logs = jnp.log(jnp.where(counts, sizes / unit, 1))
    weak = jnp.maximum(logs.mean(where=counts) - logs.std(where=counts), logs.min())
    coldest = 2 * jnp.exp(jnp.nan_to_num(weak)) / np.log(100 * spins.size)
    return unit * jnp.maximum(hottest, coldest), unit * coldest


@functools.partial(jax.jit, static_argnames=("schedule", "sweeps"))
def _anneal_by_name(request: Request, schedule: str, sweeps: int, **given: Array) -> Annealed:
    assert isinstance(request.model, Boltzmann)
    hottest, coldest = temperature_range(request.model, request.params)
    coldest = given.get("coldest", jnp.minimum(coldest, given.get("hottest", coldest)))
    hottest = given.get("hottest", jnp.maximum(hottest, coldest))
    space = jnp.geomspace if schedule == "geometric" else jnp.linspace
    return _anneal(request, space(coldest, hottest, sweeps)[::-1])


@jax.jit
def _anneal(request: Request, temperatures: Array) -> Annealed:
    kernel, chains, key = request.start()
    # Our kernel's own form has the chains last, and saves a transposition at every sweep.
    in_columns = isinstance(kernel, TileKernel)
    look = (lambda chains: chains) if in_columns else kernel.leave

    def keep_best(carry: tuple, swept: tuple[PyTree, PyTree]) -> tuple[tuple, Array]:
        (_, energy, best, lowest), (chains, info) = carry, swept
        energy = energy + info.energy_change if isinstance(info, Moved) else kernel.energy(chains)
        better = jnp.expand_dims(energy < lowest, 0 if in_columns else 1)
        best = jnp.where(better, look(chains), best)
        return (chains, energy, best, jnp.minimum(energy, lowest)), energy.mean()

    def cool(carry: tuple, now: tuple[Array, Array]) -> tuple[tuple, Array]:
        return lax.scan(keep_best, carry, kernel.sweeps(now[0], carry[0], now[1]), unroll=True)

    energy, stride = kernel.energy(chains), kernel.stride(chains)
    steps = jax.random.split(key, len(temperatures)), lax.stop_gradient(temperatures)
    whole = len(temperatures) - len(temperatures) % stride
    strides = jax.tree.map(lambda a: a[:whole].reshape(-1, stride), steps)
    carry, trace = lax.scan(cool, (chains, energy, look(chains), energy), strides)
    if whole < len(temperatures):
        carry, last = cool(carry, jax.tree.map(lambda a: a[whole:], steps))
        trace = jnp.append(trace, last)
    chains, _, best, _ = carry

    # The running energy gathers rounding, so the last word goes to energies computed afresh.
    both = jnp.stack([kernel.leave(best) if in_columns else best, kernel.leave(chains)])
    energies = request.model.energy(request.params, both)
    states = jnp.where((energies[0] <= energies[1])[:, None], both[0], both[1])
    return Annealed(states, energies.min(0), temperatures, trace.ravel())
