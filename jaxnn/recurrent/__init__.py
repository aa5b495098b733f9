"""Recurrent cells, `unroll` to run them through time, and the models built from them."""

from jaxnn.core import Cell
from jaxnn.recurrent.architectures import ManyToOne, ManyToOneParams, OneToMany
from jaxnn.recurrent.beams import beam_search
from jaxnn.recurrent.cells import GRU, Elman
from jaxnn.recurrent.composites import Bidirectional, Reversed, Stack
from jaxnn.recurrent.decoding import Generated
from jaxnn.recurrent.delay_line import NARX, DelayLine, NARXState, windowed_mlp
from jaxnn.recurrent.driver import stream_step, unroll
from jaxnn.recurrent.encoder_decoder import EncoderDecoder, EncoderDecoderParams, TeacherForced
from jaxnn.recurrent.feedback import FullyRecurrent, Jordan
from jaxnn.recurrent.forecasting import forecast
from jaxnn.recurrent.function_cell import FunctionCell
from jaxnn.recurrent.gated import GatedCell, GatedParams
from jaxnn.recurrent.generation import generate
from jaxnn.recurrent.inspection import gate_values, gradient_by_lag, gradient_contributions
from jaxnn.recurrent.linear import LinearCell, MinGRU
from jaxnn.recurrent.lstm import LSTM, LSTMExtra, LSTMGates, LSTMState
from jaxnn.recurrent.readout import read_out
from jaxnn.recurrent.schedules import choose_schedule, explain_schedule

__all__ = [
    "GRU",
    "LSTM",
    "NARX",
    "Bidirectional",
    "Cell",
    "DelayLine",
    "Elman",
    "EncoderDecoder",
    "EncoderDecoderParams",
    "FullyRecurrent",
    "FunctionCell",
    "GatedCell",
    "GatedParams",
    "Generated",
    "Jordan",
    "LSTMExtra",
    "LSTMGates",
    "LSTMState",
    "LinearCell",
    "ManyToOne",
    "ManyToOneParams",
    "MinGRU",
    "NARXState",
    "OneToMany",
    "Reversed",
    "Stack",
    "TeacherForced",
    "beam_search",
    "choose_schedule",
    "explain_schedule",
    "forecast",
    "gate_values",
    "generate",
    "gradient_by_lag",
    "gradient_contributions",
    "read_out",
    "stream_step",
    "unroll",
    "windowed_mlp",
]
