"""Heat-bath Gibbs sampling. Units that are coupled are never updated together."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core import PyTree
from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.units import Units, energy_gap, stochastic_unit, switch, thermal_noise


@dataclass(frozen=True)
class Gibbs:
    """One sweep draws every free unit from `p(s_i | the rest) = σ(gap_i / T)`.

    A Boltzmann machine's units take turns, in order. An RBM draws its whole hidden layer, then
    its whole visible layer.
    """

    def step(
        self,
        key: Array,
        model: Boltzmann | RBM,
        params: PyTree,
        state: Array,
        temperature: Array,
        clamp: Array | None,
    ) -> tuple[Array, None]:
        """One sweep of `state: [chains, size]`; `clamp` is `None` or has the same shape."""
        return self.bind(model, params)(
            key, state=state, temperature=temperature, clamp=clamp
        ), None

    def bind(self, model: Boltzmann | RBM, params: PyTree) -> Callable[..., Array]:
        """`step` for fixed parameters, with the work that sweeps can share already done."""
        if isinstance(model, RBM):
            return functools.partial(_sweep_layers, rbm=model, params=params)
        w, b = model.to_matrix(params)
        return functools.partial(sweep_units, w=w, biases=b[None], units=model.units)


def sweep_units(
    key: Array,
    w: Array,
    biases: Array,
    units: Units,
    state: Array,
    temperature: Array | float,
    clamp: Array | None = None,
) -> Array:
    """Update the units of `state: [chains, size]` in turn. `biases` may differ between chains."""
    s = state.T  # a unit's values in all chains lie together
    # All that does not depend on the other units is settled before the loop, clamping included.
    offsets = energy_gap(biases.T, units) - thermal_noise(key, s.shape, temperature, s.dtype)
    if clamp is not None:
        offsets = jnp.where(clamp.T, jnp.where(s == 1, jnp.inf, -jnp.inf), offsets)

    def update(unit: Array, s: Array) -> Array:
        row = functools.partial(
            lax.dynamic_index_in_dim, index=unit, keepdims=False, allow_negative_indices=False
        )
        margin = energy_gap(row(w) @ s, units) + row(offsets)
        new = switch(margin, row(state.T), units)
        return lax.dynamic_update_index_in_dim(s, new, unit, 0, allow_negative_indices=False)

    return lax.fori_loop(0, len(s), update, s).T


def _sweep_layers(
    key: Array, rbm: RBM, params: RBMParams, state: Array, temperature: Array, clamp: Array | None
) -> Array:
    def draw(key: Array, fields: Array, layer: slice) -> Array:
        old = state[:, layer]
        new = stochastic_unit(key, energy_gap(fields, rbm.units), old, temperature, rbm.units)
        return new if clamp is None else jnp.where(clamp[:, layer], old, new)

    visible, hidden = slice(rbm.visible), slice(rbm.visible, None)
    hidden_key, visible_key = jax.random.split(key)
    h = draw(hidden_key, rbm.hidden_fields(params, state[:, visible]), hidden)
    v = draw(visible_key, rbm.visible_fields(params, h), visible)
    return jnp.concatenate([v, h], axis=1)
