"""Perceptrons, recurrent networks and Boltzmann machines as pure JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxnn import feedforward, training
from jaxnn.core import Mean, Objective
from jaxnn.core.parameters import summary
from jaxnn.feedforward import (
    MLP,
    Dense,
    Dropout,
    Embedding,
    OneHot,
    accuracy,
    cross_entropy,
    delta_rule,
    dropout,
    perplexity,
    rmse,
    squared_error,
)
from jaxnn.training import (
    DivergenceError,
    Run,
    TrainState,
    TruncatedBPTT,
    constrained,
    evaluate,
    fit,
    init_training,
    sweep,
    train_step,
)

if TYPE_CHECKING:
    from jaxnn import data, energy, interop, plot, recurrent, testing
    from jaxnn.storage import Saved, load, save

__all__ = [
    "MLP",
    "Dense",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Mean",
    "Objective",
    "OneHot",
    "Run",
    "Saved",
    "TrainState",
    "TruncatedBPTT",
    "accuracy",
    "constrained",
    "cross_entropy",
    "data",
    "delta_rule",
    "dropout",
    "energy",
    "evaluate",
    "feedforward",
    "fit",
    "init_training",
    "interop",
    "load",
    "perplexity",
    "plot",
    "recurrent",
    "rmse",
    "save",
    "squared_error",
    "summary",
    "sweep",
    "testing",
    "train_step",
    "training",
]


def __getattr__(name: str) -> Any:
    """Import the other subpackages when they are first used."""
    if name in ("Saved", "load", "save"):
        return getattr(importlib.import_module("jaxnn.storage"), name)
    if name not in (*__all__, "storage"):
        raise AttributeError(f"module 'jaxnn' has no attribute {name!r}")
    return importlib.import_module(f"jaxnn.{name}")


def __dir__() -> list[str]:
    return __all__
