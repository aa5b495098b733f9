"""Run jaxnn and its peers on the same work, in float32; write JSON, tables and a chart."""

import argparse
import dataclasses
import importlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import machine, report
from benchmarks.harness import Case, race_several

_FAMILIES = "recurrent ragged own_cells generation perceptron sequence_training rbm gibbs"
CASES: list[Case] = [
    case
    for family in f"{_FAMILIES} annealing transforms sweeps growth gpu".split()
    for case in importlib.import_module(f"benchmarks.{family}").CASES
]


def measure(cases: list[Case], turns: int, at_once: int) -> Iterator[dict]:
    """A row for each case. The contenders of `at_once` cases compile together, if that is not 0."""
    size = max(at_once, 1)
    batches = (cases[first : first + size] for first in range(0, len(cases), size))
    timings = (own for batch in batches for own in race_several(batch, turns, at_once > 0))
    return map(_as_row, cases, timings)


def _as_row(case: Case, timings: dict) -> dict:
    times = ", ".join(f"{name} {timing.seconds * 1e3:,.2f}" for name, timing in timings.items())
    print(f"{case.group}, {case.label}: {times} ms", flush=True)
    by_name = {name: dataclasses.asdict(timing) for name, timing in timings.items()}
    return {"shape": case.label, "flops": case.flops, "timings": by_name}


def run(groups: Sequence[str], turns: int, at_once: int, folder: Path) -> None:
    """Measure these groups. The folder keeps its others, if they are from the same machine."""
    folder.mkdir(parents=True, exist_ok=True)
    file, own = folder / "performance.json", machine.describe()
    results: dict = (
        json.loads(file.read_text("utf-8")) if file.exists() else {"machine": own, "groups": {}}
    )
    if results["machine"] != own:
        raise SystemExit(
            f"{file} is from another machine or other versions. Remove it, or change --out."
        )
    rate = machine.matrix_rate(on_a_gpu=groups[0].startswith("GPU"))
    results |= {"matrix_rate": rate, "import_seconds": machine.import_seconds()}
    cases = {group: [case for case in CASES if case.group == group] for group in groups}
    rows = measure([case for own in cases.values() for case in own], turns, at_once)
    for group, its_cases in cases.items():
        results["groups"][group] = [next(rows) for _ in its_cases]
        file.write_text(json.dumps(results, indent=1), "utf-8")
    report.write_page(results, folder / "performance.md")
    report.draw_chart(results, folder / "performance.png")
    print(f"Saved {folder}")


def main() -> None:
    groups = list(dict.fromkeys(case.group for case in CASES))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, help="groups to run")
    parser.add_argument("--turns", type=int, default=3, help="turns that each contender takes")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/benchmark"), help="the folder to write"
    )
    parser.add_argument("--gpu", action="store_true", help="run the groups for a GPU instead")
    parser.add_argument(
        "--at-once", type=int, default=0, help="compile so many cases together, on many cores"
    )
    options = parser.parse_args()
    by_default = [group for group in groups if group.startswith("GPU") == options.gpu]
    run(options.only or by_default, options.turns, options.at_once, options.out)


if __name__ == "__main__":
    main()
