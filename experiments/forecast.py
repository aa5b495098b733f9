"""Forecast a column of a table, with a GRU that corrects a linear autoregression."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

import jaxnn
from experiments.datasets import locate
from experiments.recipe import Training, train
from experiments.runs import begin_run, end_run, new_figure, parse
from experiments.tables import read_table
from jaxnn import plot, recurrent
from jaxnn.data import Scaling, sliding_windows

FILES = {
    "sunspots": "monthly-sunspots.csv",
    "temperatures": "daily-min-temperatures.csv",
    "pollution": "pollution.csv",
    "shares": "finance-charts-apple.csv",
}
ORDERS = 1, 2, 3, 5, 8, 12, 17, 24, 35, 48, 60


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """The last fifth of the rows is the test, and the tenth before it makes the choices."""

    data: Literal["sunspots", "temperatures", "pollution", "shares"] = "sunspots"
    file: Path | None = None
    """A table of your own, with a row for each step."""
    column: str | None = None
    """The one to forecast. It may be left out if there is just one besides the dates."""
    inputs: tuple[str, ...] = ()
    """Other columns that the models may read."""
    horizons: tuple[int, ...] = (1, 5, 20)
    window: int = 60
    decimal: Literal[".", ","] | None = None
    """The file's decimal mark, where that is ambiguous."""
    date_format: str | None = None
    """Likewise its dates' spelling, in the codes of strptime."""
    missing: tuple[str, ...] = ()
    """Cells to take for gaps, besides empty ones and NA."""
    hidden: int = 32
    batch_size: int = 64
    epochs: int = 30


PRESETS = {
    "pollution": Config(
        column="pm2.5", inputs=("DEWP", "TEMP", "PRES", "Iws", "Is", "Ir"), epochs=6
    ),
    "shares": Config(column="AAPL.Close", inputs=("AAPL.Volume",), window=24),
}


def read_series(config: Config) -> tuple[str, list[str], np.ndarray]:
    """The column's name, the times, and the values `[time, columns]` with that column first."""
    path = config.file or locate(f"timeseries/{FILES[config.data]}")
    named = [config.column, *config.inputs] if config.column else list(config.inputs)
    table = read_table(path, named)
    if config.column is None and len(table.names) > 2:
        raise SystemExit(f"Say which of {table.names} to forecast, with --column.")
    names = [config.column or table.names[-1], *config.inputs]
    columns = [table.numbers(name, config.decimal, config.missing) for name in names]
    order, times = table.time_order(names, config.date_format)
    return names[0], times, np.column_stack(columns)[order]


def examples(series: np.ndarray, scaling: Scaling, window: int, horizons: tuple[int, ...]) -> tuple:
    """For each step from `window` on and one more: the window before it, and the values ahead."""
    every = sliding_windows(scaling.apply(series), window, max(horizons), fill_gaps=True)
    return every.inputs, every.targets[:, np.subtract(horizons, 1), 0]


def part(series: np.ndarray, start: int, end: int, *shape: Any) -> tuple[np.ndarray, np.ndarray]:
    """The examples whose forecasts start from step `start`. What lies from `end` on is hidden."""
    windows, targets = examples(series[:end], *shape)
    return windows[start - windows.shape[1] : -1], targets[start - windows.shape[1] : -1]


def lagged(windows: np.ndarray) -> np.ndarray:
    """A one, and then all columns from the newest step back."""
    return np.pad(windows[:, ::-1].reshape(len(windows), -1), ((0, 0), (1, 0)), constant_values=1)


def autoregression(seen: tuple, held_out: tuple) -> np.ndarray:
    """Least-squares weights of `lagged`, for each horizon of the order that validates best."""
    x, (_, window, columns) = lagged(seen[0]).astype(float), seen[0].shape
    chosen, held_out_x = [], lagged(held_out[0])
    for y, held_out_y in zip(seen[1].T, held_out[1].T, strict=True):
        known = ~np.isnan(y)
        gram, moments = x[known].T @ x[known], x[known].T @ y[known]
        sizes = [1 + columns * min(order, window) for order in ORDERS]
        fits = [
            np.pad(np.linalg.lstsq(gram[:n, :n], moments[:n])[0], (0, len(gram) - n)) for n in sizes
        ]
        errors = [np.nanmean((held_out_x @ w - held_out_y) ** 2) for w in fits]
        chosen.append(fits[np.argmin(errors)])
    return np.stack(chosen, 1).astype(np.float32)


def learn(config: Config, series: np.ndarray, first: int, last: int) -> jaxnn.Saved:
    shape = Scaling.fit(series[:first]), config.window, config.horizons
    parts = part(series, config.window, first, *shape), part(series, first, last, *shape)
    if any(np.isnan(targets).all(0).any() for _, targets in parts):
        raise SystemExit(f"{len(series)} rows leave too few known values. Lower --horizons.")
    weights = autoregression(*parts)
    residuals = [targets - lagged(windows) @ weights for windows, targets in parts]
    spread = np.maximum(np.nanstd(residuals[0], axis=0), 1e-6)
    data, validation = ((own[0], r / spread) for own, r in zip(parts, residuals, strict=True))
    head = jaxnn.Dense(config.hidden, len(config.horizons))
    model = recurrent.ManyToOne(recurrent.GRU(series.shape[1], config.hidden), "last", head)

    def loss(params: Any, batch: Any, key: Any) -> jaxnn.Mean:
        windows, targets = batch
        return jaxnn.squared_error(model.apply(params, windows), targets, targets == targets)

    params = model.init(jax.random.key(config.seed))
    params = params.replace(head=jax.tree.map(np.zeros_like, params.head))  # no correction yet
    batches = -(-len(data[0]) // config.batch_size)
    run = train(
        config, loss, model, data, validation, batches, batch_size=config.batch_size, params=params
    )
    return jaxnn.Saved(model, run.params, {"shape": shape, "weights": weights, "spread": spread})


def main(config: Config) -> dict:
    name, times, series = read_series(config)
    last = len(series) - round(0.2 * len(series))
    first = last - round(0.1 * len(series))
    if min(config.window, *config.horizons) < 1 or first <= config.window + max(config.horizons):
        raise SystemExit(f"{len(series)} rows do not suit --window and --horizons. Lower them.")
    folder, saved = begin_run("forecast", config, lambda: learn(config, series, first, last))
    scaling, window, horizons = saved.metadata["shape"]
    if len(scaling.mean) != series.shape[1]:
        raise SystemExit(f"That model reads {len(scaling.mean) - 1} --inputs besides its column.")

    windows, targets = (a[last - window :] for a in examples(series, scaling, window, horizons))
    linear = lagged(windows) @ saved.metadata["weights"]
    correction = saved.metadata["spread"] * np.asarray(saved.model.apply(saved.params, windows))
    persistence = windows[:, -1, :1].repeat(len(horizons), 1)
    guesses = {"network": linear + correction, "linear": linear, "persistence": persistence}
    guesses = {model: scaling.undo(own[..., None])[..., 0] for model, own in guesses.items()}
    truth = scaling.undo(targets[..., None])[..., 0]

    metrics: dict = {}
    figure, axes = new_figure(len(horizons))
    for place, (ahead, ax) in enumerate(zip(horizons, axes, strict=True)):
        own = {model: values[:, place] for model, values in guesses.items()}
        metrics[f"RMSE {ahead} ahead"] = {
            model: float(f"{np.nanmean((values - truth[:, place]) ** 2) ** 0.5:.5g}")
            for model, values in own.items()
        }
        metrics[f"{name}, {ahead} after {times[-1]}"] = float(own["network"][-1])
        shown = {model: own[model][:-ahead][-150:] for model in ("network", "linear")}
        plot.forecasts(series[-150:, 0], shown, ax)
        ax.set(title=f"{ahead} ahead", xlabel="the last steps")
    axes[0].set_ylabel(name, parse_math=False)
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(parse(Config, PRESETS))
