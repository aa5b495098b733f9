"""Tell which way a digit moves in a clip, which no single frame shows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxnn
from experiments.datasets import mnist
from experiments.recipe import Training, train
from experiments.runs import begin_run, end_run, new_figure
from jaxnn import plot, recurrent

SIDE, FRAMES = 20, 6
DIRECTIONS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """A half-size MNIST digit starts anywhere, goes one of eight ways, and wraps at the edges."""

    hidden: int = 64
    batch_size: int = 200
    epochs: int = 4
    learning_rate: float = 1e-2


class Clips(NamedTuple):
    digits: np.ndarray
    starts: np.ndarray
    directions: np.ndarray


def make_clips(pixels: np.ndarray, seed: int) -> Clips:
    rng, halved = np.random.default_rng(seed), pixels.reshape(-1, 14, 2, 14, 2).mean((2, 4))
    framed = np.pad(halved, ((0, 0), (0, SIDE - 14), (0, SIDE - 14)))
    return Clips(
        framed, rng.integers(SIDE, size=(len(pixels), 2)), rng.integers(8, size=len(pixels))
    )


@jax.vmap
def frames(clip: Clips) -> jax.Array:
    """`[clips, frames, pixels]`, drawn a batch at a time to save memory."""
    moves = jnp.outer(jnp.arange(FRAMES), jnp.asarray(DIRECTIONS)[clip.directions])
    tiled = jnp.tile(clip.digits, (2, 2))

    def frame(place: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(tiled, -place % SIDE, (SIDE, SIDE)).ravel()

    return jax.vmap(frame)(clip.starts[None] + moves)


def logits_of(model: Any, params: Any, clips: Clips) -> jax.Array:
    xs = frames(clips)
    return model.apply(params, xs.reshape(len(xs), -1) if isinstance(model, jaxnn.Dense) else xs)


def learn(config: Config, seen: Clips, held_out: Clips) -> jaxnn.Saved:
    eye = jaxnn.MLP((SIDE**2, config.hidden), output_activation=jax.nn.relu)
    layer = recurrent.Stack([eye, recurrent.GRU(config.hidden, config.hidden)])
    network = recurrent.ManyToOne(layer, "last", jaxnn.Dense(config.hidden, 8))
    models = {"network": network, "linear on all frames": jaxnn.Dense(FRAMES * SIDE**2, 8)}

    def fit(model: Any) -> jaxnn.Run:
        def loss(params: Any, clips: Clips, key: Any) -> jaxnn.Mean:
            return jaxnn.cross_entropy(logits_of(model, params, clips), clips.directions)

        batches = -(-len(seen.digits) // config.batch_size)
        return train(config, loss, model, seen, held_out, batches, batch_size=config.batch_size)

    runs = {name: fit(model) for name, model in models.items()}
    params = {name: run.params for name, run in runs.items()}
    return jaxnn.Saved(models, params, {"history": runs["network"].history})


def main(config: Config) -> dict:
    pixels = mnist("train").inputs
    cut = len(pixels) * 9 // 10
    seen, held_out, test = map(
        make_clips, (pixels[:cut], pixels[cut:], mnist("t10k").inputs), range(3)
    )
    folder, saved = begin_run("moving_digits", config, lambda: learn(config, seen, held_out))
    score = jax.jit(logits_of, static_argnums=0)
    metrics = {
        f"{name}, accuracy": float(
            jaxnn.accuracy(score(model, saved.params[name], test), test.directions)
        )
        for name, model in saved.model.items()
    }

    figure, (curves, clips) = new_figure(2)
    plot.learning_curves(saved.metadata["history"], ax=curves)
    shown = frames(jax.tree.map(lambda a: a[:FRAMES], test)).reshape(-1, SIDE, SIDE)
    plot.images(shown, clips).set(title="A clip in each row")
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
