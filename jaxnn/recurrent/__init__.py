"""Recurrent cells, and `unroll` to run them through time."""

from jaxnn.core import Cell
from jaxnn.recurrent.cells import GRU, LSTM, Elman, LSTMState
from jaxnn.recurrent.composites import Bidirectional, Stack
from jaxnn.recurrent.driver import unroll
from jaxnn.recurrent.function_cell import FunctionCell
from jaxnn.recurrent.gated import GatedCell, GatedParams
from jaxnn.recurrent.schedules import choose_schedule

__all__ = [
    "GRU",
    "LSTM",
    "Bidirectional",
    "Cell",
    "Elman",
    "FunctionCell",
    "GatedCell",
    "GatedParams",
    "LSTMState",
    "Stack",
    "choose_schedule",
    "unroll",
]
