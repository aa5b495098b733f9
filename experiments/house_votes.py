"""Fill in hidden votes of the 1984 House of Representatives with an RBM."""

from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import tyro

import jaxnn
from experiments import datasets
from experiments.runs import new_figure, save_run
from jaxnn import energy, plot


@dataclass(frozen=True)
class Config:
    """Hide a share of the recorded votes, train on the rest, and infer them."""

    hidden_share: float = 0.2
    hidden: int = 8
    epochs: int = 300
    seed: int = 0
    runs: Path = Path("runs")


def main(config: Config) -> dict[str, float]:
    table = np.loadtxt(datasets.locate("house_votes/house-votes-84.data"), str, delimiter=",")
    party, votes, recorded = table[:, 0], table[:, 1:] == "y", table[:, 1:] != "?"
    held_out = recorded & (
        np.random.default_rng(config.seed).random(votes.shape) < config.hidden_share
    )
    known = recorded & ~held_out
    data = votes & known, known

    rbm, keys = (
        energy.RBM(votes.shape[1], config.hidden),
        jax.random.split(jax.random.key(config.seed), 3),
    )
    rule, start = energy.default_rule(rbm), rbm.init(keys[0], data)
    run = jaxnn.fit(keys[1], rule, start, data, batch_size=32, epochs=config.epochs)
    found = energy.infer(keys[2], rbm, run.params, *data)

    guesses = {
        "RBM": found.visible.value > 0.5,
        "each column's majority": votes.mean(0, where=known) > 0.5,
    }
    metrics = {
        name: float((np.asarray(g) == votes)[held_out].mean()) for name, g in guesses.items()
    }
    figure, (weights, members) = new_figure(2)
    explanation = energy.explain(rbm, run.params)
    plot.hinton(explanation.weights, weights).set(xlabel="vote", ylabel="hidden unit")
    unit = int(np.abs(explanation.weights).sum(1).argmax())
    by_party = {
        name: np.asarray(found.hidden.value)[party == name, unit] for name in np.unique(party)
    }
    members.hist(list(by_party.values()), label=list(by_party))
    members.set(xlabel=f"chance that hidden unit {unit} is on", ylabel="members")
    members.legend(title="never shown to the RBM")
    save_run("house_votes", config, metrics, figure)
    return metrics


if __name__ == "__main__":
    main(tyro.cli(Config))
