"""Checks to run on your own cells and samplers."""

from jaxnn.testing.cells import check_cell
from jaxnn.testing.samplers import check_sampler

__all__ = ["check_cell", "check_sampler"]
