"""The energy experiments, at sizes that take seconds."""

import numpy as np
import pytest

import jaxnn
from experiments import (
    encoders,
    hopfield,
    house_votes,
    inverse_ising,
    ising,
    max_cut,
    rbm_likelihood,
)
from experiments.datasets import Labelled

pytestmark = pytest.mark.usefixtures("optimized")


def test_the_exact_solutions_have_their_published_values():
    assert ising.onsager(2.0) == pytest.approx((-1.7455646, 0.9113194))
    assert ising.onsager(3.0) == pytest.approx((-0.8173096, 0))
    assert [ising.kaufman(side) for side in (4, 16)] == pytest.approx([15.52191546, 238.64225664])


def test_sampling_meets_onsager_and_importance_sampling_meets_kaufman(tmp_path):
    metrics = ising.main(ising.Config(32, (2.0, 3.0), 500, (16,), tmp_path))
    assert all(abs(value - exact) < 4 * error for value, error, exact in metrics.values())
    assert metrics["log Z at L = 16"][0] == pytest.approx(238.64225664, abs=0.1)


def test_hopfield_recall_breaks_down_and_annealing_beats_descent(tmp_path, monkeypatch):
    monkeypatch.setattr(hopfield, "LOADS", np.array([0.1, 0.25]))
    metrics = hopfield.main(hopfield.Config(units=400, glass_units=20, runs=tmp_path))
    assert metrics["highest load with 90% recalled, hebb"] == 0.1
    assert (
        metrics["share recalled at 0.25, hebb"] < 0.3 < metrics["share recalled at 0.25, storkey"]
    )
    assert (
        metrics["share at the minimum, descent"] < 0.7 < metrics["share at the minimum, annealing"]
    )


def test_a_users_graph_is_cut(tmp_path):
    (ring := tmp_path / "ring.txt").write_text(
        "51 51\n" + "".join(f"{i + 1} {(i + 1) % 51 + 1} 1\n" for i in range(51))
    )
    assert max_cut.main(max_cut.Config(ring, runs=tmp_path))["graph, cut"] == 50
    with pytest.raises(SystemExit, match="No such file"):
        max_cut.main(max_cut.Config(tmp_path / "none.txt"))


def test_the_couplings_of_a_glass_are_recovered(tmp_path):
    metrics = inverse_ising.main(inverse_ising.Config(spins=12, samples=20_000, runs=tmp_path))
    assert metrics["relative error, pseudo-likelihood"] < 0.08


def test_votes_along_party_lines_are_imputed(tmp_path, monkeypatch):
    (tmp_path / "house_votes").mkdir()
    rows = "left,y,n,y,?,y,n\nright,n,y,n,y,n,y\n" * 48
    (tmp_path / "house_votes" / "house-votes-84.data").write_text(rows)
    monkeypatch.setenv("JAXNN_DATA", str(tmp_path))
    metrics = house_votes.main(house_votes.Config(runs=tmp_path))
    assert metrics["RBM"] > 0.95 > 0.7 > metrics["each column's majority"]


def test_the_small_encoder_is_learnt_both_ways(tmp_path):
    metrics = encoders.main(encoders.Config(patterns=(4,), seeds=4, steps=20_000, runs=tmp_path))
    assert metrics["4-2-4, 1985, found all codes"] >= 3
    assert metrics["4-2-4, ours, ends with all codes"] == 4


def test_an_rbm_beats_independent_pixels_and_is_saved(tmp_path, monkeypatch):
    stripes = np.tile(np.eye(4, dtype=np.float32).repeat(196, axis=1), (25, 1))
    monkeypatch.setattr(rbm_likelihood, "mnist", lambda part: Labelled(stripes, None))
    metrics = rbm_likelihood.main(
        rbm_likelihood.Config(hidden=4, epochs=300, damped=2, runs=tmp_path)
    )
    assert metrics["held-out log-likelihood, exact"] > metrics["independent pixels"] + 100
    assert jaxnn.load(tmp_path / "rbm_likelihood-1" / "model.safetensors").model.hidden == 4
