"""Text and series as the arrays that models take. All of it is NumPy, and runs before training."""

from jaxnn.data.buckets import Buckets
from jaxnn.data.padding import Packed, Padded, Streams, pack, pad, streams
from jaxnn.data.vocabulary import Vocabulary, tokenize
from jaxnn.data.windows import ForecastData, Scaling, Windows, forecast_windows, sliding_windows

__all__ = [
    "Buckets",
    "ForecastData",
    "Packed",
    "Padded",
    "Scaling",
    "Streams",
    "Vocabulary",
    "Windows",
    "forecast_windows",
    "pack",
    "pad",
    "sliding_windows",
    "streams",
    "tokenize",
]
