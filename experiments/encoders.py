"""The encoder problems of Ackley, Hinton and Sejnowski (1985), their way and ours.

Two groups of visible units each have one unit on, the same in both. They are joined only through
log₂ n hidden units, which must invent a binary code.
"""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array, lax

import jaxnn
from experiments.runs import new_figure, save_run
from jaxnn import energy, plot
from jaxnn.energy import Boltzmann, BoltzmannParams

ANNEALING = [20] * 2 + [15] * 2 + [12] * 2 + [10] * 4
GATHERING = [10] * 10
NOISE_VARIANCE = 0.08
# For n patterns: the chance that noise turns a unit on, and the most cycles.
PAPERS_SETTINGS = {4: (0.05, 2000), 8: (0.02, 4000)}


@dataclass(frozen=True)
class Config:
    """A run succeeds if each pattern's likeliest hidden state is a different one."""

    patterns: tuple[int, ...] = (4, 8)
    seeds: int = 20
    steps: int = 150_000
    """Of our own recipe."""
    runs: Path = Path("runs")


def encoder(n: int) -> Boltzmann:
    hidden = range(2 * n, 2 * n + n.bit_length() - 1)
    within = [
        pair for start in (0, n) for pair in itertools.combinations(range(start, start + n), 2)
    ]
    edges = within + list(itertools.product(range(2 * n), hidden))
    return Boltzmann(2 * n, len(hidden), "binary", graph=energy.Graph(hidden.stop, edges))


def codes_found(machine: Boltzmann, params: BoltzmannParams, patterns: Array) -> Array:
    """How many different codes the patterns have. The hidden units are not linked to each other."""
    states = jnp.pad(patterns, ((0, 0), (0, machine.hidden)))
    gaps = machine.gaps(params, states)[:, machine.visible :]
    codes = jnp.where((gaps == 0).any(1), -1, (gaps > 0) @ 2 ** jnp.arange(machine.hidden))
    return (codes[:, None] == jnp.arange(len(patterns))[None]).any(0).sum()


@dataclass(frozen=True)
class Procedure1985:
    """A cycle: each pattern twice with noise, as many free chains, and the gradient's sign."""

    machine: Boltzmann

    def init(self, key: Array | None, params: BoltzmannParams, batch: Array) -> None:
        return None

    def step(self, params: BoltzmannParams, state: None, batch: Array, key: Array | None) -> tuple:
        machine = self.machine
        if key is None:
            return jaxnn.Mean(len(batch) - codes_found(machine, params, batch), 1), None
        noise_key, clamped_key, free_key = jax.random.split(key, 3)
        patterns, turn_on = jnp.tile(batch, (2, 1)), PAPERS_SETTINGS[len(batch)][0]
        noisy = jax.random.bernoulli(noise_key, jnp.where(patterns == 1, 0.85, turn_on))
        fixed = lax.stop_gradient(params)
        clamped = self.phase(clamped_key, fixed, noisy, machine.visible)
        signs = jax.tree.map(
            lambda a, b: jnp.sign(a - b), self.phase(free_key, fixed, noisy, 0), clamped
        )
        # A loss whose gradient is these signs.
        return jaxnn.Mean(sum(jax.tree.leaves(jax.tree.map(jnp.vdot, signs, params))), 1), None

    def phase(self, key: Array, params: BoltzmannParams, v: Array, clamped: int) -> BoltzmannParams:
        """Anneal from a random start, probing one random free unit at a time; then gather."""
        machine, (w, b) = self.machine, self.machine.to_matrix(params)
        start_key, unit_key, key = jax.random.split(key, 3)
        free, rows = machine.size - clamped, jnp.arange(len(v))
        start = jnp.hstack([v[:, :clamped], jax.random.bernoulli(start_key, shape=(len(v), free))])
        heat = jnp.repeat(jnp.array(ANNEALING + GATHERING, float), free)
        units = jax.random.randint(unit_key, (len(heat), len(v)), clamped, machine.size)

        def probe(s: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            unit, temperature, chance = now
            on = chance < energy.on_probability((w[unit] * s).sum(1) + b[unit], temperature)
            s = s.at[rows, unit].set(on.astype(s.dtype))
            return s, s

        schedule = units, heat, jax.random.uniform(key, units.shape)
        _, seen = lax.scan(probe, start.astype(w.dtype), schedule)
        return energy.correlations(machine, seen[len(ANNEALING) * free :].reshape(-1, machine.size))


def noisy_descent(config: Config, machine: Boltzmann, seed: Array) -> optax.GradientTransformation:
    """Anneal the weights too. Two patterns that share a code are a local minimum, which noise
    leaves as long as the couplings to the hidden units stay bounded."""
    bound = np.where(machine.edges[:, 1] >= machine.visible, 3.0, 10.0)

    def within_bounds(params: BoltzmannParams) -> BoltzmannParams:
        couplings = optax.projections.projection_box(params.couplings, -bound, bound)
        return params.replace(couplings=couplings)

    noise = optax.add_noise(NOISE_VARIANCE, gamma=0, key=jax.random.key(seed))
    descent = optax.sgd(optax.linear_schedule(0.5, 0, config.steps))
    return jaxnn.constrained(optax.chain(noise, descent), within_bounds)


def main(config: Config) -> dict[str, Any]:
    keys, metrics = (
        jax.random.split(jax.random.key(0), config.seeds),
        dict[str, Any](seeds=config.seeds),
    )
    figure, axes = new_figure(len(config.patterns))
    for ax, n in zip(axes, config.patterns, strict=True):
        machine, patterns = encoder(n), jnp.tile(jnp.eye(n), (1, 2))
        name, small = f"{n}-{machine.hidden}-{n}", jax.vmap(machine.init)(keys)
        zeros, cycles = jax.tree.map(jnp.zeros_like, small), PAPERS_SETTINGS[n][1]
        options: dict = {"optimizer": optax.sgd(2.0), "epochs": cycles, "validation": patterns}
        runs = jaxnn.sweep(keys, Procedure1985(machine), zeros, patterns, **options)
        found = [run.best_epoch for run in runs if run.history["validation_loss"].min() == 0]
        metrics[f"{name}, 1985, found all codes"] = len(found)
        metrics[f"{name}, 1985, median cycles"] = float(np.median(found)) if found else None

        options = {"optimizer_options": {"seed": jnp.arange(config.seeds)}, "steps": config.steps}
        rule, optimizer = (
            energy.TwoPhase(machine, 16, 1),
            functools.partial(noisy_descent, config, machine),
        )
        data = jnp.tile(patterns, (2000 // n, 1))
        runs = jaxnn.sweep(keys, rule, small, data, optimizer=optimizer, batch_size=16, **options)
        metrics[f"{name}, ours, ends with all codes"] = sum(
            int(codes_found(machine, run.params, patterns)) == n for run in runs
        )
        plot.hinton(energy.explain(machine, runs[0].params).weights, ax)
        ax.set(title=f"{name}: our recipe's code", xlabel="visible unit", ylabel="hidden unit")
    save_run("encoders", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
