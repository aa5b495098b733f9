"""Figures. Each function draws on the Matplotlib axes given, or on new ones, and returns them."""

from jaxnn.plot.energy import annealing, hinton, images
from jaxnn.plot.recurrent import gate_values, gradient_by_lag
from jaxnn.plot.training import learning_curves

__all__ = ["annealing", "gate_values", "gradient_by_lag", "hinton", "images", "learning_curves"]
