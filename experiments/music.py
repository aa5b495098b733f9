"""Bach's chorales, a chord at a time: by an LSTM, or by an LSTM that sets the biases of an RBM.

The RNN-RBM (Boulanger-Lewandowski, Bengio and Vincent 2012) can say which notes go together. The
LSTM alone takes the notes of a chord to be independent.
"""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import mido
import numpy as np
import optax
import tyro
from jax import Array

import jaxnn
from experiments.datasets import locate, read_text
from experiments.recipe import Training, train
from experiments.runs import begin_run, end_run, new_figure
from jaxnn import energy, plot, recurrent
from jaxnn.data import Packed, pack

KEYS, LOWEST_NOTE = 88, 21


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """The score is in nats a frame, over every frame of the official test but a chorale's first."""

    network: Literal["lstm", "rnn-rbm"] = "lstm"
    hidden: int = 256
    rbm_hidden: int = 100
    sweeps: int = 15
    """Of contrastive divergence."""
    dropout: float = 0.3
    transposed: float = 0.5
    """The share of training rows moved to another key. The network is told which they are."""
    chords: tuple[str, ...] = ("60 64 67 72", "59 62 67 74", "60 64 67 76")
    """To continue, as MIDI note numbers."""
    beats: int = 48
    epochs: int = 150
    learning_rate: float = 5e-3


def piano_roll(chords: list[list[int]]) -> np.ndarray:
    return np.array([np.isin(np.arange(KEYS) + LOWEST_NOTE, chord) for chord in chords], np.float32)


def read_chorales() -> list[Packed]:
    """Training, validation and test. Each step holds a frame and the next one, `[2, keys]`."""
    parts = json.loads(read_text(locate("jsb_chorales/jsb-chorales-quarter.json")))
    rolls = (map(piano_roll, parts[name]) for name in ("train", "valid", "test"))
    return [pack([np.stack([roll[:-1], roll[1:]], 1) for roll in own]) for own in rolls]


def machine(params: dict, biases: Array) -> energy.RBMParams:
    """The RBM of one frame, given what the LSTM put out."""
    own = params["rbm"]
    return energy.RBMParams(
        own.weights, own.visible_bias + biases[:KEYS], own.hidden_bias + biases[KEYS:]
    )


def predict(model: dict, params: dict, rows: Packed, key: Any = None, moved: Any = False) -> tuple:
    """For all steps of all rows: the LSTM's outputs, the next frames, and which are real."""
    told = jnp.broadcast_to(jnp.reshape(moved, (-1, 1, 1)), (*rows.mask.shape, 1))
    xs = jnp.concatenate([rows.values[:, :, 0], told], -1)
    _, ys = recurrent.unroll(
        model["lstm"], params["lstm"], xs, None, rows.mask, rows.reset, key=key
    )
    return jax.tree.map(
        lambda a: a.reshape(-1, *a.shape[2:]), (ys, rows.values[:, :, 1], rows.mask)
    )


def gibbs(key: Array, rbm: energy.RBM, own: energy.RBMParams, frame: Array, sweeps: int) -> Array:
    return energy.sample(key, rbm, own, 1, sweeps, state=jnp.pad(frame, (0, rbm.hidden)))[0, :KEYS]


def frame_loss(
    model: dict, params: dict, sweeps: int, key: Any, biases: Array, frame: Array
) -> Array:
    """Exact for the LSTM. The RBM learns by contrast, and validates by its pseudo-likelihood."""
    if "rbm" not in model:
        return optax.sigmoid_binary_cross_entropy(biases, frame).sum()
    rbm, own = model["rbm"], machine(params, biases)
    if key is None:
        return -energy.pseudo_log_likelihood(rbm, own, frame)
    return rbm.free_energy(own, frame) - rbm.free_energy(own, gibbs(key, rbm, own, frame, sweeps))


def learn(config: Config, seen: Packed, held_out: Packed) -> jaxnn.Saved:
    hidden, units = (16, 4) if config.quick else (config.hidden, config.rbm_hidden)
    model: dict = {"rbm": energy.RBM(KEYS, units)} if config.network == "rnn-rbm" else {}
    readout = jaxnn.Dense(hidden, KEYS + units * len(model))
    model["lstm"] = recurrent.Stack(
        [recurrent.LSTM(KEYS + 1, hidden), readout], dropout=config.dropout
    )

    def loss(params: dict, rows: Any, key: Any) -> jaxnn.Mean:
        shifts, keys = jnp.zeros(len(rows.mask), int), None
        if key is not None:
            key, chance_key, shift_key, frame_key = jax.random.split(key, 4)
            is_moved = jax.random.bernoulli(chance_key, float(config.transposed), shifts.shape)
            shifts = is_moved * jax.random.randint(shift_key, shifts.shape, -5, 7)
            transpose = jax.vmap(functools.partial(jnp.roll, axis=-1))
            rows = rows._replace(values=transpose(rows.values, shifts))
            keys = jax.random.split(frame_key, rows.mask.size)
        biases, frames, real = predict(model, params, rows, key, shifts != 0)
        of_one_frame = functools.partial(frame_loss, model, params, config.sweeps)
        losses = jax.vmap(of_one_frame)(keys, biases, frames)
        return jaxnn.Mean(jnp.where(real, losses, 0).sum(), real.sum())

    run = train(config, loss, model, seen, held_out, -(-len(seen.mask) // 8), batch_size=8)
    return jaxnn.Saved(model, run.params, {"history": run.history})


def score(key: Array, saved: jaxnn.Saved, rows: Packed, steps: int) -> dict[str, float]:
    """Each frame's RBM has a log Z of its own, which annealed importance sampling estimates."""
    model, params, _ = saved
    *both, real = jax.jit(functools.partial(predict, model))(params, rows)
    biases, frames = (a[real] for a in both)
    if "rbm" not in model:
        return {"LSTM": float(frame_loss(model, params, 0, None, biases, frames)) / len(frames)}

    def nats(now: tuple) -> tuple[Array, Array]:
        rbm, own = model["rbm"], machine(params, now[1])
        log_z = energy.estimate_log_partition(now[0], rbm, own, runs=16, steps=steps)
        return rbm.free_energy(own, now[2]) + log_z.value, log_z.error

    losses, errors = jax.lax.map(nats, (jax.random.split(key, len(frames)), biases, frames))
    return {
        "RNN-RBM": float(losses.mean()),
        "its error": float(jnp.linalg.norm(errors)) / len(frames),
    }


def compose(key: Array, saved: jaxnn.Saved, start: np.ndarray, beats: int) -> np.ndarray:
    """The piano roll `start`, and that many more frames."""
    model, params, _ = saved
    layer = model["lstm"], params["lstm"]

    def beat(carry: tuple, key: Array) -> tuple[tuple, Array]:
        state, biases = recurrent.stream_step(*layer, jnp.pad(carry[1], (0, 1)), carry[0])
        if "rbm" in model:
            frame = gibbs(key, model["rbm"], machine(params, biases), carry[1], 200)
        else:
            frame = jax.random.bernoulli(key, jax.nn.sigmoid(biases)).astype(float)
        return (state, frame), frame

    state, _ = recurrent.unroll(*layer, np.pad(start[:-1], ((0, 0), (0, 1))))
    _, frames = jax.lax.scan(beat, (state, start[-1]), jax.random.split(key, beats))
    return np.vstack([start, frames])


def write_midi(roll: np.ndarray, path: Path) -> None:
    """A beat for each frame. A note that stays on is held."""
    song, now = mido.MidiFile(), 0
    track, changes = song.add_track(), np.diff(roll, axis=0, prepend=0, append=0)
    for beat, key in np.argwhere(changes).tolist():
        kind = "note_on" if changes[beat, key] > 0 else "note_off"
        track.append(
            mido.Message(kind, note=key + LOWEST_NOTE, time=(beat - now) * song.ticks_per_beat)
        )
        now = beat
    song.save(path)


def main(config: Config) -> dict:
    chords = [own.split() for own in config.chords]
    playable = map(str, LOWEST_NOTE + np.arange(KEYS))
    if not chords or not set().union(*chords) <= set(playable):
        raise SystemExit(
            f"--chords takes notes from 21 to 108, such as '60 64', got {config.chords}."
        )
    seen, held_out, test = read_chorales()
    folder, saved = begin_run("music", config, lambda: learn(config, seen, held_out))
    score_key, key = jax.random.split(jax.random.key(config.seed))
    metrics = score(score_key, saved, test, steps=10 if config.quick else 200)
    chances = (seen.values[seen.mask][:, 1].sum(0) + 0.5) / (seen.mask.sum() + 1)
    likelihoods = np.where(test.values[test.mask][:, 1], chances, 1 - chances)
    metrics["each key's frequency"] = float(-np.log(likelihoods).sum(1).mean())

    roll = compose(key, saved, piano_roll([list(map(int, own)) for own in chords]), config.beats)
    write_midi(roll, folder / "chorale.mid")
    figure, (curves, notes) = new_figure(2)
    plot.learning_curves(saved.metadata["history"], ax=curves)
    notes.pcolormesh(range(len(roll)), np.arange(KEYS) + LOWEST_NOTE, roll.T, cmap="gray_r")
    notes.axvline(len(chords) - 0.5, linestyle="--")
    notes.set(
        xlabel="beat", ylabel="MIDI note", ylim=(36, 100), title="The chords given, continued"
    )
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
