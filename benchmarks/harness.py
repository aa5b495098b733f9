"""Time contenders side by side.

Each contender has a process of its own, so that its first call and its peak memory are its own.
They then take turns, so that a slow spell of the machine falls on all of them alike.
"""

import contextlib
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

Job: TypeAlias = Callable[[], object]
"""Does the work once, and returns only when it is done."""

_SECONDS_PER_TURN = 0.2
# Thread pools spin for a while after their work, which would slow the next contender.
_SECONDS_BETWEEN_TURNS = 0.15


@dataclass(frozen=True)
class Case:
    """One piece of work. Each contender, jaxnn first, builds its job from `arguments`."""

    group: str
    label: str
    arguments: tuple[Any, ...]
    contenders: Mapping[str, Callable[..., Job]]


@dataclass(frozen=True)
class Timing:
    """What one contender took."""

    seconds: float
    compile_seconds: float
    """How much longer the first call took than a later one."""
    peak_megabytes: float
    """Of the whole process, with its libraries and data."""


def race(case: Case, turns: int) -> dict[str, Timing]:
    """The timing of each contender: the median over its turns of the median call in a turn."""
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = {n: stack.enter_context(ProcessPoolExecutor(1, spawn)) for n in case.contenders}
        first_calls = {}
        for name, build in case.contenders.items():
            try:
                first_calls[name] = workers[name].submit(_prepare, build, case.arguments).result()
            except ModuleNotFoundError as error:
                print(f"{name} is left out of {case.group}: {error}", file=sys.stderr)
                del workers[name]
        samples: dict[str, list[float]] = {name: [] for name in workers}
        for _ in range(turns):
            for name, worker in workers.items():
                time.sleep(_SECONDS_BETWEEN_TURNS)
                samples[name].append(worker.submit(_take_turn).result())

        timings = {}
        for name, worker in workers.items():
            seconds, peak = statistics.median(samples[name]), worker.submit(_peak_megabytes)
            timings[name] = Timing(seconds, max(0, first_calls[name] - seconds), peak.result())
    return timings


_job: Job  # in a worker, the job that it prepared


def _prepare(build: Callable[..., Job], arguments: tuple[Any, ...]) -> float:
    global _job
    _job = build(*arguments)
    return _time_one_call()


def _take_turn() -> float:
    calls = [_time_one_call()]
    while sum(calls) < _SECONDS_PER_TURN:
        calls.append(_time_one_call())
    return statistics.median(calls)


def _time_one_call() -> float:
    start = time.perf_counter()
    _job()
    return time.perf_counter() - start


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
