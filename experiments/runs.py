"""Where an experiment leaves its results."""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def new_figure(columns: int = 1) -> tuple[Figure, Any]:
    """A figure, and a row of that many axes."""
    figure = Figure(figsize=(max(6, 4.5 * columns), 3.8), layout="constrained")
    return figure, figure.subplots(1, columns, squeeze=False)[0]


def save_run(name: str, config: Any, metrics: Mapping[str, Any], figure: Figure) -> Path:
    """Print the metrics; save them, the configuration and the figure under `config.runs`."""
    for label, value in metrics.items():
        print(f"{label}: {value:.6g}" if isinstance(value, float) else f"{label}: {value}")
    folders = (Path(config.runs, f"{name}-{number}") for number in itertools.count(1))
    folder = next(folder for folder in folders if _create(folder))
    for file, content in {"config": dataclasses.asdict(config), "metrics": metrics}.items():
        (folder / f"{file}.json").write_text(json.dumps(content, indent=2, default=str), "utf-8")
    figure.savefig(folder / "figure.png", dpi=110)
    print(f"Saved {folder}")
    return folder


def _create(folder: Path) -> bool:
    """Whether the folder is new, so that no run overwrites another, even one beside it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True
