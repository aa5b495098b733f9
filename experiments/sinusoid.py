"""A delay-line network draws sin(ωt) / ωt from its first value alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array

import jaxnn
from experiments.runs import new_figure, save_run
from jaxnn import recurrent
from jaxnn.feedforward import MLPParams

STEPS = 30


class Problem(NamedTuple):
    frequency: float
    time_step: float
    delays: int
    hidden: int


PROBLEMS = {
    "ω = 0.5, 10-10": Problem(0.5, 1.0, delays=10, hidden=10),
    "ω = 0.5, 4-5": Problem(0.5, 1.0, delays=4, hidden=5),
    "ω = π, 7-5": Problem(np.pi, 0.25, delays=7, hidden=5),
}


@dataclass(frozen=True)
class Config:
    """Train by backpropagation through time, and by the textbook's gathered corrections."""

    updates: int = 20_000
    bound: float = 1.5
    """The textbook's way applies its corrections early once the output passes this."""
    seed: int = 0
    runs: Path = Path("runs")


def run_free(net: recurrent.NARX, params: MLPParams, through_time: bool = True) -> Array:
    """f(1) to f(30), `[1, STEPS, 1]`, from a delay line that holds f(0) = 1."""
    start = net.initial_state(params, (1,))
    start = start._replace(outputs=start.outputs.at[:, 0].set(1))

    def step_alone(params: MLPParams, state: recurrent.NARXState, x: Array) -> tuple:
        return net.step(params, jax.lax.stop_gradient(state), x)

    cell = net if through_time else recurrent.FunctionCell(step_alone, net.initial_state)
    return recurrent.unroll(cell, params, jnp.zeros((1, STEPS, 0)), start)[1]


def train(config: Config, net: recurrent.NARX, curve: np.ndarray, textbook: bool) -> MLPParams:
    def loss(params: MLPParams, targets: Array, key: Array | None) -> jaxnn.Mean:
        if not textbook or key is None:
            return jaxnn.squared_error(run_free(net, params), targets)
        # Each step is corrected as a plain perceptron would be. The corrections add up until the
        # last step, or the first whose output is out of bounds.
        outputs = run_free(net, params, through_time=False)
        astray = jnp.abs(outputs) > config.bound
        gathered = jnp.cumsum(astray, axis=1) - astray == 0
        return jaxnn.squared_error(outputs, targets, gathered, per="row")

    rate = optax.cosine_decay_schedule(1e-2, config.updates)
    descent = optax.sgd(rate, momentum=0.9) if textbook else optax.adam(rate)
    key = jax.random.key(config.seed)
    return jaxnn.fit(
        key,
        loss,
        net.init(key),
        curve,
        optimizer=optax.chain(optax.clip_by_global_norm(1.0), descent),
        steps=config.updates,
        validation=curve,  # there is one curve, and the aim is to reproduce it
    ).params


def main(config: Config) -> dict[str, float]:
    (figure, axes), metrics = new_figure(len(PROBLEMS)), {}
    for ax, (name, problem) in zip(axes, PROBLEMS.items(), strict=True):
        times = problem.time_step * np.arange(1, STEPS + 1)
        curve = np.sinc(problem.frequency * times / np.pi).reshape(1, STEPS, 1)
        net = recurrent.NARX(external=0, hidden=problem.hidden, outputs=1, delays=problem.delays)
        ax.plot(times, curve.ravel(), "k.", label="sin(ωt) / ωt")
        for method, textbook in {"through time": False, "gathered corrections": True}.items():
            drawn = run_free(net, train(config, net, curve, textbook))
            metrics[f"{name}, {method}, RMSE"] = float(jaxnn.rmse(drawn, curve))
            ax.plot(times, drawn.ravel(), "--" if textbook else "-", label=method)
        ax.set(title=name, xlabel="t")
    axes[0].legend()
    save_run("sinusoid", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
