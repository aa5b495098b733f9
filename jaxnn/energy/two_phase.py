"""The Boltzmann learning rule."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import Mean
from jaxnn.core.checks import check_count
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.gibbs import sweep_units
from jaxnn.energy.learning import (
    VALIDATION_PROBES,
    check_patterns,
    loss_with_gradient,
    probed_units,
    validation_key,
)
from jaxnn.energy.sampling import run_chains, sample
from jaxnn.energy.units import check_states, check_temperature, random_states


def correlations(machine: Boltzmann, states: Array) -> BoltzmannParams:
    """`⟨s_i·s_j⟩` for each edge and `⟨s_i⟩` for each unit, over `states: [rows, size]`.

    >>> correlations(Boltzmann(2), jnp.array([[1.0, -1.0], [-1.0, 1.0]])).couplings.tolist()
    [-1.0]
    """
    return BoltzmannParams(machine.on_edges(states.T @ states) / len(states), states.mean(0))


@dataclass(frozen=True)
class TwoPhase:
    """Learning from a clamped and a free phase (Ackley, Hinton and Sejnowski 1985), for `fit`.

        gradient of w_ij = ⟨s_i·s_j⟩_free − ⟨s_i·s_j⟩_clamped

    That is T times the gradient of the negative log-likelihood. The clamped phase holds the
    visible units at each row of the batch, and settles the hidden ones from a random start. The
    free phase continues `chains` persistent chains. Each takes `sweeps` Gibbs sweeps a step.

    The training loss is the root mean square of the gradient, which falls to the sampling noise
    as the phases meet. The validation loss estimates the negative log pseudo-likelihood,
    `−Σ_i log p(v_i | the other visible units)`.

    >>> import optax
    >>> from jaxnn import fit
    >>> machine, key = Boltzmann(visible=2, hidden=1), jax.random.key(0)
    >>> alike, sgd = jnp.array([[1, 1], [-1, -1]]), optax.sgd(0.1)
    >>> run = fit(key, TwoPhase(machine), machine.init(key), alike, steps=20, optimizer=sgd)
    >>> bool(machine.to_matrix(run.params)[0][0, 1] > 0.5)
    True
    """

    machine: Boltzmann
    chains: int = 100
    sweeps: int = 5
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.machine, Boltzmann):
            raise TypeError(f"TwoPhase trains a Boltzmann machine, got {self.machine}.")
        check_count("chains", self.chains)
        check_count("sweeps", self.sweeps)
        check_temperature(self.temperature, positive=True)

    def check_data(self, data: Array) -> None:
        """Require rows of visible units that are on or off."""
        check_patterns(data, self.machine.visible)
        check_states("The data", data, self.machine.units)

    def init(self, key: Array | None, params: BoltzmannParams, batch: Array) -> Array:
        """The free chains `[chains, size]` or, in validation, a count of batches."""
        if key is None:
            return jnp.zeros((), int)
        return sample(key, self.machine, params, self.chains, self.sweeps, self.temperature)

    def step(
        self, params: BoltzmannParams, state: Array, batch: Array, key: Array | None
    ) -> tuple[Mean, Array]:
        self.check_data(batch)
        fixed, v = lax.stop_gradient(params), jnp.asarray(batch, params.couplings.dtype)
        if key is None:
            return self._pseudo_likelihood_loss(validation_key(state), fixed, v), state + 1

        clamped_key, free_key = jax.random.split(key)
        clamped = self._clamped_phase(clamped_key, fixed, v)
        free = sample(free_key, self.machine, fixed, None, self.sweeps, self.temperature, state)
        gradient = jax.tree.map(
            jnp.subtract, correlations(self.machine, free), correlations(self.machine, clamped)
        )
        mismatch = jnp.sqrt(jnp.mean(jnp.concatenate(jax.tree.leaves(gradient)) ** 2))
        return loss_with_gradient(mismatch, len(v), params, gradient), free

    def _clamped_phase(self, key: Array, params: BoltzmannParams, v: Array) -> Array:
        """Clamped units act as biases, so only the hidden ones need a turn."""
        machine = self.machine
        if machine.hidden == 0:
            return v
        w, b = machine.to_matrix(params)
        visible, hidden = slice(machine.visible), slice(machine.visible, None)
        biases = v @ w[visible, hidden] + b[None, hidden]
        sweep = functools.partial(
            sweep_units, w=w[hidden, hidden], biases=biases, units=machine.units
        )
        start_key, key = jax.random.split(key)
        h = random_states(start_key, biases.shape, machine.units, v.dtype)
        h = run_chains(key, sweep, h, self.sweeps, temperature=self.temperature)
        return jnp.concatenate([v, h], axis=1)

    def _pseudo_likelihood_loss(self, key: Array, params: BoltzmannParams, v: Array) -> Mean:
        """Free one visible unit with the hidden ones, and average its chance of being right."""
        machine = self.machine
        probe_key, start_key, key = jax.random.split(key, 3)
        probes = probed_units(probe_key, len(v), machine.visible, VALIDATION_PROBES)
        truth = jnp.repeat(self._clamped_phase(start_key, params, v), probes.shape[1], axis=0)
        probed = jax.nn.one_hot(probes.reshape(-1), machine.size, dtype=bool)
        clamp = (jnp.arange(machine.size) < machine.visible)[None] & ~probed

        def sweep(state: Array, key: Array) -> tuple[Array, Array]:
            state = sample(key, machine, params, None, 1, self.temperature, state, clamp)
            gaps = machine.gaps(params, state) / self.temperature
            toward_truth = jnp.where(probed, jnp.where(truth == 1, gaps, -gaps), 0).sum(1)
            return state, jax.nn.log_sigmoid(toward_truth)

        # The chains start from the right answer, so their first sweeps are left out.
        _, log_chances = lax.scan(sweep, truth, jax.random.split(key, 4 * self.sweeps))
        settled = log_chances[self.sweeps :]
        log_means = jax.nn.logsumexp(settled, axis=0, b=1 / len(settled))
        return Mean(-machine.visible * len(v) * log_means.mean(), len(v))
