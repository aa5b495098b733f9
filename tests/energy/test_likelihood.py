"""Conversions, likelihoods, their estimates, and inference."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn import energy
from jaxnn.energy import RBM, Boltzmann, estimate_log_partition, log_likelihood
from tests.energy.oracle import OTHER_RBMS, UNITS, Exact, ExactRBM, on_a_graph
from tests.helpers import assert_close, random_params

TWO_STATE = [Boltzmann(4, 2), on_a_graph("binary", True), RBM(4, 2, "spin"), RBM(4, 3)]
KNOWN = np.array([[1, 1, 1, 1], [1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]], bool)


@pytest.mark.parametrize("model", TWO_STATE, ids=repr)
def test_other_units_give_every_state_the_same_energy(model):
    exact = Exact(model)
    assert_close(model.energy(exact.params, exact.states), exact.energies)
    for units in UNITS:
        other, params, offset = energy.convert_units(model, exact.params, units)
        states = np.where(exact.states == 1, 1, -1 if units == "spin" else 0)
        assert_close(other.energy(params, states) + offset, exact.energies)
    if isinstance(model, RBM):
        machine, params = energy.to_boltzmann(model, exact.params)
        assert_close(machine.energy(params, exact.states), exact.energies)


def test_a_deep_machine_couples_neighbouring_layers_alone():
    machine = energy.layered((2, 1, 2))
    assert machine.edges.tolist() == [[0, 2], [1, 2], [2, 3], [2, 4]]


@pytest.mark.parametrize("model", [*TWO_STATE, Boltzmann(4)], ids=repr)
def test_likelihoods_equal_enumeration(model):
    exact = Exact(model)
    data, pad = exact.patterns(4), ((0, 0), (0, model.hidden))
    assert_close(
        log_likelihood(model, exact.params, data), np.log([exact.marginal(v) for v in data])
    )
    matches = [
        (exact.states == v)[:, k].all(1)
        for v, k in zip(np.pad(data, pad), np.pad(KNOWN, pad), strict=True)
    ]
    gappy = log_likelihood(model, exact.params, np.where(KNOWN, data, np.nan), KNOWN)
    assert_close(gappy, np.log(np.array(matches) @ exact.probabilities))
    pseudo = energy.pseudo_log_likelihood(model, exact.params, data)
    assert_close(-pseudo.mean(), exact.negative_log_pseudo_likelihood(data))


@pytest.mark.parametrize("rbm", OTHER_RBMS, ids=repr)
def test_other_visible_units_equal_their_sums(rbm):
    exact, data, known = ExactRBM(rbm), np.array([[2.0, 0], [1, np.nan]]), KNOWN[:2, :2]
    states = np.hstack([exact.v[::5], np.ones_like(exact.v[::5])])
    assert_close(rbm.energy(exact.params, states), exact.energies[::5, -1])
    assert_close(energy.log_partition(rbm, exact.params, 0.7), ExactRBM(rbm, 0.7).log_z)
    expected = np.array([exact.log_likelihood(*row) for row in zip(data, known, strict=True)])
    assert_close(log_likelihood(rbm, exact.params, data, known), expected)
    assert_close(log_likelihood(rbm, exact.params, data[0]), expected[0])
    if rbm.levels:
        rest = sum(exact.log_likelihood(data[0], others) for others in ~np.eye(2, dtype=bool))
        assert_close(
            energy.pseudo_log_likelihood(rbm, exact.params, data[0]), 2 * expected[0] - rest
        )


def test_an_absent_unit_is_one_that_the_machine_never_had(key):
    rbm, small = RBM(3, 2, missing="absent"), RBM(2, 2)
    params, values, known = random_params(rbm), np.array([1, np.nan, 0]), np.array([1, 0, 1], bool)
    fewer = energy.RBMParams(params.weights[known], params.visible_bias[known], params.hidden_bias)
    assert_close(
        log_likelihood(rbm, params, values, known), log_likelihood(small, fewer, values[known])
    )
    found = energy.infer(key, rbm, params, values, known)
    assert_close(found.hidden.value, small.hidden_probabilities(fewer, values[known]))
    assert_close(found.visible.value[1], rbm.visible_probabilities(params, found.hidden.value)[1])


def test_an_rbm_of_zeros_scores_a_coin_for_each_unit():
    rbm = RBM(100, 5)
    zeros = jax.tree.map(jnp.zeros_like, random_params(rbm))
    for score in (log_likelihood, energy.pseudo_log_likelihood):
        assert_close(score(rbm, zeros, np.ones(100)), -100 * np.log(2))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "model", [Boltzmann(4, 2), on_a_graph("binary", True), RBM(4, 3), *OTHER_RBMS], ids=repr
)
def test_the_stated_error_of_log_z_covers_the_truth_as_often_as_it_claims(model, reverse, key):
    exact = (ExactRBM if isinstance(model, RBM) else Exact)(model, temperature=1.3)

    def estimate(key):
        return estimate_log_partition(
            key, model, exact.params, 1.3, runs=50, steps=100, reverse=reverse
        )

    found = jax.vmap(estimate)(jax.random.split(key, 300))
    misses = np.abs(found.value - exact.log_z) / found.error
    assert (misses < 1).mean() == pytest.approx(0.683, abs=0.08)
    assert (misses < 2).mean() == pytest.approx(0.954, abs=0.04)
    assert 40 < found.effective_size.mean() <= 50


@pytest.mark.parametrize("model", [Boltzmann(4, 2), RBM(4, 3)], ids=repr)
def test_reverse_runs_from_data_and_huge_weights(model, key):
    exact = Exact(model)
    back = estimate_log_partition(
        key, model, exact.params, steps=300, data=exact.patterns(9), reverse=True
    )
    assert back.value == pytest.approx(exact.log_z, abs=0.05)
    huge = random_params(model, scale=1e4)
    assert np.isfinite(estimate_log_partition(key, model, huge, 1e-6, steps=300)).all()


CD25 = Path(os.environ.get("JAXNN_DATA", ""), "rbm_cd25", "cd25_500.npz")


@pytest.mark.skipif(not CD25.exists(), reason="needs rbm_cd25/cd25_500.npz under JAXNN_DATA")
def test_the_defaults_reach_the_published_log_z_of_salakhutdinov_and_murrays_rbm(key, optimized):
    arrays = np.load(CD25)
    params = energy.RBMParams(arrays["W"], arrays["vbias"].ravel(), arrays["hbias"].ravel())
    assert estimate_log_partition(key, RBM(784, 500), params).value == pytest.approx(
        451.28, abs=0.5
    )


def assert_within_errors(estimate, expected):
    assert (np.abs(estimate.value - expected) <= 5 * estimate.error + 1e-5).all()
    assert estimate.error.max() < 0.02


@pytest.mark.parametrize("noise", [None, 0.2])
@pytest.mark.parametrize("model", TWO_STATE[:3], ids=repr)
def test_each_row_is_completed_or_denoised_as_enumeration_has_it(model, noise, key):
    exact = Exact(model)
    data, expected = exact.patterns(4), []
    for v, known in zip(data, KNOWN, strict=True):
        agrees = (exact.states[:, :4] == v)[:, known]
        weights = exact.probabilities * np.where(agrees, 1 - (noise or 0), noise or 0).prod(1)
        expected.append(weights @ (exact.states == 1) / weights.sum())
    values = np.where(KNOWN, data, np.nan)
    found = energy.infer(
        key, model, exact.params, values, KNOWN, noise=noise, chains=64, sweeps=200
    )
    assert_within_errors(found.visible, np.array(expected)[:, :4])
    assert_within_errors(found.hidden, np.array(expected)[:, 4:])


@pytest.mark.parametrize("rbm", OTHER_RBMS, ids=repr)
def test_other_visible_units_are_inferred_in_blocks(rbm, key, monkeypatch):
    monkeypatch.setattr(energy.inference, "_UNITS_PER_BLOCK", 500)
    exact, values = ExactRBM(rbm), np.array([[2, np.nan], [np.nan, 0], [1, 1]])
    found = energy.infer(key, rbm, exact.params, values, ~np.isnan(values), chains=64)
    for row, v in enumerate(values):
        expected = exact.moments(exact.matching(v, ~np.isnan(v)))
        visible, hidden = jax.tree.map(lambda a, row=row: a[row].ravel(), found)
        assert_within_errors(visible, expected.visible_bias)
        assert_within_errors(hidden, expected.hidden_bias)


def test_an_explanation_lists_each_hidden_units_favourites():
    rbm = RBM(4, 2)
    params = random_params(rbm).replace(weights=jnp.array([[1.0, -9], [3, 0], [2, 1], [-5, 2]]))
    for model in ((rbm, params), energy.to_boltzmann(rbm, params)):
        weights, strongest = energy.explain(*model, top=2)
        assert_close(weights, params.weights.T)
        assert strongest.tolist() == [[1, 2], [3, 2]]


BIG = Boltzmann(10, 40)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_likelihood(BIG, random_params(BIG), np.ones(10), log_z=0), "too large a sum"),
        (lambda: log_likelihood(OTHER_RBMS[1], None, np.array([0, 3])), "holds 3.*0 to 2"),
        (lambda: log_likelihood(RBM(2, 2), None, np.array([0, np.nan])), "also pass known="),
        (lambda: log_likelihood(RBM(2, 2), None, np.ones(2), np.ones(2)), "known must be boolean"),
        (lambda: energy.convert_units(OTHER_RBMS[0], None, "spin"), "Only spins and binary"),
        (lambda: RBM(2, 2, "categorical"), "levels must be"),
        (
            lambda: BIG.energy(jax.tree.map(lambda p: p * np.nan, random_params(BIG)), np.ones(50)),
            "holds nan",
        ),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
