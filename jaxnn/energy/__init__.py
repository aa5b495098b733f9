"""Hopfield networks and Boltzmann machines: sampling, annealing, likelihood and learning."""

from jaxnn.core import Sampler
from jaxnn.energy.boltzmann import Boltzmann, BoltzmannParams
from jaxnn.energy.chains.annealing import Annealed, anneal
from jaxnn.energy.chains.diagnostics import Diagnosis, diagnose
from jaxnn.energy.chains.driver import Moments, Trace, moments, record, sample
from jaxnn.energy.chains.samplers import Gibbs, Metropolis
from jaxnn.energy.chains.tempering import ParallelTempering
from jaxnn.energy.construction import convert_units, from_couplings, layered, to_boltzmann
from jaxnn.energy.estimate import Estimate
from jaxnn.energy.graph import Graph
from jaxnn.energy.hopfield import Hopfield, Recall
from jaxnn.energy.inference import Explanation, Inference, explain, infer, top_unknown
from jaxnn.energy.likelihood.enumeration import log_partition
from jaxnn.energy.likelihood.importance import estimate_log_partition
from jaxnn.energy.likelihood.scores import log_likelihood, pseudo_log_likelihood
from jaxnn.energy.problems import Problem, from_ising, from_max_cut, from_qubo
from jaxnn.energy.rbm import RBM, RBMParams
from jaxnn.energy.rules.contrastive import ContrastiveDivergence
from jaxnn.energy.rules.defaults import default_rule
from jaxnn.energy.rules.exact import ExactLikelihood, PseudoLikelihood
from jaxnn.energy.rules.two_phase import TwoPhase, correlations
from jaxnn.energy.units import on_probability, stochastic_unit

__all__ = [
    "RBM",
    "Annealed",
    "Boltzmann",
    "BoltzmannParams",
    "ContrastiveDivergence",
    "Diagnosis",
    "Estimate",
    "ExactLikelihood",
    "Explanation",
    "Gibbs",
    "Graph",
    "Hopfield",
    "Inference",
    "Metropolis",
    "Moments",
    "ParallelTempering",
    "Problem",
    "PseudoLikelihood",
    "RBMParams",
    "Recall",
    "Sampler",
    "Trace",
    "TwoPhase",
    "anneal",
    "convert_units",
    "correlations",
    "default_rule",
    "diagnose",
    "estimate_log_partition",
    "explain",
    "from_couplings",
    "from_ising",
    "from_max_cut",
    "from_qubo",
    "infer",
    "layered",
    "log_likelihood",
    "log_partition",
    "moments",
    "on_probability",
    "pseudo_log_likelihood",
    "record",
    "sample",
    "stochastic_unit",
    "to_boltzmann",
    "top_unknown",
]
