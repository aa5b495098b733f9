"""Training for any pytree of parameters."""

from jaxnn.training.constraints import constrained
from jaxnn.training.driver import fit
from jaxnn.training.evaluation import evaluate
from jaxnn.training.objectives import TruncatedBPTT
from jaxnn.training.results import DivergenceError, Run
from jaxnn.training.step import TrainState, init_training, train_step
from jaxnn.training.sweeps import sweep

__all__ = [
    "DivergenceError",
    "Run",
    "TrainState",
    "TruncatedBPTT",
    "constrained",
    "evaluate",
    "fit",
    "init_training",
    "sweep",
    "train_step",
]
