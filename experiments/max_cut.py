"""Simulated annealing on max-cut graphs."""

import time
from dataclasses import dataclass
from pathlib import Path

import jax
import tyro

from experiments.datasets import locate
from experiments.runs import new_figure, save_run
from jaxnn import energy, interop, plot

BEST_KNOWN = {"G1": 11624, "G11": 564, "G14": 3064}
SWEEPS = {"G1": 1000, "G11": 10_000, "G14": 5000}


@dataclass(frozen=True)
class Config:
    """Anneal three graphs of the Gset collection, or your own. Times include compilation."""

    graph: Path | None = None
    """A file with a line "nodes edges", and then "i j weight" for each edge."""
    chains: int = 64
    sweeps: int | None = None
    seed: int = 0
    runs: Path = Path("runs")


def main(config: Config) -> dict[str, float]:
    files = (
        {"graph": config.graph}
        if config.graph
        else {name: locate(f"gset/{name}.txt") for name in BEST_KNOWN}
    )
    (figure, axes), metrics, sides = new_figure(len(files)), {}, {}
    for ax, (name, file) in zip(axes, files.items(), strict=True):
        began = time.perf_counter()
        try:
            problem = interop.read_gset(file)
        except (OSError, ValueError) as error:
            raise SystemExit(str(error)) from error
        key, sweeps = jax.random.key(config.seed), config.sweeps or SWEEPS.get(name)
        result = energy.anneal(key, problem.machine, problem.params, config.chains, sweeps)
        cuts = problem.value(result.states)
        metrics[f"{name}, seconds"] = round(time.perf_counter() - began, 1)
        metrics[f"{name}, cut"], sides[name] = cuts.max(), result.states[cuts.argmax()].tolist()
        if name in BEST_KNOWN:
            metrics[f"{name}, best known"] = BEST_KNOWN[name]
        plot.annealing(result, ax).set(title=name)
    folder = save_run("max_cut", config, metrics, figure)
    for name, spins in sides.items():
        (folder / f"{name}-sides.txt").write_text("".join(f"{spin:+.0f}\n" for spin in spins))
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
