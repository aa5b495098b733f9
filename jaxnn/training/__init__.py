"""Training for any pytree of parameters."""

from jaxnn.training.constraints import constrained
from jaxnn.training.driver import DivergenceError, Run, fit
from jaxnn.training.evaluation import evaluate
from jaxnn.training.objectives import TruncatedBPTT
from jaxnn.training.step import TrainState, init_training, train_step

__all__ = [
    "DivergenceError",
    "Run",
    "TrainState",
    "TruncatedBPTT",
    "constrained",
    "evaluate",
    "fit",
    "init_training",
    "train_step",
]
