"""A time series as examples for forecasting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxnn.core.checks import check_count, check_last_axis, check_values


@dataclass(frozen=True)
class Scaling:
    """`(x − mean) / deviation` for each column.

    >>> scaling = Scaling.fit(np.array([[1.0], [np.nan], [5.0]]))
    >>> scaling.apply(np.array([[7.0]])).tolist(), scaling.undo(np.array([[2.0]])).tolist()
    ([[2.0]], [[7.0]])
    """

    mean: Sequence[float]
    deviation: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", tuple(map(float, self.mean)))
        object.__setattr__(self, "deviation", tuple(map(float, self.deviation)))

    @classmethod
    def fit(cls, values: ArrayLike) -> "Scaling":
        """From the entries of `[time, columns]` that are not NaN. A constant is only shifted."""
        values = _as_series(values)
        if len(empty := np.flatnonzero(np.isnan(values).all(0))):
            raise ValueError(f"Column {empty[0]} has no value to fit a scale to.")
        constant = np.nanmin(values, 0) == np.nanmax(values, 0)
        return cls(np.nanmean(values, 0), np.where(constant, 1, np.nanstd(values, 0)).tolist())

    def apply(self, values: ArrayLike) -> np.ndarray:
        """Scale `[..., columns]`, in float64 first, so that a large offset costs no digits."""
        values = np.asarray(values, float)
        check_last_axis("values", values, len(self.mean))
        return ((values - self.mean) / self.deviation).astype(np.float32)

    def undo(self, values: ArrayLike) -> np.ndarray:
        """Back to the series' own units; `values` may hold just the first few columns."""
        values = np.asarray(values, float)
        if values.ndim == 0 or values.shape[-1] > len(self.mean):
            raise ValueError(f"values must be [..., up to {len(self.mean)}], got {values.shape}.")
        columns = values.shape[-1]
        return values * self.deviation[:columns] + self.mean[:columns]


class Windows(NamedTuple):
    """Stretches of a series and what follows each. Missing values stay NaN, and masked."""

    inputs: np.ndarray
    """`[examples, window, columns]`."""
    mask: np.ndarray
    """`[examples, window]`: true at the steps that lack no column."""
    targets: np.ndarray
    """`[examples, horizon, columns]`."""
    target_mask: np.ndarray
    """Shaped as the targets."""


class ForecastData(NamedTuple):
    """The three parts of a series, in order of time, and the scaling that the first one gave."""

    train: Windows
    validation: Windows
    test: Windows
    scaling: Scaling


def forecast_windows(
    series: ArrayLike, window: int, horizon: int = 1, *, validation: float = 0.1, test: float = 0.2
) -> ForecastData:
    """Split `series: [time]` or `[time, columns]`, oldest first, and slide a window over each part.

    `validation` and `test` are shares of the steps. A part's targets all lie within it, and its
    inputs reach back before it. The windows are views, and take no more memory than the series.

    >>> data = forecast_windows(np.arange(100.0), window=10, horizon=3)
    >>> data.train.inputs.shape, data.scaling.undo(data.test.targets[0]).round().ravel().tolist()
    ((58, 10, 1), [80.0, 81.0, 82.0])
    """
    series = _as_series(series)
    check_count("window", window)
    check_count("horizon", horizon)
    if not (validation >= 0 and test >= 0 and validation + test < 1):
        raise ValueError(
            f"validation and test are shares that leave some for training, got {validation} "
            f"and {test}."
        )
    test_start = len(series) - round(test * len(series))
    bounds = [window, test_start - round(validation * len(series)), test_start, len(series)]
    shares = {"training": 1, "validation": validation, "test": test}
    for (name, share), start, end in zip(shares.items(), bounds, bounds[1:], strict=False):
        if share and end - start < horizon:
            raise ValueError(
                f"A series of {len(series)} steps is too short for window={window} and "
                f"horizon={horizon}: its {name} part would have no example."
            )

    scaling = Scaling.fit(series[: bounds[1]])
    every = sliding_windows(scaling.apply(series), window, horizon)

    def part(start: int, end: int) -> Windows:
        count = max(0, end - start - horizon + 1)
        return Windows(*(array[start - window :][:count] for array in every))

    train, held_out, last = map(part, bounds, bounds[1:])
    return ForecastData(train, held_out, last, scaling)


def sliding_windows(
    series: ArrayLike, window: int, horizon: int = 1, *, fill_gaps: bool = False
) -> Windows:
    """Every window of a series, neither split nor scaled. The last is that of the future.

    Targets beyond the end are missing. With `fill_gaps`, a missing input repeats the last known
    value of its column, or is 0 before there is one.

    >>> windows = sliding_windows([1.0, np.nan, 3.0], window=2, fill_gaps=True)
    >>> windows.inputs[..., 0].tolist(), windows.targets.ravel().tolist()
    ([[1.0, 1.0], [1.0, 3.0]], [3.0, nan])
    """
    inputs = series = _as_series(series).astype(np.float32)
    check_count("window", window)
    check_count("horizon", horizon)
    if window > len(series):
        raise ValueError(f"A series of {len(series)} steps is too short for window={window}.")
    if fill_gaps:
        last_known = np.maximum.accumulate(np.indices(series.shape)[0] * ~np.isnan(series))
        inputs = np.nan_to_num(np.take_along_axis(series, last_known, 0))
    ahead = np.pad(series[window:], ((0, horizon), (0, 0)), constant_values=np.nan)
    return Windows(
        *(_slide(array, window) for array in (inputs, ~np.isnan(inputs).any(1))),
        *(_slide(array, horizon) for array in (ahead, ~np.isnan(ahead))),
    )


def _slide(array: np.ndarray, size: int) -> np.ndarray:
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(array, size, axis=0), -1, 1)


def _as_series(values: Any) -> np.ndarray:
    series: np.ndarray = np.ma.filled(np.ma.asarray(values, float), np.nan)
    if series.ndim not in (1, 2) or series.size == 0:
        raise ValueError(f"A series must be [time] or [time, columns], got {list(series.shape)}.")
    check_values("The series", series, lambda x: ~np.isinf(x), "a missing value is written as NaN")
    return np.asarray(series).reshape(len(series), -1)
