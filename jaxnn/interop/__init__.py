"""Weights from other libraries, which are imported only when called for."""

from jaxnn.interop.pytorch import from_torch

__all__ = ["from_torch"]
