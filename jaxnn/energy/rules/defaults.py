"""The rule to use when you have no reason to choose another."""

from jaxnn.core import Objective
from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.rbm import RBM
from jaxnn.energy.rules.contrastive import ContrastiveDivergence
from jaxnn.energy.rules.two_phase import TwoPhase


def default_rule(model: Boltzmann | RBM) -> Objective:
    """Centred learning from 100 persistent chains, or CD-1 where an RBM's units can be absent.

    >>> default_rule(RBM(784, 16)).centred
    True
    """
    if isinstance(model, Boltzmann):
        return TwoPhase(model, centred=True)
    if model.missing == "absent":
        return ContrastiveDivergence(model)
    return ContrastiveDivergence(model, persistent=True, chains=100, centred=True)
