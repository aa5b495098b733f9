"""Recover the couplings of a spin glass from its samples."""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro

import jaxnn
from experiments.runs import new_figure, save_run
from jaxnn import energy


@dataclass(frozen=True)
class Config:
    """Sample a glass at its critical temperature, then fit by pseudo-likelihood."""

    spins: int = 50
    samples: int = 50_000
    seed: int = 0
    runs: Path = Path("runs")


def main(config: Config) -> dict[str, float]:
    machine, keys = energy.Boltzmann(config.spins), jax.random.split(jax.random.key(config.seed), 3)
    couplings = jax.random.normal(keys[0], (machine.edge_count,)) / config.spins**0.5
    true = energy.BoltzmannParams(couplings, jnp.zeros(config.spins))
    trace = energy.record(keys[1], machine, true, chains=100, draws=config.samples // 100, thin=10)
    samples = trace.draws.reshape(-1, config.spins)

    rule, start = energy.PseudoLikelihood(machine), machine.init(keys[2])
    run = jaxnn.fit(keys[2], rule, start, samples, optimizer=optax.lbfgs(), steps=40)
    guesses = {
        "pseudo-likelihood": run.params.couplings,
        "the correlations themselves": energy.correlations(machine, samples).couplings,
    }
    figure, axes = new_figure(2)
    metrics = {"largest R-hat": float(energy.diagnose(trace).r_hat.max())}
    for ax, (name, guess) in zip(axes, guesses.items(), strict=True):
        error = np.linalg.norm(guess - couplings) / np.linalg.norm(couplings)
        metrics[f"relative error, {name}"] = float(error)
        ax.plot(couplings, guess, ".", markersize=2)
        ax.axline((0, 0), slope=1, color="gray")
        ax.set(xlabel="true coupling", ylabel=name)
    save_run("inverse_ising", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
