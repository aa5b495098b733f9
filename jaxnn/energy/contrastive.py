"""Training an RBM by contrastive divergence, from the data or from persistent chains."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import Mean
from jaxnn.core.checks import check_count
from jaxnn.core.random import bulk_key
from jaxnn.energy.learning import (
    VALIDATION_PROBES,
    check_patterns,
    loss_with_gradient,
    probed_units,
    validation_key,
)
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.units import energy_gap, off_value, stochastic_unit

# The training loss is only watched, so a few rows of each batch are enough for it.
_SCORED_ROWS = 8


@dataclass(frozen=True)
class ContrastiveDivergence:
    """CD-k (Hinton 2002) or, with `persistent`, PCD (Tieleman 2008), as an objective for `fit`.

        gradient of W = ⟨v·hᵀ⟩_free − ⟨v·hᵀ⟩_clamped

    Both phases use the hidden units' means given `v`. The loss, in training and in validation,
    estimates the negative log pseudo-likelihood `−Σ_i log p(v_i | the other visible units)`.

    Args:
        rbm: the machine to train.
        steps: k, the block Gibbs sweeps of the free phase.
        persistent: continue the free chains from the last step, instead of starting at the data.
        chains: how many persistent chains; by default as many as a batch has rows.

    >>> import optax
    >>> from jaxnn import fit
    >>> rbm, key = RBM(visible=4, hidden=3), jax.random.key(0)
    >>> data = jnp.array([[1, 1, 0, 0], [0, 0, 1, 1]] * 4)
    >>> rule = ContrastiveDivergence(rbm, persistent=True)
    >>> run = fit(key, rule, rbm.init(key), data, epochs=300, optimizer=optax.adam(0.05))
    >>> bool(run.history["loss"][-1] < 0.5)
    True
    """

    rbm: RBM
    steps: int = 1
    persistent: bool = False
    chains: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rbm, RBM):
            raise TypeError(f"Contrastive divergence trains an RBM; use TwoPhase for {self.rbm}.")
        check_count("steps", self.steps)
        if self.chains is not None:
            check_count("chains", self.chains)
            if not self.persistent:
                raise ValueError("chains needs persistent=True: CD starts a chain at each row.")

    def check_data(self, data: Array) -> None:
        """Require rows of visible values."""
        check_patterns(data, self.rbm.visible)
        self.rbm.check_activities("The data", data)

    def init(self, key: Array | None, params: RBMParams, batch: Array) -> Array | None:
        """The persistent chains' hidden units, if any, or in validation a count of batches."""
        if key is None:
            return jnp.zeros((), int)
        if not self.persistent:
            return None
        rows = jnp.arange(self.chains or len(batch)) % len(batch)
        return self._draw(key, self.rbm.hidden_fields(params, jnp.asarray(batch)[rows]))

    def step(
        self, params: RBMParams, state: Array, batch: Array, key: Array | None
    ) -> tuple[Mean, Array | None]:
        self.check_data(batch)
        rbm, rows = self.rbm, len(batch)
        fixed, v = lax.stop_gradient(params), jnp.asarray(batch, params.weights.dtype)
        if key is None:
            fields = rbm.hidden_fields(fixed, v)
            score = self._score(validation_key(state), fixed, v, fields, VALIDATION_PROBES)
            return Mean(rows * score, rows), state + 1

        start_key, chain_key, end_key, score_key = jax.random.split(bulk_key(key), 4)
        if self.persistent:  # one product serves both phases
            both = jnp.concatenate([v, self._free_phase(chain_key, fixed, state)])
            fields = rbm.hidden_fields(fixed, both)
            next_state = self._draw(end_key, fields[rows:])
        else:
            clamped_fields = rbm.hidden_fields(fixed, v)
            free = self._free_phase(chain_key, fixed, self._draw(start_key, clamped_fields))
            both = jnp.concatenate([v, free])
            fields = jnp.concatenate([clamped_fields, rbm.hidden_fields(fixed, free)])
            next_state = None

        scored = min(rows, _SCORED_ROWS)
        score = self._score(score_key, fixed, v[:scored], fields[:scored], probes=1)
        gradient = self._phase_difference(both, fields, rows)
        return loss_with_gradient(score, rows, params, gradient), next_state

    def _free_phase(self, key: Array, params: RBMParams, h: Array) -> Array:
        """The visible units after `steps` sweeps from `h`."""

        def down(key: Array, h: Array) -> Array:
            return self._draw(key, self.rbm.visible_fields(params, h))

        def sweep(v: Array, keys: Array) -> tuple[Array, None]:
            return down(keys[1], self._draw(keys[0], self.rbm.hidden_fields(params, v))), None

        keys = jax.random.split(key, (self.steps, 2))
        return lax.scan(sweep, down(keys[0, 1], h), keys[1:])[0]

    def _phase_difference(self, v: Array, fields: Array, clamped_rows: int) -> RBMParams:
        """Free minus clamped correlations, where `v` holds the clamped rows, then the free ones."""
        is_clamped = jnp.arange(len(v)) < clamped_rows
        shares = jnp.where(is_clamped, -1 / clamped_rows, 1 / (len(v) - clamped_rows))
        shares, off = shares.astype(v.dtype), off_value(self.rbm.units)
        h = off + (1 - off) * jax.nn.sigmoid(energy_gap(fields, self.rbm.units))
        return RBMParams(v.T @ (shares[:, None] * h), shares @ v, shares @ h)

    def _draw(self, key: Array, fields: Array) -> Array:
        return stochastic_unit(key, energy_gap(fields, self.rbm.units), 1, units=self.rbm.units)

    def _score(self, key: Array, params: RBMParams, v: Array, fields: Array, probes: int) -> Array:
        """The mean negative log pseudo-likelihood, from `probes` visible units of each row."""
        rbm, off = self.rbm, off_value(self.rbm.units)
        units = probed_units(key, len(v), rbm.visible, probes)
        values, weights = jnp.take_along_axis(v, units, axis=1), params.weights[units]

        def log_weight(value: int) -> Array:
            moved = fields[:, None] + (value - values)[..., None] * weights
            return value * params.visible_bias[units] + rbm.log_sum_over_layer(moved)

        gaps, on = log_weight(1) - log_weight(off), (values - off) / (1 - off)
        return rbm.visible * jnp.mean(jax.nn.softplus(gaps) - on * gaps)
