"""However a sweep is laid out, it equals updating one unit after another."""

import jax
import numpy as np
import pytest

from jaxnn.energy import Boltzmann, BoltzmannParams, Gibbs, Graph
from jaxnn.energy.chains import tiling
from jaxnn.energy.chains.kernel import Conditions
from jaxnn.energy.chains.tile_kernel import TileKernel

RNG = np.random.default_rng(0)


def at_random(size, share, hub=False):
    joined = RNG.random((size, size)) < share
    joined[0] |= hub
    return Graph(size, np.argwhere(np.triu(joined, 1)))


MACHINES = {
    "padded blocks": (Boltzmann(131), 0),
    "blocks after fixed units": (Boltzmann(5, 70), 5),
    "small colours": (Boltzmann(70, graph=at_random(70, 0.5)), 0),
    "large colours": (Boltzmann(36, graph=Graph.lattice(6, 6), sparse=False), 0),
    "sparse, with a hub": (Boltzmann(90, graph=at_random(90, 0.03, hub=True)), 0),
    "sparse, after fixed units": (Boltzmann(3, 47, graph=at_random(50, 0.05)), 3),
}


@pytest.mark.parametrize("where", ["CPU", "accelerator", "lone chain"])
@pytest.mark.parametrize("name", MACHINES)
def test_a_cold_sweep_equals_a_loop_over_the_units(name, where, key, monkeypatch):
    monkeypatch.setattr(tiling, "on_a_cpu", lambda: where != "accelerator")
    lone = where == "lone chain"
    (machine, first), rng = MACHINES[name], np.random.default_rng(1)
    w, b = np.zeros((machine.size,) * 2), rng.integers(-2, 3, machine.size).astype(np.float32)
    couplings = np.float32(rng.integers(-3, 4, machine.edge_count))  # whole, so sums are exact
    w[tuple(machine.edges.T)] = w[tuple(machine.edges.T[::-1])] = couplings
    start = rng.choice(np.float32([-1, 1]), (1 if lone else 3, machine.size))

    @jax.jit
    def sweep(params, state):
        kernel = TileKernel(machine, params, Conditions(), Gibbs(), "colours", first)
        kernel = kernel.for_one_chain() if lone else kernel
        chains, info = kernel.sweep(key, kernel.enter(state), 0.0)
        return kernel.leave(chains), info.energy_change, kernel.energy(chains)

    layout, s = (
        tiling.choose_tiling(machine, "colours", first, lone and machine.is_sparse),
        start.copy(),
    )
    order = np.arange(machine.size) if layout.units is None else layout.units
    order = order if layout.turns is None else first + layout.turns
    order = order[(order >= first) & (order < machine.size)]
    assert sorted(order) == list(range(first, machine.size))
    for unit in order:
        field = s @ w[unit] + b[unit]
        s[:, unit] = np.where(field == 0, s[:, unit], np.sign(field))

    before, after = (-(a @ w * a).sum(1) / 2 - a @ b for a in (start, s))
    got = jax.device_get(sweep(BoltzmannParams(couplings, b), start))
    np.testing.assert_equal(got, (s, after - before, after))


@pytest.mark.parametrize(
    ("machine", "slots"),
    [(Boltzmann(67), range(67)), (Boltzmann(4, graph=Graph.lattice(4)), [0, 2, 1, 3])],
    ids=["complete", "ring"],
)
def test_persistent_chains_are_stored_as_checkpoints_of_format_1_hold_them(machine, slots, key):
    kernel = Gibbs().kernel(machine, machine.init(key), Conditions())
    state = jax.numpy.arange(machine.size, dtype=float)[None]
    stored = kernel.store(kernel.enter(state))
    assert stored.ravel().tolist() == list(slots)
    assert (kernel.leave(kernel.restore(stored)) == state).all()
