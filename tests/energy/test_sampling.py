from dataclasses import dataclass

import cpuinfo
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from jaxnn.energy import RBM, Boltzmann, Gibbs, Graph, on_probability, sample, stochastic_unit
from jaxnn.energy.chains import tile_kernel
from jaxnn.energy.chains.driver import run_sweeps
from jaxnn.energy.chains.kernel import Conditions, Kernel, bind
from jaxnn.energy.chains.tiling import vector_lanes
from tests.energy.oracle import UNITS, Exact, assert_drawn_from
from tests.helpers import assert_close, random_params

MODELS = [kind(3, 2, units) for kind in (Boltzmann, RBM) for units in UNITS]
CHAINS = 20_000


@pytest.mark.parametrize("temperature", [1.0, 2.5])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_free_frequencies_equal_enumeration(model, temperature, key):
    exact = Exact(model, temperature)
    states = sample(key, model, exact.params, CHAINS, 40, temperature)
    assert_drawn_from(states, exact.probabilities)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_each_chain_may_clamp_its_own_units(model, key):
    exact = Exact(model)
    starts, clamps = exact.states[[9, 22]], np.array([[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]], bool)
    state, clamp = (np.repeat(a, CHAINS // 2, axis=0) for a in (starts, clamps))
    halves = np.split(sample(key, model, exact.params, sweeps=40, state=state, clamp=clamp), 2)
    for half, start, known in zip(halves, starts, clamps, strict=True):
        assert_drawn_from(half, exact.given(start, known))


def test_coupled_units_are_never_updated_together(key):
    # Updated at once, two units that disagree would swap for ever.
    machine = Boltzmann(2)
    params = machine.from_matrix(np.array([[0, 20], [20, 0]]), np.zeros(2))
    states = sample(key, machine, params, sweeps=1, state=np.array([1, -1]))
    assert (states == -1).all()


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_at_zero_temperature_energy_never_rises_and_ties_stay(model, key):
    exact = Exact(model)
    after = sample(key, model, exact.params, sweeps=1, temperature=0, state=exact.states)
    change = model.energy(exact.params, after) - exact.energies
    assert change.max() < 1e-5
    assert change.min() < -1
    flat = jax.tree.map(jnp.zeros_like, exact.params)
    assert_close(sample(key, model, flat, None, 3, 0, exact.states), exact.states, 0)


@pytest.mark.parametrize(("units", "off"), [("spin", -1), ("binary", 0)])
def test_a_unit_turns_on_with_the_sigmoid_of_its_gap(units, off, key):
    gaps, draws = np.array([-6.0, -1, 0, 3]), 50_000
    expected = expit(gaps / 2)
    states = stochastic_unit(key, np.tile(gaps, (draws, 1)), 1, 2.0, units)
    assert set(np.unique(states)) == {off, 1}
    errors = np.sqrt(expected * (1 - expected) / draws)
    assert (abs((states == 1).mean(0) - expected) < 4 * errors).all()
    assert_close(on_probability(gaps, 2.0), expected)


def test_a_users_sampler_is_driven_like_ours(key):
    @dataclass(frozen=True)
    class Wrapped:
        def step(self, *arguments):
            return Gibbs().step(*arguments)

    machine = Boltzmann(3, 2)
    ours, theirs = (
        sample(key, machine, random_params(machine), sampler=s) for s in (Gibbs(), Wrapped())
    )
    assert_close(theirs, ours, 0)


def test_vmap_equals_separate_calls_and_float64_is_kept(key, float64):
    machine = Boltzmann(3, 2)
    params, temperatures = random_params(machine), jnp.array([0.0, 2.0])

    def run(temperature):
        return sample(key, machine, params, 8, 5, temperature)

    together = jax.vmap(run)(temperatures)
    assert together.dtype == np.float64
    assert_close(together, np.stack([run(t) for t in temperatures]), 0)


@pytest.mark.parametrize(("chains", "members"), [(1, 9), (5, 2), (5, 9)])
def test_a_vmap_over_sparse_machines_equals_separate_calls(chains, members, key, optimized):
    machine = Boltzmann(64, graph=Graph.lattice(8, 8), sparse=True)
    keys, params = jax.random.split(key, members), random_params(machine)

    def run(key, scale):
        return sample(key, machine, jax.tree.map(lambda p: scale * p, params), chains, 3)

    scales = 2.0 ** -np.arange(members, dtype=np.float32)
    assert_close(jax.vmap(run)(keys, scales), np.stack(list(map(run, keys, scales))), 0)


def test_new_values_do_not_compile_again(compilations):
    machine, state = Boltzmann(4, 2), np.ones(6)
    keys, params = list(jax.random.split(jax.random.key(0))), random_params(machine)
    sample(keys[0], machine, params, 8, 3, 1.0, state, np.arange(6) < 2)
    compilations.clear()
    sample(keys[1], Boltzmann(4, 2), params, 8, 70, 2, -state, np.arange(6) > 2)
    assert not compilations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature holds -1"),
        ({"temperature": np.nan}, "temperature holds nan"),
        ({"temperature": np.ones(2)}, "must be a scalar"),
        ({"chains": 0}, "chains must be an integer"),
        ({"sweeps": 1.5}, "sweeps must be an integer"),
        ({"state": np.array([1, 1, 0])}, r"holds 0 at \[2\]"),
        ({"state": np.ones(2)}, "visible and hidden units together"),
        ({"state": np.ones((4, 3)), "chains": 5}, r"\[5, 3\]"),
        ({"clamp": np.ones(3, bool)}, "clamp needs a state"),
        ({"state": np.ones(3), "clamp": np.arange(3)}, "clamp must be boolean"),
    ],
)
def test_errors_name_the_cause(options, message, key):
    machine = Boltzmann(2, 1)
    with pytest.raises((ValueError, TypeError), match=message):
        sample(key, machine, random_params(machine), **options)


@pytest.mark.parametrize("stride", [1, 40])
def test_every_sweep_is_made_once_and_with_its_own_key(key, stride):
    class Hashing(Kernel):
        def sweep(self, key, chains, temperature):
            return 3 * chains + jax.random.key_data(key), None

        def stride(self, chains):
            return stride

    run = jax.jit(lambda n: run_sweeps(key, Hashing(None, None, None), np.uint32([0, 0]), n, 1.0))
    expected = np.uint32([0, 0])
    for done in range(120):
        np.testing.assert_array_equal(run(done), expected)
        expected = 3 * expected + np.asarray(jax.random.key_data(jax.random.fold_in(key, done)))


@pytest.mark.parametrize("lanes", [8, 16])
def test_the_states_do_not_depend_on_the_width_of_the_cpu(key, lanes, monkeypatch):
    machine = Boltzmann(20)
    params = jax.tree.map(jnp.sign, random_params(machine))  # whole numbers add without rounding

    def with_lanes(count):
        monkeypatch.setattr(tile_kernel, "vector_lanes", lambda: count)
        kernel = bind(Gibbs(), machine, params, Conditions(None))
        return run_sweeps(key, kernel, kernel.enter(jnp.ones((3, 20))), 5, 4.0)

    np.testing.assert_array_equal(with_lanes(lanes), with_lanes(1))


def test_the_width_of_a_vector_is_the_one_that_the_cpu_reports():
    flags = cpuinfo.get_cpu_info().get("flags", ())
    assert vector_lanes() == (16 if "avx512f" in flags else 8)
