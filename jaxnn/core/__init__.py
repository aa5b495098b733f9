"""The protocols, `Mean` and the checks that every other package shares."""

from jaxnn.core.mean import Mean
from jaxnn.core.protocols import Cell, Feedforward, Loss, Objective, PyTree, Sampler

__all__ = ["Cell", "Feedforward", "Loss", "Mean", "Objective", "PyTree", "Sampler"]
