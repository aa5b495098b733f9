"""Small machines by brute force, in NumPy and float64."""

import itertools

import jax
import numpy as np
from scipy import special, stats

from jaxnn import energy
from tests.helpers import random_params

UNITS = ["spin", "binary"]


class Exact:
    """A model with random parameters, and the probability of each of its states."""

    def __init__(self, model, temperature=1.0, scale=0.6):
        self.model, self.params = model, random_params(model, scale=scale)
        self.off = -1 if model.units == "spin" else 0
        self.states = np.array(list(itertools.product([self.off, 1], repeat=model.size)), float)
        upper, visible = np.zeros((model.size,) * 2), model.visible
        if isinstance(model, energy.RBM):
            upper[:visible, visible:] = self.params.weights
            biases = np.concatenate([self.params.visible_bias, self.params.hidden_bias])
        else:
            upper[tuple(model.edges.T)], biases = self.params.couplings, self.params.biases
        self.energies = -np.einsum("si,ij,sj->s", self.states, upper, self.states)
        self.energies -= self.states @ np.asarray(biases)
        self.log_z = special.logsumexp(-self.energies / temperature)
        self.probabilities = np.exp(-self.energies / temperature - self.log_z)

    def given(self, state, clamp):
        """The distribution once some units are known."""
        weights = self.probabilities * (self.states == state)[:, clamp].all(1)
        return weights / weights.sum()

    def given_visible(self, v):
        is_visible = np.arange(self.model.size) < self.model.visible
        return self.given(np.pad(v, (0, self.model.hidden)), is_visible)

    def marginal(self, v):
        return self.probabilities[(self.states[:, : len(v)] == v).all(1)].sum()

    def moments(self, probabilities):
        """Correlations and means, shaped as the parameters are."""
        pairs, means = (self.states.T * probabilities) @ self.states, probabilities @ self.states
        if isinstance(self.model, energy.RBM):
            v = self.model.visible
            return energy.RBMParams(pairs[:v, v:], means[:v], means[v:])
        return energy.BoltzmannParams(pairs[tuple(self.model.edges.T)], means)

    def gradient(self, data, free=None):
        """Free minus clamped moments; `free` defaults to the model's own distribution."""
        clamped = np.mean([self.given_visible(v) for v in data], axis=0)
        free = self.probabilities if free is None else free
        return jax.tree.map(np.subtract, self.moments(free), self.moments(clamped))

    def negative_log_pseudo_likelihood(self, data):
        def surprise(v, unit):
            flipped = np.where(np.arange(len(v)) == unit, 1 + self.off - v, v)
            return np.log1p(self.marginal(flipped) / self.marginal(v))

        return np.mean([sum(surprise(v, unit) for unit in range(len(v))) for v in data])

    def patterns(self, rows):
        return np.random.default_rng(5).choice([self.off, 1], (rows, self.model.visible))


def assert_drawn_from(samples, probabilities):
    """A chi-squared test over whole states, with the rare ones pooled."""
    samples = np.asarray(samples)
    numbers = (samples == 1) @ 2 ** np.arange(samples.shape[1])[::-1]
    seen, expected = (
        np.bincount(numbers, minlength=len(probabilities)),
        probabilities * len(samples),
    )
    assert not seen[expected == 0].any()
    rare = expected < 10
    if expected[rare].sum() > 0:
        seen, expected = (np.append(a[~rare], a[rare].sum()) for a in (seen, expected))
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-4


class ExactRBM:
    """An RBM of any visible kind, with Gaussian units summed on a fine grid."""

    def __init__(self, rbm, temperature=1.0):
        self.rbm, self.params = rbm, random_params(rbm, scale=0.7)
        w, a, b = map(np.asarray, jax.tree.leaves(self.params))
        levels = np.arange(-9, 9, 0.125) if rbm.units == "gaussian" else range(rbm.levels or 2)
        self.v = np.array(list(itertools.product(levels, repeat=rbm.visible)), float)
        self.h = np.array(list(itertools.product([0, 1], repeat=rbm.hidden)), float)
        self.features = np.eye(rbm.levels)[self.v.astype(int)] if rbm.levels else self.v
        self.features = self.features.reshape(len(self.v), -1)
        own = self.features @ a - (rbm.units == "gaussian") * (self.v**2).sum(1) / 2
        self.energies = -(self.features @ w @ self.h.T + own[:, None] + self.h @ b)
        self.log_cell = np.log(0.125) * (rbm.units == "gaussian")
        self.joint = special.softmax(-self.energies / temperature)
        self.log_z = special.logsumexp(-self.energies / temperature) + rbm.visible * self.log_cell

    def matching(self, v, known):
        """The joint probabilities, with zeros where the known units differ."""
        return self.joint * (self.v == v)[:, known].all(1, keepdims=True)

    def log_likelihood(self, v, known):
        return np.log(self.matching(v, known).sum()) - known.sum() * self.log_cell

    def moments(self, joint):
        joint = joint / joint.sum()
        pairs = self.features.T @ joint @ self.h
        return energy.RBMParams(pairs, joint.sum(1) @ self.features, joint.sum(0) @ self.h)

    def gradient(self, data, known):
        rows = [self.moments(self.matching(*row)) for row in zip(data, known, strict=True)]
        return jax.tree.map(
            lambda free, *rows: free - np.mean(rows, 0), self.moments(self.joint), *rows
        )


OTHER_RBMS = [energy.RBM(2, 2, "gaussian"), energy.RBM(2, 2, "categorical", levels=3)]
# A hub, a triangle and a unit on its own, so that tiles have several colours and degrees.
EDGES = [(0, 1), (0, 2), (0, 3), (0, 4), (0, 5), (1, 2), (4, 5)]


def on_a_graph(units, sparse, visible=4):
    return energy.Boltzmann(
        visible, 7 - visible, units, graph=energy.Graph(7, EDGES), sparse=sparse
    )
