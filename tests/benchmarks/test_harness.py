import dataclasses

from benchmarks import recurrent, report
from benchmarks.harness import Case, Timing, race


def absent(*arguments):
    raise ModuleNotFoundError("No module named 'absent'")


def test_contenders_are_measured_and_a_missing_peer_is_named(capsys):
    contenders = {"jaxnn": recurrent.with_jaxnn, "Flax": recurrent.with_flax, "Absent": absent}
    case = Case("GRU", "tiny", ("GRU", recurrent.Shape(3, 2, 2, 2), False), contenders)
    timings = race(case, turns=1)
    assert "Absent is left out" in capsys.readouterr().err
    assert list(timings) == ["jaxnn", "Flax"]
    assert all(t.seconds > 0 and t.peak_megabytes > 10 for t in timings.values())


def test_the_report_gives_ratios_means_and_the_fastest_peer_of_each_shape(tmp_path):
    def row(*seconds):
        timings = (dataclasses.asdict(Timing(own, 1, 100)) for own in seconds)
        names = "jaxnn", "A", "B", "jaxnn otherwise"
        return {"shape": "s", "flops": 2e9, "timings": dict(zip(names, timings, strict=True))}

    results = {"machine": {"hardware": "an abacus"}, "matrix_rate": 8e9, "import_seconds": 0.1}
    results["groups"] = {"work": [row(0.5, 1, 8, 0.1), row(0.5, 4, 2.25, 0.1)]}
    page = report.as_markdown(results)
    assert "| work | A | 4.00x | 2.00x |" in page
    assert "| work | the fastest | 3.00x | 2.00x |" in page
    assert "| 100.00, **0.20x** (1.0 s, 100 MB) | 50% |" in page
    report.draw_chart(results, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
