"""Training an RBM by contrastive divergence, from the data or from persistent chains."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import Mean, PyTree
from jaxnn.core.arrays import zero_masked
from jaxnn.core.checks import check_count, is_concrete
from jaxnn.energy.chains.kernel import Conditions
from jaxnn.energy.chains.tempering import ParallelTempering
from jaxnn.energy.likelihood.scores import unit_log_chances
from jaxnn.energy.patterns import as_patterns, check_patterns, column_deviations
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.rules import shared
from jaxnn.energy.rules.shared import LearningState

# The training loss and the correlations are only watched, so a few rows and units are enough.
_SCORED_ROWS = 8
_WATCHED_FEATURES = 16
# Data much wider than a Gaussian unit would saturate every hidden one.
_WIDEST_GAUSSIAN_DATA = 5


@dataclass(frozen=True)
class ContrastiveDivergence:
    """CD-k (Hinton 2002) or, with `persistent`, PCD (Tieleman 2008), as an objective for `fit`.

        gradient of W = ⟨v·hᵀ⟩_free − ⟨v·hᵀ⟩_clamped

    Both phases use the hidden units' means given `v`. The loss, in training and in validation,
    estimates the negative log pseudo-likelihood `−Σ_i log p(v_i | the other visible units)`. For
    Gaussian units, which have none, it is the score-matching loss (Hyvärinen 2005).

    Args:
        rbm: the machine to train.
        steps: k, the block Gibbs sweeps of the free phase.
        persistent: continue the free chains from the last step, instead of starting at the data.
        chains: how many persistent chains; by default as many as a batch has rows.
        tempering: give each persistent chain a ladder of temperatures (Desjardins et al. 2010).
        centred: let the optimiser work on units less their means (Melchior et al. 2016).
        settling: the sweeps that draw a row's unknown values in the clamped phase.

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
    _: KW_ONLY
    tempering: ParallelTempering | None = None
    centred: bool = False
    settling: int = 10

    draws_since_format: ClassVar[int] = 3
    """The oldest format of checkpoint whose steps this rule can replay."""

    def __post_init__(self) -> None:
        if not isinstance(self.rbm, RBM):
            raise TypeError(f"Contrastive divergence trains an RBM; use TwoPhase for {self.rbm}.")
        check_count("steps", self.steps)
        check_count("settling", self.settling)
        if self.chains is not None:
            check_count("chains", self.chains)
        for name in ("chains", "tempering"):
            if getattr(self, name) is not None and not self.persistent:
                raise ValueError(f"{name} needs persistent=True: CD starts a chain at each row.")
        if self.rbm.missing == "absent" and (self.persistent or self.centred):
            raise ValueError(
                "Where units are absent, each row has a machine of its own, so chains cannot be "
                "persistent, nor units centred."
            )

    def check_data(self, data: PyTree) -> None:
        """Require rows of visible values, or of values and flags that say which are known."""
        check_patterns(self.rbm, data)
        if self.rbm.units == "gaussian" and is_concrete(data):
            spread = column_deviations(data)
            if spread.max() > _WIDEST_GAUSSIAN_DATA:
                raise ValueError(
                    f"Gaussian units have a variance of 1, but column {spread.argmax()} has a "
                    f"deviation of {spread.max():.3g}. Scale it with jaxnn.data.Scaling."
                )

    def init(self, key: Array | None, params: RBMParams, batch: PyTree) -> PyTree:
        """Any persistent chains and offsets or, in validation, a count of batches."""
        if key is None:
            return jnp.zeros((), int)
        rbm, (fill_key, key) = self.rbm, jax.random.split(key)
        v, _, _ = self._clamped_phase(fill_key, params, batch)
        fields, chains = rbm.hidden_fields(params, v), None
        if self.persistent:  # their hidden units, from which the next free phase starts
            rows = jnp.arange(self.chains or len(v)) % len(v)
            chains = rbm.hidden_layer.draw(key, fields[rows])
            if self.tempering is not None:
                kernel = self.tempering.kernel(rbm, params, Conditions())
                chains = kernel.enter(jnp.hstack([v[rows], chains]))
        means = rbm.features(v).mean(0), rbm.hidden_layer.means(fields).mean(0)
        return LearningState(chains, means if self.centred else None)

    def step(
        self, params: RBMParams, state: PyTree, batch: PyTree, key: Array | None
    ) -> tuple[Mean, PyTree]:
        rbm, fixed = self.rbm, lax.stop_gradient(params)
        fill_key, chain_key, score_key = jax.random.split(
            shared.validation_key(state) if key is None else key, 3
        )
        v, known, present = self._clamped_phase(fill_key, fixed, batch)
        rows = len(v)
        if key is None:
            fields = rbm.hidden_fields(fixed, v, present)
            score = self._score(score_key, fixed, v, known, fields, shared.VALIDATION_PROBES)
            return Mean(rows * score, rows), state + 1

        if self.persistent:
            both, fields, chains = self._from_chains(chain_key, fixed, v, state.chains)
        else:
            both, fields, chains = *self._from_data(chain_key, fixed, v, present), None
        scored = jax.tree.map(lambda a: a[: min(rows, _SCORED_ROWS)], (v, known, fields))
        score, h = self._score(score_key, fixed, *scored), rbm.hidden_layer.means(fields)
        gradient = _phase_difference(both, h, rows, state.offsets)
        loss = shared.loss_with_gradient(score, rows, params, gradient)
        offsets = shared.track_offsets(state.offsets, (both[:rows].mean(0), h[:rows].mean(0)))
        return loss.with_metrics(**_watched(both, h, rows)), LearningState(chains, offsets)

    def uncentre(self, state: LearningState, change: RBMParams) -> RBMParams:
        """A weight of `(v − μ)(h − λ)` also takes `λ` from one bias, and `μ` from the other."""
        if state.offsets is None:
            return change
        (visible, hidden), w = state.offsets, change.weights
        return RBMParams(w, change.visible_bias - w @ hidden, change.hidden_bias - visible @ w)

    def _clamped_phase(
        self, key: Array, params: RBMParams, batch: PyTree
    ) -> tuple[Array, Array | None, Array | None]:
        """The rows with unknown values drawn; which were known; and which units are present."""
        rbm, (v, known) = self.rbm, as_patterns(self.rbm, batch)
        v = v.astype(params.weights.dtype)
        if known is None or rbm.missing == "absent":
            return v, known, known

        def sweep(v_now: Array, keys: Array) -> tuple[Array, None]:
            drawn = self._down(keys[0], params, self._up(keys[1], params, v_now))
            return jnp.where(known, v, drawn), None

        keys = jax.random.split(key, (self.settling + 1, 2))
        blank = rbm.visible_layer.draw(keys[0, 0], jnp.tile(params.visible_bias, (len(v), 1)))
        return lax.scan(sweep, jnp.where(known, v, blank), keys[1:])[0], known, None

    def _from_data(
        self, key: Array, params: RBMParams, v: Array, present: Array | None
    ) -> tuple[Array, Array]:
        """The features and the hidden fields of the clamped rows, followed by the free ones'."""
        rbm, (start_key, key) = self.rbm, jax.random.split(key)
        fields = rbm.hidden_fields(params, v, present)
        free = self._free_phase(key, params, rbm.hidden_layer.draw(start_key, fields), present)
        features = jnp.concatenate([rbm.features(v, present), rbm.features(free, present)])
        return features, jnp.concatenate([fields, rbm.hidden_fields(params, free, present)])

    def _from_chains(
        self, key: Array, params: RBMParams, v: Array, chains: PyTree
    ) -> tuple[Array, Array, PyTree]:
        """The same from persistent chains, and the chains for the next step."""
        rbm, (end_key, key) = self.rbm, jax.random.split(key)
        if self.tempering is None:
            free = self._free_phase(key, params, chains, None)
        else:
            kernel = self.tempering.kernel(rbm, params, Conditions())
            chains = shared.continue_chains(key, kernel, chains, self.steps, 1.0)
            free = kernel.leave(chains)[:, : rbm.visible]
        both = jnp.concatenate([v, free])  # one product serves both phases
        fields = rbm.hidden_fields(params, both)
        if self.tempering is None:
            chains = rbm.hidden_layer.draw(end_key, fields[len(v) :])
        return rbm.features(both), fields, chains

    def _free_phase(self, key: Array, params: RBMParams, h: Array, present: Array | None) -> Array:
        """The visible units after `steps` sweeps from `h`."""

        def sweep(v: Array, keys: Array) -> tuple[Array, None]:
            return self._down(keys[1], params, self._up(keys[0], params, v, present)), None

        keys = jax.random.split(key, (self.steps, 2))
        return lax.scan(sweep, self._down(keys[0, 1], params, h), keys[1:])[0]

    def _up(self, key: Array, params: RBMParams, v: Array, present: Array | None = None) -> Array:
        return self.rbm.hidden_layer.draw(key, self.rbm.hidden_fields(params, v, present))

    def _down(self, key: Array, params: RBMParams, h: Array) -> Array:
        return self.rbm.visible_layer.draw(key, self.rbm.visible_fields(params, h))

    def _score(
        self,
        key: Array,
        params: RBMParams,
        v: Array,
        known: Array | None,
        fields: Array,
        probes: int = 1,
    ) -> Array:
        """The loss a row, over the known units; a pseudo-likelihood from `probes` of them."""
        rbm = self.rbm
        if rbm.units == "gaussian":
            h = rbm.hidden_layer.means(fields)
            slope = rbm.visible_fields(params, h) - v
            curvature = (h * (1 - h)) @ (params.weights**2).T - 1
            return zero_masked(known, slope**2 / 2 + curvature).sum(1).mean()
        key, rank_key = (key, key) if known is None else jax.random.split(key)
        units = shared.probed_units(key, len(v), rbm.visible, probes)
        counts: Array | int = rbm.visible
        if known is not None:  # spread the probes over the known units instead
            seen = jnp.cumsum(known, axis=1)
            counts = seen[:, -1:]
            ranks = (units + jax.random.uniform(rank_key, units.shape)) / rbm.visible
            units = jnp.minimum(jax.vmap(jnp.searchsorted)(seen, ranks * counts), rbm.visible - 1)
        return -jnp.mean(counts * unit_log_chances(rbm, params, v, fields, units))


def _phase_difference(v: Array, h: Array, clamped_rows: int, offsets: PyTree) -> RBMParams:
    """Free minus clamped correlations, where `v` and `h` hold the clamped rows, then the free."""
    is_clamped = jnp.arange(len(v)) < clamped_rows
    shares = jnp.where(is_clamped, -1 / clamped_rows, 1 / (len(v) - clamped_rows)).astype(v.dtype)
    if offsets is None:
        return RBMParams(v.T @ (shares[:, None] * h), shares @ v, shares @ h)
    # In this form, centring leaves a unit that is always on a gradient of exactly zero. Adam would
    # scale any rounding up to whole steps.
    own = _phase_difference(v - offsets[0][None], h, clamped_rows, None)
    return own.replace(weights=own.weights + jnp.outer(offsets[0], own.hidden_bias))


def _watched(v: Array, h: Array, clamped_rows: int) -> dict[str, Array]:
    """The phases' correlations, for a few of the features."""
    v = v[:, :: -(-v.shape[1] // _WATCHED_FEATURES)]
    phases = slice(clamped_rows), slice(clamped_rows, None)
    return shared.phase_metrics(*(v[rows].T @ h[rows] / len(h[rows]) for rows in phases))
