"""Runs of the rules that sample, as the stored checkpoints hold them."""

import jax
import numpy as np

import jaxnn
from jaxnn import energy


def sampled_run(name, folder, steps, scale=1):
    if name == "rbm":
        model = energy.RBM(3, 2)
        rule = energy.ContrastiveDivergence(model, persistent=True)
    else:
        model = energy.Boltzmann(15, graph=energy.Graph.lattice(5, 3), sparse=True)
        rule = energy.TwoPhase(model, 4, 1)
    key = jax.random.key(0)
    params = jax.tree.map(lambda p: scale * p, model.init(key))
    return jaxnn.fit(
        key, rule, params, np.ones((2, model.visible)), steps=steps, checkpoints=folder
    )
