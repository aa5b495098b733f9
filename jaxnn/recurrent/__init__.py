"""Recurrent cells, and `unroll` to run them through time."""

from jaxnn.core import Cell
from jaxnn.recurrent.cells import GRU, LSTM, Elman, LSTMState
from jaxnn.recurrent.driver import unroll
from jaxnn.recurrent.function_cell import FunctionCell
from jaxnn.recurrent.gated import GatedCell, GatedParams
from jaxnn.recurrent.schedules import choose_schedule

__all__ = [
    "GRU",
    "LSTM",
    "Cell",
    "Elman",
    "FunctionCell",
    "GatedCell",
    "GatedParams",
    "LSTMState",
    "choose_schedule",
    "unroll",
]
