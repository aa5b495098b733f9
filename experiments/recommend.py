"""Recommend films with an RBM that reads each film's ratings, with a visible unit a person."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import tyro

import jaxnn
from experiments.datasets import locate
from experiments.recipe import Training, train
from experiments.runs import begin_run, end_run, new_figure
from experiments.tables import read_table
from jaxnn import energy, plot

MOST_LEVELS, MOST_PAIRS = 20, 20_000_000
# A film with fewer ratings than this is too little known to recommend, or to explain a unit by.
WELL_KNOWN = 20


@dataclass(frozen=True, kw_only=True)
class Config(Training):
    """Every tenth rating is the test, and one in 20 chooses the epoch."""

    file: Path | None = None
    """A table of your own, with a row for each rating. By default, MovieLens."""
    columns: tuple[str, str, str] = ("userId", "movieId", "rating")
    decimal: Literal[".", ","] | None = None
    """The file's decimal mark, where that is ambiguous."""
    person: str | None = None
    """For whom to recommend; by default the first."""
    hidden: int = 100
    batch_size: int = 256
    epochs: int = 30
    learning_rate: float = 0.03
    weight_decay: float = 0.05


class Ratings(NamedTuple):
    people: list[str]
    films: list[str]
    levels: np.ndarray
    """The ratings that occur."""
    given: np.ndarray
    """`[films, people]`: an index of `levels`."""
    parts: np.ndarray
    """`[3, films, people]`: whether that rating is for training, validation or the test."""


def read_ratings(config: Config) -> Ratings:
    table = read_table(config.file or locate("ml-latest-small/ratings.csv"), config.columns)
    values = table.numbers(config.columns[2], config.decimal)
    if np.isnan(values).any():
        table.refuse(int(np.isnan(values).argmax()), "has no rating. Remove it.")
    columns: tuple[Any, ...] = (*map(table.texts, config.columns[:2]), values)
    (people, person), (films, film), (levels, level) = (
        np.unique(c, return_inverse=True) for c in columns
    )
    if (
        len(values) < 20
        or not 2 <= len(levels) <= MOST_LEVELS
        or len(people) * len(films) > MOST_PAIRS
    ):
        raise SystemExit(
            f"{table.path} has {len(values)} ratings at {len(levels)} levels, by {len(people)} "
            f"people of {len(films)} items. Needed are 20 ratings, 2 to {MOST_LEVELS} levels, and "
            f"people × items up to {MOST_PAIRS:,}."
        )
    row = np.arange(len(values))
    _, firsts = np.unique(film * len(people) + person, return_index=True)
    if len(again := np.setdiff1d(row, firsts)):
        table.refuse(again[0], "rates an item that this person has already rated. Keep one.")
    given = np.zeros((len(films), len(people)), np.int8)
    parts = np.zeros((3, *given.shape), bool)
    given[film, person] = level
    parts[np.where(row % 10 == 0, 2, row % 20 == 1), film, person] = True
    return Ratings(people.tolist(), films.tolist(), levels, given, parts)


def expected(rbm: energy.RBM, params: Any, given: Any, known: Any, levels: np.ndarray) -> jax.Array:
    """Every person's expected rating of these films, from the ratings that are `known`."""
    return energy.infer(jax.random.key(0), rbm, params, given, known).visible.value @ levels


@dataclass(frozen=True, eq=False)
class Rule:
    """Contrastive divergence, which is validated by the squared error of held-out ratings."""

    learning: energy.ContrastiveDivergence
    levels: np.ndarray

    def init(self, key: Any, params: Any, batch: Any) -> Any:
        return None if key is None else self.learning.init(key, params, batch)

    def step(self, params: Any, state: Any, batch: Any, key: Any) -> tuple[jaxnn.Mean, Any]:
        if key is not None:
            return self.learning.step(params, state, batch, key)
        given, known, held_out = batch
        guesses = expected(self.learning.rbm, params, given, known, self.levels)
        return jaxnn.squared_error(guesses, jax.numpy.asarray(self.levels)[given], held_out), None


def learn(config: Config, ratings: Ratings) -> jaxnn.Saved:
    given, (seen, held_out, _) = ratings.given, ratings.parts
    rbm = energy.RBM(
        len(ratings.people),
        config.hidden,
        "categorical",
        levels=len(ratings.levels),
        missing="absent",
    )
    data = tuple(a[seen.any(1)] for a in (given, seen))
    validation = tuple(a[held_out.any(1)] for a in (given, seen, held_out))
    rule = Rule(energy.ContrastiveDivergence(rbm), ratings.levels)
    params = jax.jit(rbm.init)(jax.random.key(config.seed), data)
    batches = -(-len(data[0]) // config.batch_size)
    run = train(
        config, rule, rbm, data, validation, batches, batch_size=config.batch_size, params=params
    )
    metadata = {"people": ratings.people, "levels": ratings.levels, "history": run.history}
    return jaxnn.Saved(rbm, run.params, metadata)


def by_biases(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The mean rating, plus a shrunken offset for the film and one for the person."""
    mean, film, person = values.mean(where=seen), 0, 0
    for _ in range(10):
        film = ((values - mean - person).sum(1, where=seen) / (seen.sum(1) + 4))[:, None]
        person = (values - mean - film).sum(0, where=seen) / (seen.sum(0) + 4)
    return mean + film + person


def titles(config: Config, films: list[str]) -> np.ndarray:
    if config.file is not None:
        return np.array(films)
    table = read_table(locate("ml-latest-small/movies.csv"), ["movieId", "title"])
    by_number = dict(zip(table.texts("movieId"), table.texts("title"), strict=True))
    return np.array([by_number[film] for film in films])


def main(config: Config) -> dict:
    people, films, levels, given, parts = ratings = read_ratings(config)
    if (person := config.person or people[0]) not in people:
        raise SystemExit(f"Nobody is called {person!r}. The first few are {people[:5]}.")
    folder, (rbm, params, metadata) = begin_run("recommend", config, lambda: learn(config, ratings))
    if metadata["people"] != people or not np.array_equal(metadata["levels"], levels):
        raise SystemExit("That model is of other people, or of another scale of ratings.")

    values, known, test = levels[given], parts[0] | parts[1], parts[2]
    predict = jax.jit(lambda params, given, known: expected(rbm, params, given, known, levels))
    blocks = (slice(start, start + 256) for start in range(0, len(films), 256))
    by_rbm = np.concatenate([predict(params, given[rows], known[rows]) for rows in blocks])
    by_model = {"RBM": by_rbm, "biases of film and person": by_biases(values, known)}
    metrics: dict = {
        f"{name}, RMSE": float(np.mean((guesses - values) ** 2, where=test) ** 0.5)
        for name, guesses in by_model.items()
    }

    names, column, counts = titles(config, films), people.index(person), known.sum(1)
    well_known = counts >= min(WELL_KNOWN, np.quantile(counts, 0.9))
    passed_over = parts[..., column].any(0) | ~well_known
    top = energy.top_unknown(by_rbm[:, column], passed_over, min(10, len(films))).tolist()
    metrics[f"top for {person}"] = {
        names[f].item(): round(float(by_rbm[f, column]), 2) for f in top if f >= 0
    }

    # What turns each hidden unit on and off. Those that differ most between films come first.
    fields = np.asarray(rbm.hidden_fields(params, given[well_known], known[well_known]))
    ranked = names[well_known][fields.argsort(0)]
    lines = [
        f"unit {unit}: on for {ranked[:-4:-1, unit].tolist()}, off for {ranked[:3, unit].tolist()}"
        for unit in np.argsort(-np.tanh(fields / 2).std(0))
    ]
    (folder / "units.txt").write_text("\n".join(lines) + "\n", "utf-8")
    metrics["the first of units.txt"] = lines[0]

    figure, (curve, boxes) = new_figure(2)
    plot.learning_curves(metadata["history"], ["validation_loss"], curve)
    curve.set(ylabel="squared error")
    boxes.boxplot(
        [by_rbm[test & (values == level)] for level in levels], tick_labels=levels, sym=""
    )
    boxes.set(xlabel="held-out rating", ylabel="predicted rating")
    end_run(folder, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
