"""Checking what a caller asks of the chains, and starting them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxnn.core import PyTree, Sampler
from jaxnn.core.checks import (
    as_flags,
    check_count,
    check_finite_params,
    check_hashable,
    check_params,
)
from jaxnn.core.devices import flat_mesh, replicate, shard_rows
from jaxnn.energy.chains.kernel import Conditions, Kernel, Model, bind
from jaxnn.energy.layers import TwoState
from jaxnn.energy.rbm import RBM
from jaxnn.energy.units import random_states


class Started(NamedTuple):
    """Chains before their first sweep."""

    kernel: Kernel
    chains: PyTree
    key: Array


class Request(struct.PyTreeNode):
    """A checked call. Only a change in its last four fields, or in a shape, compiles again."""

    key: Array
    params: PyTree
    state: Array | None
    conditions: Conditions
    model: Model = struct.field(pytree_node=False)
    count: int = struct.field(pytree_node=False)
    sampler: Sampler = struct.field(pytree_node=False)
    mesh: Mesh | None = struct.field(pytree_node=False)

    def start(self) -> Started:
        """Bind the sampler, and put the chains at their state or at random."""
        check_params(self.model, self.params)
        params, state = lax.stop_gradient((self.params, self.state))
        dtype, (start_key, key) = jax.tree.leaves(params)[0].dtype, jax.random.split(self.key)
        if state is None:
            state = uniform_states(start_key, self.model, self.count, dtype)
        state, conditions = jax.tree.map(
            lambda a: shard_rows(jnp.broadcast_to(a, (self.count, self.model.size)), self.mesh),
            (state.astype(dtype), self.conditions),
        )
        kernel = bind(self.sampler, self.model, params, conditions)
        kernel = kernel.for_one_chain() if self.count == 1 else kernel
        return Started(kernel, kernel.enter(state), key)


def check_request(
    key: Array,
    model: Model,
    params: PyTree,
    chains: int | None,
    state: ArrayLike | None,
    clamp: ArrayLike | None,
    sampler: Sampler,
    mesh: Mesh | None,
) -> Request:
    """The arguments that `sample` and its kin share."""
    if chains is None:
        chains = np.shape(state)[0] if state is not None and np.ndim(state) == 2 else 64
    check_count("chains", chains)
    if isinstance(sampler, type) or not hasattr(sampler, "step"):
        raise TypeError(f"sampler must be an instance with a step, as Gibbs() is, got {sampler!r}.")
    check_hashable("sampler", sampler)
    check_finite_params(params)
    for name, array in {"state": state, "clamp": clamp}.items():
        if array is not None and np.shape(array) not in ((model.size,), (chains, model.size)):
            raise ValueError(
                f"{name} must have shape {[model.size]} or {[chains, model.size]}, for visible "
                f"and hidden units together, got {list(np.shape(array))}."
            )
    if state is not None:
        model.check_state("state", state)
    if clamp is not None and state is None:
        raise ValueError("clamp needs a state, which holds the values of the clamped units.")
    conditions = Conditions(None if clamp is None else as_flags("clamp", clamp))
    state, mesh = None if state is None else jnp.asarray(state), flat_mesh(mesh)
    request = Request(key, params, state, conditions, model, chains, sampler, mesh)
    return replicate(request, mesh)


def uniform_states(key: Array, model: Model, count: int, dtype: np.dtype) -> Array:
    """States `[count, size]` of units that feel no field."""
    layer = model.visible_layer
    if isinstance(layer, TwoState):
        return random_states(key, (count, model.size), layer.units, dtype)
    assert isinstance(model, RBM)
    visible_key, hidden_key = jax.random.split(key)
    v = layer.draw(visible_key, jnp.zeros((count, model.visible * layer.width), dtype))
    return jnp.hstack([v, random_states(hidden_key, (count, model.hidden), "binary", dtype)])
