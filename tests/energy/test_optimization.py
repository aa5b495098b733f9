"""Annealing, the problems that it takes, and the Hopfield network."""

import itertools

import dimod
import jax
import numpy as np
import pytest
from scipy import sparse

from jaxnn import energy, interop
from jaxnn.energy import RBM, Boltzmann, Hopfield, ParallelTempering, anneal
from tests.energy.oracle import Exact, on_a_graph
from tests.helpers import assert_close, normal, random_params

SPINS = np.array(list(itertools.product([-1, 1], repeat=6)))
UPPER, H = np.triu(normal(0, 6, 6), 1) * (normal(1, 6, 6) > -0.5), normal(2, 6)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
@pytest.mark.parametrize("units", ["spin", "binary"])
def test_the_defaults_find_the_minimum_at_any_scale(units, scale, key):
    exact = Exact(Boltzmann(14, units=units), scale=scale)
    best = anneal(key, exact.model, exact.params, sweeps=300)
    assert np.isclose(best.energies, exact.energies.min(), rtol=1e-5, atol=0).mean() > 0.8
    assert_close(best.energies / scale, exact.model.energy(exact.params, best.states) / scale)


@pytest.mark.parametrize(
    "sampler", [energy.Metropolis(), ParallelTempering(2)], ids=["ours", "other"]
)
def test_a_chain_returns_the_best_that_it_saw_not_its_last_state(sampler, key):
    exact, clamp = Exact(on_a_graph("spin", True)), np.arange(7) == 0
    best = anneal(
        key,
        exact.model,
        exact.params,
        schedule=np.full(600, 3.0),
        state=-np.ones(7),
        clamp=clamp,
        sampler=sampler,
    )
    assert_close(best.energies, np.full(64, exact.energies[exact.states[:, 0] == -1].min()))
    thermal = Exact(exact.model, 3.0).given(-np.ones(7), clamp) @ exact.energies
    assert best.trace[100:].mean() == pytest.approx(thermal, abs=0.05)


def test_schedules_and_one_step_runs_cold(key):
    machine = Boltzmann(3)
    call, ends = (key, machine, random_params(machine), 2), {"hottest": 9, "coldest": 1}
    assert_close(anneal(*call, 3, **ends).temperatures, np.array([9.0, 3, 1]))
    assert_close(anneal(*call, 3, schedule="linear", **ends).temperatures, np.array([9.0, 5, 1]))
    assert anneal(*call, 1).temperatures == anneal(*call, 3).temperatures.min()


def test_an_rbm_and_a_flat_machine_anneal(key):
    exact = Exact(RBM(3, 2))
    assert_close(
        anneal(key, exact.model, exact.params, sweeps=50).energies.min(), exact.energies.min()
    )
    flat = anneal(key, *energy.from_couplings(np.zeros((3, 3))), sweeps=5)
    assert np.isfinite(flat.temperatures).all()
    assert not flat.energies.any()


def assert_poses(problem, states, values):
    assert_close(problem.value(states), values)
    energies = np.asarray(problem.machine.energy(problem.params, states))
    assert_close(problem.offset + (-energies if problem.maximize else energies), values)


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array, sparse.csr_matrix])
def test_signs_and_offsets_of_the_three_problems(form):
    bits, pairs = (SPINS + 1) // 2, np.einsum("si,ij,sj->s", SPINS, UPPER, SPINS)
    for j in (UPPER, UPPER.T, UPPER + UPPER.T):
        assert_poses(energy.from_ising(H, form(j), 2.5), SPINS, SPINS @ H + pairs + 2.5)
        cuts = [UPPER[s[:, None] != s].sum() for s in SPINS]
        assert_poses(energy.from_max_cut(form(j)), SPINS, np.array(cuts))
    q = normal(3, 6, 6)
    assert_poses(energy.from_qubo(form(q), -1), bits, np.einsum("si,ij,sj->s", bits, q, bits) - 1)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_dimods_models_keep_their_labels_and_energies(vartype):
    labels = ["z", 3, ("a", 1), 0, "b", 1]
    quadratic = {(labels[k], labels[i]): UPPER[i, k] for i, k in np.argwhere(UPPER)}
    model = dimod.BinaryQuadraticModel(dict(zip(labels, H, strict=True)), quadratic, 1.5, vartype)
    problem, states = interop.from_dimod(model), SPINS if vartype == "SPIN" else (SPINS + 1) // 2
    assert_poses(problem, states, model.energies((states, problem.labels)))


GSET = "4 3\n1 2 1\n4 2 -1\n3 4 2.5\n"


@pytest.mark.parametrize(
    "text",
    [
        GSET,
        "\ufeffA graph\n\n" + GSET.replace("3\n", "3 J\n", 1).replace("\n", " \r\n\r\n"),
        GSET.replace(" ", ";"),
    ],
    ids=["clean", "untidy", "semicolons"],
)
def test_gset_files(text, tmp_path):
    (tmp_path / "g").write_bytes(text.encode())
    cuts = interop.read_gset(tmp_path / "g").value(1 - 2 * np.eye(4))
    assert cuts.tolist() == [1, 0, 2.5, 1.5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4 3\n", "4 4\n", "promises 4 edges, but 3"),
        ("4 2 ", "2 1 ", "line 3.*given twice"),
        ("4 2 ", "2 2 ", "two different nodes"),
        ("4 2 ", "0 2 ", "from 1 to 4"),
        ("2.5", "2,5", "a point for any decimals"),
        ("4 3\n", "4000000000000 3\n", "1 to 10,000,000 nodes"),
        (GSET, "", "no line that gives"),
    ],
)
def test_a_bad_gset_file_is_named(old, new, message, tmp_path):
    (tmp_path / "g").write_text(GSET.replace(old, new))
    with pytest.raises(ValueError, match=message):
        interop.read_gset(tmp_path / "g")


PATTERNS = np.sign(normal(0, 5, 12))


def test_storage_rules_follow_their_equations():
    net, off_diagonal = Hopfield(12), 1 - np.eye(12)
    storkey = np.zeros((12, 12))
    for x in PATTERNS:
        h = np.array(
            [
                [sum(storkey[i, k] * x[k] for k in range(12) if k not in (i, j)) for j in range(12)]
                for i in range(12)
            ]
        )
        storkey += off_diagonal * (np.outer(x, x) - x[:, None] * h.T - h * x) / 12
    projection = PATTERNS.T @ np.linalg.solve(PATTERNS @ PATTERNS.T, PATTERNS)
    expected = {
        "hebb": PATTERNS.T @ PATTERNS / 12,
        "storkey": storkey,
        "pseudo-inverse": projection,
    }
    for rule, w in expected.items():
        assert_close(net.to_matrix(net.store(PATTERNS, rule))[0], w * off_diagonal)


def test_recall_equals_descent_in_whole_numbers_ties_included():
    net, patterns, cues = Hopfield(21), np.sign(normal(1, 6, 21)), np.sign(normal(2, 100, 21))
    w, states, changes = (patterns.T @ patterns) * (1 - np.eye(21)), cues.copy(), 0
    for _ in range(20):
        before = states.copy()
        for unit in range(21):
            fields = states @ w[unit]
            states[:, unit] = np.where(fields == 0, states[:, unit], np.sign(fields))
        changes += (states != before).any(1)
    recalled = net.recall(net.store(patterns), cues)
    assert (recalled.states == states).all()
    assert (recalled.sweeps == changes).all()
    assert recalled.converged.all()


def test_recall_in_random_order_never_raises_the_energy_and_reports_convergence(key):
    net, cues = Hopfield(40), np.sign(normal(2, 3, 10, 40))
    params = random_params(net)
    steps = [net.recall(params, cues, key, sweeps=n) for n in (1, 2, 3, 50)]
    assert (np.diff([net.energy(params, cues), *(s.energies for s in steps)], axis=0) <= 1e-4).all()
    assert not steps[0].converged.any()
    assert steps[-1].converged.all()
    assert (net.gaps(params, steps[-1].states) * steps[-1].states > 0).all()
    assert (steps[-1].states != net.recall(params, cues, jax.random.key(1)).states).any()


def run(**options):
    return anneal(jax.random.key(0), Boltzmann(2), random_params(Boltzmann(2)), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(schedule=np.array([1, -1])), "schedule holds -1"),
        (lambda: run(schedule="cubic"), "geometric"),
        (lambda: run(coldest=0), "above 0"),
        (lambda: run(hottest=1, coldest=2), "not be below"),
        (lambda: run(schedule=np.ones(3), sweeps=4), "for each sweep"),
        (lambda: energy.from_couplings(sparse.csr_array(UPPER)), "must be symmetric"),
        (lambda: energy.from_couplings(sparse.eye_array(3)), "diagonal of w holds 1"),
        (lambda: energy.from_couplings(np.full((2, 2), np.nan)), r"nan at \[0, 0\]"),
        (lambda: energy.from_ising(H, UPPER + 2 * UPPER.T), "triangle or symmetric"),
        (lambda: energy.from_ising(H[1:], UPPER), "each of the 6 variables"),
        (lambda: Hopfield(12).store((PATTERNS + 1) / 2), "holds 0"),
        (lambda: Hopfield(12).store(PATTERNS, "oja"), "rule must be"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_schedule_of_ones_own_works_under_jit(key):
    pair, heat = energy.Boltzmann(2), np.array([2.0, 0.0])
    params = pair.from_matrix(1 - np.eye(2), np.zeros(2))
    best = jax.jit(lambda params: energy.anneal(key, pair, params, 3, schedule=heat))(params)
    assert best.energies.tolist() == [-1] * 3
