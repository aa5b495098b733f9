"""Figures. Each function draws on the Matplotlib axes given, or on new ones, and returns them."""

from jaxnn.plot.recurrent import gate_values, gradient_by_lag

__all__ = ["gate_values", "gradient_by_lag"]
