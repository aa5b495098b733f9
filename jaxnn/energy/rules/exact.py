"""Rules that need no sampling."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core import Mean, PyTree
from jaxnn.core.checks import check_values
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.likelihood.scores import log_likelihood, pseudo_log_likelihood
from jaxnn.energy.patterns import as_patterns, check_patterns
from jaxnn.energy.rbm import RBM


@dataclass(frozen=True)
class ExactLikelihood:
    """The negative log-likelihood and its exact gradient, for a machine small enough to enumerate.

    >>> import optax
    >>> from jaxnn import fit
    >>> machine, key = Boltzmann(visible=2), jax.random.key(0)
    >>> alike, adam = jnp.array([[1, 1], [-1, -1]]), optax.adam(0.3)
    >>> run = fit(key, ExactLikelihood(machine), machine.init(key), alike, steps=99, optimizer=adam)
    >>> round(float(run.history["loss"][-1]), 2)
    0.69
    """

    model: Boltzmann | RBM

    def check_data(self, data: PyTree) -> None:
        """Require rows of visible values, or of values and flags that say which are known."""
        check_patterns(self.model, data)

    def init(self, key: Array | None, params: PyTree, batch: PyTree) -> None:
        return None

    def step(
        self, params: PyTree, state: None, batch: PyTree, key: Array | None
    ) -> tuple[Mean, None]:
        scores = log_likelihood(self.model, params, *as_patterns(self.model, batch))
        return Mean(-scores.sum(), len(scores)), None


@dataclass(frozen=True)
class PseudoLikelihood:
    """Fit each unit's probability given the others (Besag 1975): the inverse Ising problem.

    The loss is `−Σ_i log p(v_i | the rest)`, plus `l2 · Σ w²` in training. It is convex, needs no
    Z, and recovers the true couplings as the data grows.
    """

    machine: Boltzmann
    l2: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.machine, Boltzmann) or self.machine.hidden:
            raise ValueError(
                f"PseudoLikelihood needs a machine without hidden units, got {self.machine}."
            )
        check_values("l2", self.l2, lambda x: np.isfinite(x) & (x >= 0), "it must be at least 0")

    def check_data(self, data: PyTree) -> None:
        """Require whole rows."""
        check_patterns(self.machine, data)
        if len(jax.tree.leaves(data)) > 1:
            raise ValueError("PseudoLikelihood needs whole rows. For missing values, use TwoPhase.")

    def init(self, key: Array | None, params: BoltzmannParams, batch: Array) -> None:
        self.check_data(batch)

    def step(
        self, params: BoltzmannParams, state: None, batch: Array, key: Array | None
    ) -> tuple[Mean, None]:
        penalty = 0 if key is None else self.l2 * jnp.sum(params.couplings**2)
        losses = penalty - pseudo_log_likelihood(self.machine, params, batch)
        return Mean(losses.sum(), len(losses)), None
