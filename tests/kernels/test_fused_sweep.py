"""The fused sweep draws the same numbers as the plain one, and so must give the same states."""

import jax
import numpy as np
import pytest

from jaxnn import energy
from jaxnn.energy import Boltzmann, Gibbs, Metropolis
from tests.helpers import assert_close, random_params

SAMPLERS = {"Gibbs": (Gibbs, "colours", "binary"), "Metropolis": (Metropolis, "random", "spin")}


@pytest.mark.parametrize("name", SAMPLERS)
def test_it_lowers_and_equals_the_plain_sweep(name, key, request, kernels_in):
    kind, order, units = SAMPLERS[name]
    machine = Boltzmann(7, units=units)
    options = {"state": np.ones(7), "clamp": np.arange(7) == 2, "schedule": np.array([3.0, 1.0])}

    def anneal(fused):
        sampler = kind(order, fused=fused)
        return lambda params: energy.anneal(key, machine, params, 3, sampler=sampler, **options)

    params = random_params(machine)
    assert [kernels_in(anneal(fused), params) for fused in (False, True)] == [0, 1]
    want = anneal(False)(params)
    jax.clear_caches()
    with request.getfixturevalue("running")():
        got = jax.block_until_ready(anneal(True)(params))
    assert (want.states != 1).any()
    assert_close(got, want)
