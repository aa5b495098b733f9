"""The fused sweeps draw the same numbers as the plain ones, and so must give the same states."""

import functools

import jax
import numpy as np
import pytest

from jaxnn import energy
from jaxnn.energy import Boltzmann, Gibbs, Graph, Metropolis, ParallelTempering
from jaxnn.energy.chains import fused_sweeps
from tests.helpers import assert_close, random_params
from tests.kernels.conftest import ON_A_GPU

MANY_UNITS = 300 if ON_A_GPU else 34
CLAMPED = {"state": np.ones(7), "clamp": np.arange(7) == 2}


def anneal(key, machine, params, fused, order="colours"):
    sampler, schedule = Metropolis(order, fused=fused), np.array([5.0, 3, 2, 1, 0])
    return energy.anneal(key, machine, params, 2, sampler=sampler, schedule=schedule, **CLAMPED)


def sample(key, machine, params, fused):
    return energy.sample(key, machine, params, 2, 5, 3.0, sampler=Gibbs(fused=fused), **CLAMPED)


def sample_many(key, machine, params, fused):
    return energy.sample(key, machine, params, 9, 2, sampler=Gibbs(fused=fused))


def temper(key, machine, params, fused):
    sampler = ParallelTempering(2, sampler=Gibbs(fused=fused))
    return energy.sample(key, machine, params, 1, 2, sampler=sampler)


@pytest.mark.parametrize(
    ("run", "machine", "kernels"),
    [
        (anneal, Boltzmann(7), 2),
        (functools.partial(anneal, order="random"), Boltzmann(7), 1),
        (sample, Boltzmann(7, units="binary"), 2),
        (sample_many, Boltzmann(MANY_UNITS), 2),
        (temper, Boltzmann(7, graph=Graph.lattice(7), sparse=False), 1),
    ],
    ids=["anneal", "random order", "sample", "several blocks", "temper"],
)
def test_they_lower_and_equal_the_plain_sweeps(
    run, machine, kernels, key, request, kernels_in, monkeypatch
):
    monkeypatch.setattr(fused_sweeps, "_MOST_SWEEPS", 2)  # two whole strides, and a sweep over
    params = random_params(machine)
    assert kernels_in(lambda params: run(key, machine, params, False), params) == 0
    assert kernels_in(lambda params: run(key, machine, params, True), params) == kernels
    want = run(key, machine, params, False)
    assert_close(run(key, machine, params, True), want)  # which falls back without a GPU
    jax.clear_caches()
    with request.getfixturevalue("running")():
        got = jax.block_until_ready(run(key, machine, params, True))
    assert_close(got, want)
