"""The classic problems, at sizes that take seconds."""

import json
import re

import numpy as np
import pytest

from experiments import adding, long_sequence, reber, shift_register, sinusoid


def test_the_shift_register_is_learnt_and_runs_are_kept_apart(tmp_path):
    metrics = shift_register.main(shift_register.Config(runs=tmp_path))
    assert metrics["with every bit right"] >= 85
    shift_register.main(shift_register.Config(seeds=1, runs=tmp_path))
    first, second = sorted(tmp_path.iterdir())
    assert json.loads((first / "metrics.json").read_text()) == metrics
    assert json.loads((second / "config.json").read_text())["seeds"] == 1
    assert (second / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_the_sinusoid_is_drawn_both_ways(tmp_path, monkeypatch):
    monkeypatch.setattr(sinusoid, "PROBLEMS", dict(list(sinusoid.PROBLEMS.items())[:1]))
    assert max(sinusoid.main(sinusoid.Config(updates=8000, runs=tmp_path)).values()) < 0.02


def test_reber_strings_follow_the_grammar():
    inner = "B(TS*X(XT*VP)*(S|XT*VV)|PT*V(PXT*V)*(V|PS))E"
    rng = np.random.default_rng(0)
    for text, legal in (reber.draw_string(rng) for _ in range(200)):
        assert re.fullmatch(rf"B([TP]){inner}\1E", text)
        assert all(symbol in place for symbol, place in zip(text, legal, strict=True))


def test_the_lstm_learns_the_reber_grammar_and_elmans_procedure_does_not(tmp_path, optimized):
    assert list(reber.main(reber.Config(seeds=1, runs=tmp_path)).values()) == [1, 0, 1]


def test_gated_cells_solve_a_short_adding_problem(tmp_path):
    metrics = adding.main(adding.Config(length=20, hidden=8, epochs=4, runs=tmp_path))
    assert metrics["always 1, test error"] == pytest.approx(1 / 6, abs=0.02)
    assert max(metrics["LSTM, test error"], metrics["GRU, test error"]) < 0.01


def test_rematerialising_saves_memory(tmp_path):
    metrics = long_sequence.main(long_sequence.Config((2500,), hidden=16, runs=tmp_path))
    assert metrics["T = 2500, rematerialised, MB"] < metrics["T = 2500, stored, MB"] / 10
