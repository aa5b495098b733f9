"""How many patterns a Hopfield network holds, and where its descent gets stuck."""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro

from experiments.runs import new_figure, save_run
from jaxnn import energy

LOADS = np.round(np.arange(0.06, 0.225, 0.01), 2)
CUES = 48


@dataclass(frozen=True)
class Config:
    """Recall from stored patterns as their number grows; then descent against annealing."""

    units: int = 2000
    glass_units: int = 24
    """Few enough for enumeration to give the lowest energy."""
    seed: int = 0
    runs: Path = Path("runs")


def share_recalled(net: energy.Hopfield, patterns: np.ndarray, rule: str) -> float:
    """Of the patterns that, given as cues, end with nine tenths of their units unchanged."""
    cues = np.resize(patterns, (CUES, net.size))
    recalled = net.recall(net.store(patterns, rule), cues)  # type: ignore[arg-type]
    return float(((recalled.states == cues).mean(1) > 0.9).mean())


def main(config: Config) -> dict[str, float]:
    rng, net = np.random.default_rng(config.seed), energy.Hopfield(config.units)
    patterns = rng.choice([-1.0, 1.0], (round(LOADS[-1] * config.units), config.units))
    figure, (capacity, glass_axes) = new_figure(2)
    shares = {
        rule: [share_recalled(net, patterns[: round(load * net.size)], rule) for load in LOADS]
        for rule in ("hebb", "storkey", "pseudo-inverse")
    }
    for (rule, curve), style in zip(shares.items(), ("o-", "s-", "x--"), strict=True):
        capacity.plot(LOADS, curve, style, label=rule)
    capacity.axvline(0.138, color="gray", label="0.138")
    capacity.set(xlabel="patterns a unit", ylabel="share recalled")
    capacity.legend()
    metrics = {
        "highest load with 90% recalled, hebb": float(LOADS[np.array(shares["hebb"]) >= 0.9].max())
    }
    metrics |= {f"share recalled at {LOADS[-1]}, {rule}": s[-1] for rule, s in shares.items()}

    # Couplings of random sign cannot all be satisfied, which leaves many local minima.
    glass, key = energy.Hopfield(config.glass_units), jax.random.key(config.seed)
    params = energy.BoltzmannParams(
        jnp.array(rng.choice([-1.0, 1.0], glass.edge_count)), jnp.zeros(glass.size)
    )
    starts, cold = rng.choice([-1.0, 1.0], (200, glass.size)), 1e-3
    lowest = round(float(-cold * energy.log_partition(glass, params, cold)))
    ends = {
        "descent": glass.recall(params, starts, key).energies,
        "annealing": energy.anneal(key, glass, params, state=starts).energies,
    }
    metrics |= {
        f"share at the minimum, {name}": float((e == lowest).mean()) for name, e in ends.items()
    }
    glass_axes.hist(
        np.transpose(list(ends.values())), np.arange(lowest - 1, lowest + 34, 2), label=list(ends)
    )
    glass_axes.set(xlabel=f"energy reached (the minimum is {lowest})", ylabel="starts")
    glass_axes.legend()
    save_run("hopfield", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
