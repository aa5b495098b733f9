"""Read strings of handwritten digits column by column, with no word on where each digit is."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import tyro
from sklearn.linear_model import RidgeClassifier

import jaxnn
from experiments.datasets import Labelled, mnist
from experiments.recipe import Training, train
from experiments.runs import begin_run, end_run, new_figure
from jaxnn import plot, recurrent
from jaxnn.data import pad

FEWEST_DIGITS, MOST_DIGITS, BLANK = 2, 4, 10


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """Connectionist temporal classification (Graves et al. 2006), on strings made from MNIST."""

    hidden: int = 64
    batch_size: int = 64
    epochs: int = 8
    learning_rate: float = 1e-2
    muon: bool = True


class Strings(NamedTuple):
    columns: np.ndarray
    """`[strings, width, 28]`."""
    mask: np.ndarray
    digits: np.ndarray
    digit_mask: np.ndarray


def make_strings(digits: Labelled) -> Strings:
    """Each digit is cut to its ink, and follows the one before at a gap of 0 to 3 columns."""
    rng = np.random.default_rng(0)
    images = digits.inputs.reshape(-1, 28, 28).swapaxes(1, 2)
    inks = [np.pad(image[image.any(1)], ((0, int(rng.integers(4))), (0, 0))) for image in images]
    ends = np.cumsum(rng.integers(FEWEST_DIGITS, MOST_DIGITS + 1, len(inks)))
    groups = np.split(np.arange(len(inks)), ends[ends <= len(inks)])[:-1]
    columns = pad([np.vstack([inks[digit] for digit in own]) for own in groups])
    return Strings(*columns, *pad([digits.labels[own] for own in groups]))


def learn(config: Config, seen: Strings, held_out: Strings) -> jaxnn.Saved:
    hidden = 8 if config.quick else config.hidden
    both_ways = recurrent.Bidirectional(*[recurrent.LSTM(28, hidden)] * 2)
    model = recurrent.Stack([both_ways, jaxnn.Dense(2 * hidden, BLANK + 1)])

    def loss(params: Any, batch: Strings, key: Any) -> jax.Array:
        _, logits = recurrent.unroll(model, params, batch.columns, mask=batch.mask)
        gaps, no_digits = 1.0 - batch.mask, 1.0 - batch.digit_mask
        return optax.ctc_loss(logits, gaps, batch.digits, no_digits, blank_id=BLANK).mean()

    batches = -(-len(seen.mask) // config.batch_size)
    run = train(config, loss, model, seen, held_out, batches, batch_size=config.batch_size)
    return jaxnn.Saved(model, run.params, {"history": run.history})


def collapse(path: np.ndarray) -> list[int]:
    """A best path without its repeats, and then without its blanks."""
    return path[(np.diff(path, prepend=BLANK) != 0) & (path != BLANK)].tolist()


def equal_slices(strings: Strings) -> np.ndarray:
    """For the baseline, which is told the number of digits: 20 columns for each."""
    row, place = np.nonzero(strings.digit_mask)
    centres = (place + 0.5) * (strings.mask.sum(1) / strings.digit_mask.sum(1))[row]
    framed = np.pad(strings.columns, ((0, 0), (10, 10), (0, 0)))
    return framed[row[:, None], centres.astype(int)[:, None] + np.arange(20)].reshape(len(row), -1)


def main(config: Config) -> dict:
    inputs, labels = (a[: 1000 if config.quick else None] for a in mnist("train"))
    cut = len(labels) * 19 // 20
    seen, held_out = (
        make_strings(Labelled(inputs[p], labels[p])) for p in (slice(cut), slice(cut, None))
    )
    test = make_strings(mnist("t10k"))
    folder, saved = begin_run("digit_strings", config, lambda: learn(config, seen, held_out))

    _, logits = recurrent.unroll(saved.model, saved.params, test.columns, mask=test.mask)
    read = [collapse(path) for path in np.where(test.mask, logits.argmax(-1), BLANK)]
    truth = [digits[real].tolist() for digits, real in zip(*test[2:], strict=True)]
    linear = RidgeClassifier().fit(equal_slices(seen), seen.digits[seen.digit_mask])
    guesses = np.zeros_like(test.digits)
    guesses[test.digit_mask] = linear.predict(equal_slices(test))
    metrics = {
        "network, strings right": float(np.mean(list(map(operator.eq, read, truth)))),
        "linear on equal slices, strings right": float((guesses == test.digits).all(1).mean()),
    }

    figure, (curves, string) = new_figure(2)
    plot.learning_curves(saved.metadata["history"], ax=curves).set(yscale="log")
    width = test.mask[0].sum()
    chances = np.asarray(jax.nn.softmax(logits[0, :width]))
    string.imshow(np.hstack([test.columns[0, :width], chances[:, :BLANK].repeat(2, 1)]).T, "gray_r")
    string.set_yticks(28.5 + 2 * np.arange(BLANK), range(BLANK), fontsize=7)
    string.set(xlabel="column", title="A string, and each digit's chance")
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
