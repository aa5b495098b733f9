"""Checks to run on your own cells and samplers."""

from jaxnn.testing.cells import check_cell

__all__ = ["check_cell"]
