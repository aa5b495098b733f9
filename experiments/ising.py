"""The square-lattice Ising model, sampled and summed, beside its exact solutions."""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array
from scipy import special

from experiments.runs import new_figure, save_run
from jaxnn import energy

CRITICAL_COUPLING = np.arcsinh(1) / 2


@dataclass(frozen=True)
class Config:
    """Onsager's energy and magnetisation on a large torus, and Kaufman's log Z on small ones."""

    side: int = 64
    temperatures: tuple[float, ...] = (1.5, 2.0, 2.15, 2.5, 3.0, 4.0)
    draws: int = 2000
    small_sides: tuple[int, ...] = (4, 8, 16, 32)
    runs: Path = Path("runs")


def torus(side: int) -> tuple[energy.Boltzmann, energy.BoltzmannParams]:
    machine = energy.Boltzmann(side**2, graph=energy.Graph.lattice(side, side))
    return machine, energy.BoltzmannParams(jnp.ones(machine.edge_count), jnp.zeros(side**2))


def onsager(temperature: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The energy and the magnetisation of a spin in the infinite lattice."""
    k = 2 / np.asarray(temperature)
    integral = special.ellipk((2 * np.sinh(k) / np.cosh(k) ** 2) ** 2)
    per_spin = -(1 + 2 / np.pi * (2 * np.tanh(k) ** 2 - 1) * integral) / np.tanh(k)
    return per_spin, np.maximum(1 - np.sinh(k) ** -4.0, 0) ** 0.125


def kaufman(side: int) -> float:
    """log Z of a torus at the critical coupling, where one of the four products vanishes."""
    gammas = np.arccosh(2 - np.cos(np.pi * np.arange(2 * side) / side)) * side / 2
    odd, even = gammas[1::2], gammas[::2]
    products = [np.log(2 * term).sum() for term in (np.cosh(odd), np.sinh(odd), np.cosh(even))]
    return float((side**2 / 2 - 1) * np.log(2) + special.logsumexp(products))


def magnetisation(states: Array) -> Array:
    return states.mean(1)


def main(config: Config) -> dict[str, tuple[float, float, float]]:
    """Each figure as the estimate, its standard error and the exact value."""
    (machine, params), metrics = torus(config.side), {}
    keys = iter(
        jax.random.split(jax.random.key(0), len(config.temperatures) + len(config.small_sides))
    )
    figure, axes = new_figure(3)
    for t in config.temperatures:
        # All spins start up, because below the critical point a random start freezes into stripes.
        found = energy.moments(
            next(keys),
            machine,
            params,
            32,
            config.draws,
            t,
            np.ones(machine.size),
            warmup=500,
            observe=magnetisation,
        )
        estimates = {"energy": (found.energy, machine.size), "magnetisation": (found.means, 1)}
        for ax, exact, (name, (estimate, spins)) in zip(
            axes, onsager(t), estimates.items(), strict=False
        ):
            value, error = float(estimate.value / spins), float(estimate.error / spins)
            metrics[f"{name} at T = {t}"] = value, error, float(exact)
            ax.errorbar(t, value, error, fmt="o", color="C1")
            ax.set(xlabel="temperature", ylabel=f"{name} a spin")
    heat = np.linspace(1.3, 4.2, 400)
    for ax, curve in zip(axes, onsager(heat), strict=False):
        ax.plot(heat, curve, label="Onsager")
    axes[0].legend()

    for side in config.small_sides:
        log_z = energy.estimate_log_partition(next(keys), *torus(side), 1 / CRITICAL_COUPLING)
        metrics[f"log Z at L = {side}"] = float(log_z.value), float(log_z.error), kaufman(side)
        axes[2].errorbar(side, log_z.value - kaufman(side), log_z.error, fmt="o", color="C1")
    axes[2].axhline(0)
    axes[2].set(xlabel="side", ylabel="estimated log Z − Kaufman's")
    lines = {name: "{:.5f} ± {:.5f}, exact {:.5f}".format(*row) for name, row in metrics.items()}
    save_run("ising", config, lines, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
