from benchmarks import __main__ as command
from benchmarks import recurrent
from benchmarks.harness import Case, Timing, race


def absent(*arguments):
    raise ModuleNotFoundError("No module named 'absent'")


def test_contenders_are_measured_and_a_missing_peer_is_named(capsys):
    contenders = {"jaxnn": recurrent.with_jaxnn, "Flax": recurrent.with_flax, "Absent": absent}
    timings = race(Case("GRU", "tiny", ("GRU", 3, 2, 2, 2), contenders), turns=1)
    assert "Absent is left out" in capsys.readouterr().err
    assert list(timings) == ["jaxnn", "Flax"]
    assert all(t.seconds > 0 and t.peak_megabytes > 10 for t in timings.values())


def test_the_report_gives_ratios_and_their_geometric_mean(monkeypatch, capsys):
    def fixed(case, turns):
        return {"jaxnn": Timing(0.5, 1, 100), "peer": Timing(*case.arguments, 3, 200)}

    monkeypatch.setattr(command, "race", fixed)
    command.report([Case("work", "small", (1.0,), {}), Case("work", "large", (4.0,), {})], 1)
    output = capsys.readouterr().out
    assert "| work | large | peer | 4,000.00 | 8.00x | 3.0 | 200 |" in output
    assert "| work | peer | 4.00x | 2.00x |" in output
