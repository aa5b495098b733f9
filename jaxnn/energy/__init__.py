"""Boltzmann machines: their energies, sampling, exact sums and learning rules."""

from jaxnn.core import Sampler
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.contrastive import ContrastiveDivergence
from jaxnn.energy.enumeration import log_partition
from jaxnn.energy.gibbs import Gibbs
from jaxnn.energy.graph import Graph
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.sampling import sample
from jaxnn.energy.two_phase import TwoPhase, correlations
from jaxnn.energy.units import on_probability, stochastic_unit

__all__ = [
    "RBM",
    "Boltzmann",
    "BoltzmannParams",
    "ContrastiveDivergence",
    "Gibbs",
    "Graph",
    "RBMParams",
    "Sampler",
    "TwoPhase",
    "correlations",
    "log_partition",
    "on_probability",
    "sample",
    "stochastic_unit",
]
