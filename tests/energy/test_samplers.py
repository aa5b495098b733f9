"""Every sampler against enumeration, and the driver that records them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from jaxnn import energy
from jaxnn.energy import RBM, Boltzmann, Gibbs, Graph, Metropolis, ParallelTempering
from jaxnn.energy.chains import tiling
from jaxnn.testing import check_sampler
from tests.energy.oracle import OTHER_RBMS, Exact, ExactRBM, assert_drawn_from, on_a_graph
from tests.helpers import assert_close, normal, random_params

CASES = {
    "colours, sparse": (Gibbs(), on_a_graph("spin", True)),
    "colours, dense": (Gibbs(), on_a_graph("binary", False)),
    "sequential, sparse": (Gibbs("sequential"), on_a_graph("binary", True)),
    "random, sparse": (Gibbs("random"), on_a_graph("spin", True)),
    "random, dense": (Gibbs("random"), Boltzmann(3, 2)),
    "Metropolis": (Metropolis(), Boltzmann(3, 2, "binary")),
    "Metropolis, sparse": (Metropolis(), on_a_graph("spin", True)),
    "Metropolis, RBM": (Metropolis(), RBM(3, 2, "spin")),
    "tempering": (ParallelTempering(3), on_a_graph("spin", True)),
    "tempering, RBM": (ParallelTempering(2, Metropolis(), hottest=3), RBM(3, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_free_and_clamped_chains_equal_enumeration(name, key, optimized):
    sampler, model = CASES[name]
    exact, half = Exact(model, temperature=1.5), 10_000
    start, known = exact.states[9], np.arange(model.size) % 3 == 1
    clamp = np.repeat([known & False, known], half, axis=0)
    states = energy.sample(
        key, model, exact.params, 2 * half, 30, 1.5, start, clamp, sampler=sampler
    )
    assert_drawn_from(states[:half], exact.probabilities)
    assert_drawn_from(states[half:], exact.given(start, known))


@pytest.mark.parametrize(
    "sampler", [Gibbs(), ParallelTempering(3, hottest=4)], ids=["Gibbs", "tempering"]
)
@pytest.mark.parametrize("rbm", OTHER_RBMS, ids=repr)
def test_other_visible_units_have_the_exact_moments(rbm, sampler, key, optimized):
    exact, known = ExactRBM(rbm, temperature=1.5), np.array([True, False])
    clamp = np.repeat([[False] * 4, [True, False, False, False]], 20_000, axis=0)
    states = energy.sample(
        key, rbm, exact.params, 40_000, 30, 1.5, np.ones(4), clamp, sampler=sampler
    )
    for s, joint in zip(np.split(states, 2), (exact.joint, exact.matching(1, known)), strict=True):
        v, h = rbm.features(s[:, :2]), s[:, 2:]
        assert_close((v**2).mean(0), joint.sum(1) @ exact.features**2 / joint.sum(), 0.04)
        assert_close(
            energy.RBMParams(v.T @ h / len(s), v.mean(0), h.mean(0)), exact.moments(joint), 0.025
        )


def test_metropolis_mixes_where_every_flip_is_free(key):
    machine = Boltzmann(3)
    flat = jax.tree.map(jnp.zeros_like, random_params(machine))
    states = energy.sample(key, machine, flat, 4000, 40, state=np.ones(3), sampler=Metropolis())
    assert_drawn_from(states, np.full(8, 1 / 8))


class AllAtOnce:
    def step(self, key, model, params, state, temperature, clamp):
        new = energy.stochastic_unit(
            key, model.gaps(params, state), state, temperature, model.units
        )
        return new if clamp is None else jnp.where(clamp, state, new), None


class IgnoresClamps(Gibbs):
    def step(self, key, model, params, state, temperature, clamp):
        return super().step(key, model, params, state, temperature, None)


class SlightlyHot(Gibbs):
    def thresholds(self, key, old, temperature):
        return super().thresholds(key, old, 1.1 * temperature)


def test_check_sampler_passes_ours_and_catches_wrong_ones(optimized):
    check_sampler(Gibbs(), sweeps=30)
    wrong = {
        AllAtOnce: "Boltzmann distribution",
        SlightlyHot: "p = ",
        IgnoresClamps: "changed a clamped",
    }
    for sampler, message in wrong.items():
        with pytest.raises(AssertionError, match=message):
            check_sampler(sampler(), sweeps=30)


def test_colours_are_proper_and_two_wherever_two_suffice():
    rng = np.random.default_rng(0)
    shuffled = Graph(144, rng.permutation(144)[Graph.lattice(12, 12).edges])
    dense = Graph(60, np.argwhere(np.triu(rng.random((60, 60)) < 0.3, 1)))
    for graph in (shuffled, dense, Graph.lattice(5, 3), Graph(4, [])):
        assert np.diff(graph.colours[graph.edges]).all()
    assert shuffled.colours.max() == 1


@pytest.mark.parametrize("shape", ["lattice", "star"])
def test_a_hundred_thousand_units_take_memory_by_the_edge(shape, key, optimized):
    size = 100_000
    edges = Graph.lattice(250, 400).edges
    if shape == "star":
        edges = np.stack([np.zeros(size - 1, int), np.arange(1, size)], 1)
    w = sparse.coo_array((np.full(len(edges), 0.1), edges.T), shape=(size, size))
    machine, params = energy.from_couplings(w + w.T)
    groups = tiling.by_colour(machine, 0).groups
    assert sum(group.edges.size for group in groups) < 3 * len(edges)
    s = np.asarray(energy.sample(key, machine, params, chains=2, sweeps=20))
    assert (s[:, edges[:, 0]] * s[:, edges[:, 1]]).mean() == pytest.approx(np.tanh(0.1), abs=0.01)
    assert_close(machine.energy(params, s), -((w @ s.T) * s.T).sum(0), 1e-4)


def test_recording_warms_up_thins_and_observes(key):
    class Counts:
        def step(self, key, model, params, state, temperature, clamp):
            return state + 1, state[0, 0]

    machine, options = Boltzmann(2), {"warmup": 5, "thin": 3, "observe": lambda s: {"n": s[:, 0]}}
    call = key, machine, random_params(machine), 2, 4, 1.0, np.ones(2)
    trace = energy.record(*call, sampler=Counts(), **options)
    assert trace.draws["n"].tolist() == [[9, 12, 15, 18]] * 2
    assert (trace.info, trace.state[0, 0]) == (12.5, 18)
    assert energy.moments(*call, sampler=Counts(), **options).means["n"].value == 13.5


def test_the_errors_of_running_moments_cover_the_truth(key, optimized):
    exact = Exact(on_a_graph("spin", True), scale=0.8)
    run = jax.vmap(lambda key: energy.moments(key, exact.model, exact.params, 32, 100, warmup=60))
    found = run(jax.random.split(key, 300))
    for estimate, values in ((found.means, exact.states), (found.energy, exact.energies)):
        truth = exact.probabilities @ values
        misses = np.abs(np.asarray(estimate.value) - truth) / np.asarray(estimate.error)
        assert (misses < 1).mean() == pytest.approx(0.68, abs=0.07)
        variance = exact.probabilities @ values**2 - truth**2
        assert_close((estimate.effective_size * estimate.error**2).mean(0), variance, 0.02)


def test_tempering_crosses_a_barrier_that_gibbs_cannot_and_the_diagnosis_says_so(key):
    magnet = Boltzmann(12)
    params = magnet.from_matrix(100 * (1 - np.eye(12)), 0.05 * np.ones(12))
    stuck = energy.diagnose(energy.record(key, magnet, params, 16, 2000))
    assert not stuck.in_equilibrium
    trace = energy.record(key, magnet, params, 16, 2000, warmup=500, sampler=ParallelTempering())
    mixed = energy.diagnose(trace)
    assert mixed.in_equilibrium
    assert trace.draws.mean() == pytest.approx(np.tanh(0.6), abs=0.05)
    assert np.ptp(mixed.swap_rates) < 0.1


def test_a_diagnosis_recovers_a_known_autocorrelation_time():
    noise, series = normal(0, 8, 5000), np.zeros((8, 5000))
    for t in range(5000):
        series[:, t] = 0.8 * series[:, t - 1] + noise[:, t]
    found = energy.diagnose(energy.Trace(np.ones((8, 5000, 1)), series, None, None))
    assert found.effective_size[0] == pytest.approx(40_000 * 0.2 / 1.8, rel=0.15)
    assert found.in_equilibrium
    drifting = series + np.linspace(0, 5, 5000)
    assert not energy.diagnose(energy.Trace(None, drifting, None, None)).in_equilibrium
    assert not energy.diagnose(energy.Trace(None, 0 * series, None, None)).in_equilibrium
