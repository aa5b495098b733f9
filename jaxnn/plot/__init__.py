"""Figures. Each function draws on the Matplotlib axes given, or on new ones, and returns them."""

from jaxnn.plot.energy import annealing, hinton, images, sampled_against_exact
from jaxnn.plot.recurrent import attention, forecasts, gate_values, gradient_by_lag
from jaxnn.plot.training import learning_curves

__all__ = [
    "annealing",
    "attention",
    "forecasts",
    "gate_values",
    "gradient_by_lag",
    "hinton",
    "images",
    "learning_curves",
    "sampled_against_exact",
]
