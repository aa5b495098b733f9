"""A sampler bound to a model, which keeps its chains in whatever form it sweeps fastest."""

import abc
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree, Sampler
from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.rbm import RBM
from jaxnn.energy.units import Units

Model: TypeAlias = Boltzmann | RBM


class Conditions(NamedTuple):
    """What is known of each chain's units, as `[chains, size]`."""

    clamp: Array | None = None
    evidence: Array | None = None
    """Added to the biases of two-state units."""


class Rule(Protocol):
    """How a two-state unit answers its gap. All that is random is drawn before a sweep."""

    def thresholds(self, key: Array, old: Array, temperature: Array) -> Array:
        """The gap above which each unit turns on."""

    def decide(
        self, gap: Array, threshold: Array, old: Array, temperature: Array, units: Units, /
    ) -> Array:
        """The units' new values."""


class Noiseless:
    """The part of a `Rule` that draws nothing."""

    def thresholds(self, key: Array, old: Array, temperature: Array) -> Array:
        return jnp.zeros_like(old)


class Kernel(abc.ABC):
    """What the driver runs. A temperature is one number, or one for each chain."""

    def __init__(self, model: Any, params: PyTree, conditions: Conditions) -> None:
        self.model, self.params, self.conditions = model, params, conditions

    def for_one_chain(self) -> "Kernel":
        """The same transition, arranged for a single chain."""
        return self

    def enter(self, state: Array) -> PyTree:
        """From states `[chains, size]` to the kernel's own form."""
        return state

    def leave(self, chains: PyTree) -> Array:
        """The inverse of `enter`."""
        return chains

    def store(self, chains: PyTree) -> PyTree:
        """The form that checkpoints hold, which is the same on every platform and never changes."""
        return chains

    def restore(self, stored: PyTree) -> PyTree:
        """The inverse of `store`."""
        return stored

    @abc.abstractmethod
    def sweep(self, key: Array, chains: PyTree, temperature: Array) -> tuple[PyTree, PyTree]:
        """One transition, and any info."""

    def stride(self, chains: PyTree) -> int:
        """How many sweeps are best made in one call of `sweeps`. Above 1, nothing adapts."""
        return 1

    def sweeps(self, keys: Array, chains: PyTree, temperatures: Array) -> tuple[PyTree, PyTree]:
        """The chains after each of these sweeps, and their info, along a new first axis."""

        def sweep(chains: PyTree, now: tuple[Array, Array]) -> tuple[PyTree, tuple]:
            chains, info = self.sweep(now[0], chains, now[1])
            return chains, (chains, info)

        return lax.scan(sweep, chains, (keys, temperatures))[1]

    def sweep_at_each(self, key: Array, chains: PyTree, temperatures: Array) -> PyTree:
        """One sweep at each of the temperatures, in turn."""
        steps = jax.random.split(key, len(temperatures)), temperatures
        return lax.scan(lambda s, now: (self.sweep(now[0], s, now[1])[0], None), chains, steps)[0]

    def adapt(self, chains: PyTree, info: PyTree, sweeps_done: Array) -> PyTree:
        """Tune the transition after a sweep of the warm-up."""
        return chains

    def energy(self, chains: PyTree) -> Array:
        """Each chain's, with the evidence."""
        s, evidence = self.leave(chains), self.conditions.evidence
        energy = self.model.energy(self.params, s)
        return energy if evidence is None else energy - jnp.sum(evidence * s, -1)


class _SteppedKernel(Kernel):
    """A user's sampler, through its `step`."""

    def __init__(self, sampler: Sampler, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sampler = sampler

    def sweep(self, key: Array, chains: Array, temperature: Array) -> tuple[Array, PyTree]:
        clamp, evidence = self.conditions
        if evidence is not None:
            raise ValueError("Only the built-in samplers take noisy evidence.")
        state, info = self.sampler.step(key, self.model, self.params, chains, temperature, clamp)
        return jnp.asarray(state, chains.dtype), info


class KernelSampler(abc.ABC):
    """A sampler that supplies a kernel, from which its `step` follows."""

    @abc.abstractmethod
    def kernel(self, model: Model, params: PyTree, conditions: Conditions) -> Kernel:
        """Bind to a model, and do the work that sweeps can share."""

    def step(
        self,
        key: Array,
        model: Model,
        params: PyTree,
        state: Array,
        temperature: Array,
        clamp: Array | None,
    ) -> tuple[Array, PyTree]:
        """One sweep of `state: [chains, size]`; `clamp` is `None` or has the same shape."""
        kernel = self.kernel(model, params, Conditions(clamp))
        chains, info = kernel.sweep(key, kernel.enter(jnp.asarray(state)), jnp.asarray(temperature))
        return kernel.leave(chains), info


def bind(sampler: Sampler, model: Model, params: PyTree, conditions: Conditions) -> Kernel:
    """Any sampler's kernel. A subclass that overrides `step` is run through it."""
    if isinstance(sampler, KernelSampler) and type(sampler).step is KernelSampler.step:
        return sampler.kernel(model, params, conditions)
    return _SteppedKernel(sampler, model, params, conditions)
