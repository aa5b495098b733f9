"""Run jaxnn and its peers on the same work, in float32, and print a Markdown table."""

import argparse
import importlib.metadata
import os
import platform
import statistics
from collections import defaultdict
from collections.abc import Iterable

from benchmarks import annealing, energy, feedforward, generation, recurrent, sweeps
from benchmarks.harness import Case, race

_FAMILIES = recurrent, generation, feedforward, energy, annealing, sweeps
CASES = [case for family in _FAMILIES for case in family.CASES]
_PACKAGES = ("jax", "flax", "torch", "scikit-learn", "thrml", "dwave-samplers")


def report(cases: Iterable[Case], turns: int) -> None:
    """Print a row for each contender, then each group's geometric mean against each peer."""
    ratios = defaultdict(list)
    print("| Work | Shape | Library | Time, ms | jaxnn is faster by | Compile, s | Peak, MB |")
    print("|---|---|---|--:|--:|--:|--:|")
    for case in cases:
        timings = race(case, turns)
        for name, timing in timings.items():
            ratio = timing.seconds / timings["jaxnn"].seconds
            if name != "jaxnn":
                ratios[case.group, name].append(ratio)
            print(
                f"| {case.group} | {case.label} | {name} | {timing.seconds * 1e3:,.2f} | "
                f"{'' if name == 'jaxnn' else f'{ratio:.2f}x'} | {timing.compile_seconds:.1f} | "
                f"{timing.peak_megabytes:,.0f} |",
                flush=True,
            )
    print("\n| Work | Peer | Geometric mean | Worst shape |\n|---|---|--:|--:|")
    for (group, peer), values in ratios.items():
        print(
            f"| {group} | {peer} | {statistics.geometric_mean(values):.2f}x | {min(values):.2f}x |"
        )


def main() -> None:
    groups = list(dict.fromkeys(case.group for case in CASES))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups, help="groups to run")
    parser.add_argument("--turns", type=int, default=7, help="turns that each contender takes")
    options = parser.parse_args()

    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed.get(name, 'not installed')}" for name in _PACKAGES)
    print(f"{os.cpu_count()} {platform.machine()} cores; {versions}\n")
    report((case for case in CASES if case.group in options.only), options.turns)


if __name__ == "__main__":
    main()
