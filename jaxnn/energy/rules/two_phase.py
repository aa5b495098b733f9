"""The Boltzmann learning rule."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.core import Mean, PyTree, Sampler
from jaxnn.core.arrays import zero_masked
from jaxnn.core.checks import check_count
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains.clamped import clamped_phase
from jaxnn.energy.chains.kernel import Conditions, bind
from jaxnn.energy.chains.samplers import Gibbs
from jaxnn.energy.patterns import as_patterns, check_patterns
from jaxnn.energy.rules import shared
from jaxnn.energy.rules.shared import LearningState
from jaxnn.energy.units import as_temperature, check_temperatures, random_states


def correlations(machine: Boltzmann, states: Array) -> BoltzmannParams:
    """`⟨s_i·s_j⟩` for each edge and `⟨s_i⟩` for each unit, over `states: [rows, size]`.

    >>> correlations(Boltzmann(2), jnp.array([[1.0, -1.0], [-1.0, 1.0]])).couplings.tolist()
    [-1.0]
    """
    return BoltzmannParams(machine.pair_means(states), states.mean(0))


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

    Args:
        annealing: the classic procedure. Both phases start afresh at every step, and first take a
            sweep at each of these temperatures.
        sampler: for the free phase, such as `ParallelTempering()`.
        mean_field: settle the clamped phase to its means instead of sampling it, as deep machines
            do (Salakhutdinov and Hinton 2009). That is biased, and less noisy.
        centred: let the optimiser work on units less their means (Montavon and Müller 2012).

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
    _: KW_ONLY
    annealing: Sequence[float] | None = None
    sampler: Sampler = Gibbs()
    mean_field: bool = False
    centred: bool = False

    draws_since_format: ClassVar[int] = 3
    """The oldest format of checkpoint whose steps this rule can replay."""

    def __post_init__(self) -> None:
        if not isinstance(self.machine, Boltzmann):
            raise TypeError(f"TwoPhase trains a Boltzmann machine, got {self.machine}.")
        check_count("chains", self.chains)
        check_count("sweeps", self.sweeps)
        as_temperature(self.temperature, positive=True)
        if self.annealing is not None:
            check_temperatures("annealing", np.asarray(self.annealing), positive=True)
            object.__setattr__(self, "annealing", tuple(map(float, self.annealing)))

    def check_data(self, data: PyTree) -> None:
        """Require rows of visible units that are on or off, or not known."""
        check_patterns(self.machine, data)

    def init(self, key: Array | None, params: BoltzmannParams, batch: PyTree) -> PyTree:
        """The free chains and the offsets or, in validation, a count of batches."""
        if key is None:
            return jnp.zeros((), int)
        clamped_key, free_key = jax.random.split(key)
        chains = None if self.annealing is not None else self._free_phase(free_key, params, None)[1]
        offsets = self._clamped_phase(clamped_key, params, batch).mean(0) if self.centred else None
        return LearningState(chains, offsets)

    def step(
        self, params: BoltzmannParams, state: PyTree, batch: PyTree, key: Array | None
    ) -> tuple[Mean, PyTree]:
        fixed = lax.stop_gradient(params)
        if key is None:
            loss = self._pseudo_likelihood_loss(shared.validation_key(state), fixed, batch)
            return loss, state + 1

        clamped_key, free_key = jax.random.split(key)
        clamped_states = self._clamped_phase(clamped_key, fixed, batch)
        free_states, chains = self._free_phase(free_key, fixed, state.chains)
        clamped, free = (correlations(self.machine, s) for s in (clamped_states, free_states))
        gradient = jax.tree.map(jnp.subtract, free, clamped)
        mismatch = jnp.sqrt(jnp.mean(jnp.concatenate(jax.tree.leaves(gradient)) ** 2))
        loss = shared.loss_with_gradient(mismatch, len(clamped_states), params, gradient)
        loss = loss.with_metrics(**shared.phase_metrics(clamped.couplings, free.couplings))
        offsets = shared.track_offsets(state.offsets, clamped.biases)
        return loss, LearningState(None if state.chains is None else chains, offsets)

    def uncentre(self, state: LearningState, change: BoltzmannParams) -> BoltzmannParams:
        """A coupling of `(s_i − μ_i)(s_j − μ_j)` also takes `μ_j` from the bias of unit `i`."""
        if state.offsets is None:
            return change
        return change.replace(biases=self.machine.fields(change, -state.offsets))

    def _temperatures(self) -> Array:
        return jnp.array([*(self.annealing or ()), *[self.temperature] * self.sweeps], float)

    def _clamped_phase(self, key: Array, params: BoltzmannParams, batch: PyTree) -> Array:
        v, known = as_patterns(self.machine, batch)
        v, heat = v.astype(params.couplings.dtype), self._temperatures()
        return clamped_phase(key, self.machine, params, v, known, heat, self.mean_field)

    def _free_phase(
        self, key: Array, params: BoltzmannParams, chains: PyTree
    ) -> tuple[Array, PyTree]:
        """The states, and the chains that they are from: these, or else new ones."""
        machine, kernel = self.machine, bind(self.sampler, self.machine, params, Conditions())
        if chains is None:
            start_key, cool_key, key = jax.random.split(key, 3)
            shape, heat = (self.chains, machine.size), self._temperatures()[: -self.sweeps]
            start = random_states(start_key, shape, machine.units, params.biases.dtype)
            chains = kernel.sweep_at_each(cool_key, kernel.enter(start), heat)
        else:
            chains = kernel.restore(chains)
        chains = shared.continue_chains(key, kernel, chains, self.sweeps, self.temperature)
        return kernel.leave(chains), kernel.store(chains)

    def _pseudo_likelihood_loss(self, key: Array, params: BoltzmannParams, batch: PyTree) -> Mean:
        """Free one visible unit with the hidden ones, and average its chance of being right."""
        machine, (v, known) = self.machine, as_patterns(self.machine, batch)
        probe_key, start_key, key = jax.random.split(key, 3)
        probes = shared.probed_units(probe_key, len(v), machine.visible, shared.VALIDATION_PROBES)
        truth = clamped_phase(
            start_key, machine, params, v.astype(params.biases.dtype), known, self._temperatures()
        )
        given = jnp.pad(
            jnp.ones_like(v, bool) if known is None else known, ((0, 0), (0, machine.hidden))
        )
        truth, given = (jnp.repeat(a, probes.shape[1], axis=0) for a in (truth, given))
        probed = jax.nn.one_hot(probes.reshape(-1), machine.size, dtype=bool)
        kernel = Gibbs().kernel(machine, params, Conditions(given & ~probed))

        def sweep(chains: Array, key: Array) -> tuple[Array, Array]:
            chains, _ = kernel.sweep(key, chains, jnp.asarray(self.temperature))
            gaps = machine.gaps(params, kernel.leave(chains)) / self.temperature
            toward_truth = jnp.where(probed, jnp.where(truth == 1, gaps, -gaps), 0).sum(1)
            return chains, jax.nn.log_sigmoid(toward_truth)

        # The chains start from the right answer, so their first sweeps are left out.
        _, log_chances = lax.scan(
            sweep, kernel.enter(truth), jax.random.split(key, 4 * self.sweeps)
        )
        settled = log_chances[self.sweeps :]
        log_means = jax.nn.logsumexp(settled, axis=0, b=1 / len(settled))
        log_means = zero_masked((given & probed).any(1), log_means)
        return Mean(-machine.visible * len(v) * log_means.mean(), len(v))
