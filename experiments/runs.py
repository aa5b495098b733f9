"""The flags that experiments share, and where they leave their results."""

import dataclasses
import itertools
import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tyro
from matplotlib.figure import Figure

import jaxnn

_MODEL_FILE = "model.safetensors"
# Its model files of version 0.2 do not say where they are from.
_UNMARKED = "rbm_likelihood"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What every experiment on real data takes."""

    quick: bool = False
    """Train for a few steps only, to see that everything runs."""
    model: Path | None = None
    """An earlier run's folder, whose model is then used without training."""
    seed: int = 0
    runs: Path = Path("runs")
    """Where to make this run's folder."""


Config = TypeVar("Config")


def parse(kind: type[Config], presets: Mapping[str, Config]) -> Config:
    """The command line, where the choice of `--data` sets the defaults of the other flags."""
    chosen: Any = tyro.cli(kind)
    return tyro.cli(kind, default=presets.get(chosen.data, chosen))


def begin_run(
    name: str, config: Options, learn: Callable[[], jaxnn.Saved]
) -> tuple[Path, jaxnn.Saved]:
    """A new folder, which holds the model that `config` names, or else one that is learnt."""
    folder = _new_folder(name, config)  # first, so that training is not lost to a bad --runs
    try:
        saved = learn() if config.model is None else _load(name, config.model)
    except BaseException:
        shutil.rmtree(folder)
        raise
    metadata = saved.metadata | {"experiment": name}
    jaxnn.save(folder / _MODEL_FILE, saved.model, saved.params, metadata)
    return folder, saved


def end_run(folder: Path, metrics: Mapping[str, Any], figure: Figure) -> None:
    """Save the metrics and the figure, and print the metrics."""
    _write_json(folder / "metrics.json", metrics)
    figure.savefig(folder / "figure.png", dpi=110)
    for label, value in metrics.items():
        print(f"{label}: {value:.6g}" if isinstance(value, float) else f"{label}: {value}")
    print(f"Saved {folder}")


def save_run(name: str, config: Any, metrics: Mapping[str, Any], figure: Figure) -> Path:
    """The same in a new folder, for an experiment that keeps no model."""
    end_run(folder := _new_folder(name, config), metrics, figure)
    return folder


def new_figure(columns: int = 1) -> tuple[Figure, Any]:
    """A figure, and a row of that many axes."""
    figure = Figure(figsize=(max(6, 4.5 * columns), 3.8), layout="constrained")
    return figure, figure.subplots(1, columns, squeeze=False)[0]


def _load(name: str, given: Path) -> jaxnn.Saved:
    path = given / _MODEL_FILE if given.is_dir() else given
    try:
        saved = jaxnn.load(path)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from error
    if saved.metadata.get("experiment", _UNMARKED) != name:
        raise SystemExit(f"{path} is not from the experiment {name}.")
    return saved


def _new_folder(name: str, config: Any) -> Path:
    folders = (Path(config.runs, f"{name}-{number}") for number in itertools.count(1))
    folder = next(folder for folder in folders if _create(folder))
    _write_json(folder / "config.json", dataclasses.asdict(config))
    return folder


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, default=str, ensure_ascii=False), "utf-8")


def _create(folder: Path) -> bool:
    """Whether the folder is new, so that no run overwrites another, even one beside it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True
