"""Perceptrons, recurrent networks and Boltzmann machines as pure JAX functions."""

from jaxnn import energy, feedforward, interop, recurrent, training
from jaxnn.core import Mean, Objective
from jaxnn.feedforward import (
    MLP,
    Dense,
    Embedding,
    cross_entropy,
    delta_rule,
    dropout,
    squared_error,
)
from jaxnn.training import (
    DivergenceError,
    Run,
    TrainState,
    TruncatedBPTT,
    evaluate,
    fit,
    init_training,
    train_step,
)

__all__ = [
    "MLP",
    "Dense",
    "DivergenceError",
    "Embedding",
    "Mean",
    "Objective",
    "Run",
    "TrainState",
    "TruncatedBPTT",
    "cross_entropy",
    "delta_rule",
    "dropout",
    "energy",
    "evaluate",
    "feedforward",
    "fit",
    "init_training",
    "interop",
    "recurrent",
    "squared_error",
    "train_step",
    "training",
]
