"""The rule to use when you have no reason to choose another."""

from jaxnn.core import Objective
from jaxnn.energy.boltzmann import Boltzmann
from jaxnn.energy.chains.tempering import ParallelTempering
from jaxnn.energy.rbm import RBM
from jaxnn.energy.rules.contrastive import ContrastiveDivergence
from jaxnn.energy.rules.two_phase import TwoPhase

# Small machines soon grow modes too sharp for plain chains, and need only a short ladder.
_MOST_TEMPERED_UNITS = 128


def default_rule(model: Boltzmann | RBM) -> Objective:
    """Centred learning from persistent chains, which are tempered up to 128 units.

    Where an RBM's units can be absent, it is CD-1.

    >>> default_rule(RBM(784, 16)).centred
    True
    """
    if isinstance(model, Boltzmann):
        if model.size <= _MOST_TEMPERED_UNITS:
            return TwoPhase(model, chains=32, sampler=ParallelTempering(), centred=True)
        return TwoPhase(model, centred=True)
    if model.missing == "absent":
        return ContrastiveDivergence(model)
    if model.size <= _MOST_TEMPERED_UNITS and model.units != "gaussian":
        return ContrastiveDivergence(
            model, 1, True, 32, tempering=ParallelTempering(), centred=True
        )
    return ContrastiveDivergence(model, persistent=True, chains=100, centred=True)
