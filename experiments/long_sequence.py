"""The memory and time of one gradient through a long sequence, with and without rematerialising."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import tyro
from jax import Array

import jaxnn
from experiments.runs import new_figure, save_run
from jaxnn import recurrent


@dataclass(frozen=True)
class Config:
    """Backpropagate through two LSTM layers that predict the next value of a series."""

    lengths: tuple[int, ...] = (1_000, 10_000, 100_000)
    hidden: int = 128
    runs: Path = Path("runs")


def main(config: Config) -> dict[str, float]:
    hidden, key = config.hidden, jax.random.key(0)
    model = recurrent.Stack(
        [recurrent.LSTM(1, hidden), recurrent.LSTM(hidden, hidden), jaxnn.Dense(hidden, 1)]
    )
    params = model.init(key)

    def loss(params: Any, series: Array, rematerialize: bool) -> Array:
        _, guesses = recurrent.unroll(model, params, series[:-1], rematerialize=rematerialize)
        return jaxnn.squared_error(guesses, series[1:]).value

    (figure, (ax,)), metrics = new_figure(), {}
    for name, rematerialize in {"stored": False, "rematerialised": True}.items():
        megabytes = []
        for length in config.lengths:
            series = jnp.sin(jnp.arange(length + 1.0) / 10)[:, None]
            traced = jax.jit(jax.grad(loss), static_argnums=2).trace(params, series, rematerialize)
            gradient: Any = traced.lower().compile()
            began = time.perf_counter()
            jax.block_until_ready(gradient(params, series))
            metrics[f"T = {length}, {name}, seconds"] = time.perf_counter() - began
            megabytes.append(gradient.memory_analysis().temp_size_in_bytes / 1e6)
            metrics[f"T = {length}, {name}, MB"] = megabytes[-1]
        ax.loglog(config.lengths, megabytes, "o-", label=name)
    ax.set(xlabel="length", ylabel="working memory, MB")
    ax.legend()
    save_run("long_sequence", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
