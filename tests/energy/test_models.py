import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

from jaxnn import energy
from jaxnn.energy import RBM, Boltzmann, Graph, log_partition
from tests.energy.oracle import UNITS, Exact
from tests.helpers import assert_close, normal, random_params

RING = Graph(5, [(3, 2), (0, 1), (1, 2), (3, 4), (4, 0)])
MODELS = [
    *(kind(3, 2, units) for kind in (Boltzmann, RBM) for units in UNITS),
    *(Boltzmann(8, 5, units) for units in UNITS),  # more units than log_partition tabulates
    Boltzmann(3, 2, graph=RING),
    Boltzmann(1),
    RBM(2, 4),
]


def symmetric(size):
    upper = np.triu(normal(0, size, size), 1)
    return upper + upper.T


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_energies_and_log_z_equal_enumeration(model):
    exact = Exact(model, temperature=0.7)
    assert_close(model.energy(exact.params, exact.states), exact.energies)
    value, gradient = jax.value_and_grad(lambda p: log_partition(model, p, 0.7))(exact.params)
    assert_close(value, exact.log_z)
    assert_close(jax.tree.map(lambda g: 0.7 * g, gradient), exact.moments(exact.probabilities))


def test_log_z_of_a_long_ring_equals_the_transfer_matrix_in_bounded_memory():
    size, k = 26, 0.4
    machine = Boltzmann(size, graph=Graph(size, [(i, (i + 1) % size) for i in range(size)]))
    params = energy.BoltzmannParams(jnp.full(size, k), jnp.zeros(size))
    run = jax.jit(jax.value_and_grad(lambda p: log_partition(machine, p))).lower(params).compile()
    assert_close(run(params)[0], np.log((2 * np.cosh(k)) ** size + (2 * np.sinh(k)) ** size))
    assert run.memory_analysis().temp_size_in_bytes < 2**size  # a quarter of the energies


def test_an_rbm_of_zeros_is_uniform():
    rbm = RBM(784, 13)
    zeros = jax.tree.map(jnp.zeros_like, random_params(rbm))
    log_likelihood = -rbm.free_energy(zeros, np.ones(784)) - log_partition(rbm, zeros)
    assert_close(log_likelihood, -784 * np.log(2))


@pytest.mark.parametrize("model", [Boltzmann(3, 2), RBM(3, 2)], ids=repr)
def test_log_z_with_huge_weights_and_a_tiny_temperature(model):
    exact = Exact(model, scale=1e4)
    assert_close(1e-6 * log_partition(model, exact.params, 1e-6), -exact.energies.min())


@pytest.mark.parametrize("model", [Boltzmann(30, 3), RBM(784, 500), RBM(784, 23)], ids=repr)
def test_a_sum_too_large_is_refused_and_an_estimator_named(model):
    with pytest.raises(ValueError, match="estimate_log_partition"):
        log_partition(model, None)


@pytest.mark.parametrize("model", [Boltzmann(3, 2), RBM(3, 2, "spin")], ids=repr)
def test_two_orders_of_derivatives_in_float64(model, float64):
    def log_probability(params):
        return -model.energy(params, np.ones(5)) - log_partition(model, params)

    params = random_params(model)
    assert log_probability(params).dtype == np.float64
    check_grads(jax.jit(log_probability), (params,), order=2)


def test_spins_and_binary_units_can_describe_the_same_machine():
    w, b = symmetric(4), normal(1, 4)
    bits = np.array(list(itertools.product([0, 1], repeat=4)))

    def log_probabilities(units, w, b, states):
        machine = Boltzmann(2, 2, units)
        params = machine.from_matrix(w, b)
        return -machine.energy(params, states) - log_partition(machine, params)

    binary = log_probabilities("binary", 4 * w, 2 * b - 2 * w.sum(1), bits)
    assert_close(binary, log_probabilities("spin", w, b, 2 * bits - 1))


@pytest.mark.parametrize("units", UNITS)
def test_a_gap_is_the_energy_off_minus_the_energy_on(units):
    machine = Boltzmann(3, 2, units)
    exact = Exact(machine)
    by_unit = exact.energies.reshape((2,) * 5)
    gaps = [-np.diff(by_unit, axis=unit).repeat(2, axis=unit).ravel() for unit in range(5)]
    assert_close(machine.gaps(exact.params, exact.states), np.stack(gaps, 1))


@pytest.mark.parametrize("units", UNITS)
def test_an_rbms_marginals_and_conditionals(units):
    rbm = RBM(3, 2, units)
    exact = Exact(rbm)
    state, on = exact.states[13], exact.states == 1
    v, h = state[:3], state[3:]
    assert_close(-rbm.free_energy(exact.params, v) - exact.log_z, np.log(exact.marginal(v)))
    assert_close(rbm.hidden_probabilities(exact.params, v), exact.given_visible(v) @ on[:, 3:])
    given_hidden = exact.given(state, np.arange(5) >= 3)
    assert_close(rbm.visible_probabilities(exact.params, h), given_hidden @ on[:, :3])


def test_matrices_round_trip_and_energies_take_any_batch_axes():
    machine, w, b = Boltzmann(3, 2), symmetric(5), normal(1, 5)
    params, s = machine.from_matrix(w, b), np.sign(normal(2, 2, 3, 5))
    assert_close(machine.to_matrix(params), (w, b), 0)
    assert_close(machine.energy(params, s), -(s @ w * s).sum(-1) / 2 - s @ b)
    assert_close(jax.jit(machine.from_matrix)(w, b), params, 0)


def test_no_optimiser_can_break_the_graph():
    machine, adam = Boltzmann(3, 2, graph=RING), optax.adam(1.0)
    params = random_params(machine)
    updates, _ = adam.update(jax.grad(machine.energy)(params, np.ones(5)), adam.init(params))
    w, _ = machine.to_matrix(optax.apply_updates(params, updates))
    assert (w == w.T).all()
    assert np.argwhere(np.triu(w)).tolist() == sorted(RING.edges.tolist())


def test_graphs_are_values():
    twin = Graph(5, RING.edges.copy())
    assert (twin, hash(twin)) == (RING, hash(RING))
    assert Graph(5, RING.edges[:-1]) != RING
    with pytest.raises(ValueError, match="read-only"):
        RING.edges[0, 0] = 1


SPINS, BITS, ZEROS = Boltzmann(2), RBM(2, 2), np.zeros(2)
NAN = energy.BoltzmannParams(jnp.array([jnp.nan]), ZEROS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SPINS.from_matrix(np.array([[0, 1], [0, 0]]), ZEROS), "must be symmetric"),
        (lambda: SPINS.from_matrix(np.eye(2), ZEROS), "diagonal of w holds 1"),
        (lambda: SPINS.from_matrix(np.full((2, 2), np.nan), ZEROS), "holds nan"),
        (lambda: SPINS.from_matrix(np.zeros((3, 3)), ZEROS), r"\[2, 2\] and \[2\]"),
        (lambda: Boltzmann(5, graph=RING).from_matrix(symmetric(5), np.ones(5)), "no such edge"),
        (lambda: SPINS.energy(random_params(SPINS), np.array([1, 0])), r"holds 0 at \[1\]"),
        (lambda: SPINS.energy(random_params(SPINS), np.ones(3)), r"\[\.\.\., 2\]"),
        (lambda: BITS.free_energy(random_params(BITS), np.array([0.5, 2])), r"holds 2.0 at \[1\]"),
        (lambda: BITS.free_energy(random_params(RBM(2, 3)), ZEROS), "weights must have shape"),
        (lambda: log_partition(SPINS, random_params(SPINS), 0), "above 0"),
        (lambda: log_partition(SPINS, NAN), "couplings holds nan"),
        (lambda: Boltzmann(2, units="ising"), '"spin"'),
        (lambda: Boltzmann(10**5), "at most 16,384 units"),
        (lambda: Boltzmann(2, graph=RING), "must have visible"),
        (lambda: Graph(3, [(1, 1)]), "unit 1 to itself"),
        (lambda: Graph(3, [(0, 2), (2, 0)]), r"\(0, 2\) is given twice"),
        (lambda: Graph(3, [(0, 3)]), "holds 3"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
