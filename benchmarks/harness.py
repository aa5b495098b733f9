"""Time contenders side by side.

Each contender has a process of its own, so that its first call and its peak memory are its own.
They then take turns, so that a slow spell of the machine falls on all of them alike.
"""

import contextlib
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Job: TypeAlias = Callable[[], object]
"""Does the work once, and returns only when it is done."""

_SECONDS_PER_TURN = 0.12
# Thread pools spin for a while after their work, which would slow the next contender.
_SECONDS_BETWEEN_TURNS = 0.08
# Importing these once, before the processes fork, saves seconds on each contender.
_PRELOADED = ["jaxnn.recurrent", "jaxnn.energy", "equinox", "torch", "torch._dynamo", "dimod"]


@dataclass(frozen=True)
class Case:
    """One piece of work. Each contender, jaxnn first, builds its job from `arguments`."""

    group: str
    label: str
    arguments: tuple[Any, ...]
    contenders: Mapping[str, Callable[..., Job]]
    flops: float = 0
    """In the matrix products that the work cannot do without."""


@dataclass(frozen=True)
class Timing:
    """What one contender took."""

    seconds: float
    compile_seconds: float
    """How much longer the first call took than a later one."""
    peak_megabytes: float
    """How far its process grew, with the data."""
    note: str = ""
    """The job's attribute of that name."""


def race(case: Case, turns: int) -> dict[str, Timing]:
    """The timing of each contender: the median over its turns of the median call in a turn."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share any GPU
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with contextlib.ExitStack() as stack:
        workers = {n: stack.enter_context(ProcessPoolExecutor(1, context)) for n in case.contenders}
        prepared = {}
        for name, build in case.contenders.items():
            try:
                prepared[name] = workers[name].submit(_prepare, build, case.arguments).result()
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
            seconds, (first, before, note) = statistics.median(samples[name]), prepared[name]
            growth = worker.submit(_peak_megabytes).result() - before
            timings[name] = Timing(seconds, max(0, first - seconds), growth, note)
    return timings


def normal(*shape: int) -> Any:
    """The same float32 numbers for every contender."""
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def jax_job(function: Callable, *arguments: Any) -> Job:
    """A call that waits for its result, with its arrays already on the device."""
    import jax

    arguments = jax.block_until_ready(jax.device_put(arguments))
    return lambda: jax.block_until_ready(function(*arguments))


def small_params(init: Callable, *arguments: Any) -> Any:
    """Random arrays shaped as `init(key, ...)` gives them, without compiling it."""
    import jax

    like = jax.eval_shape(lambda: init(jax.random.key(0), *arguments))
    return jax.tree.map(lambda array: jax.device_put(0.05 * normal(*array.shape)), like)


_job: Job  # in a worker, the job that it prepared


def _prepare(build: Callable[..., Job], arguments: tuple[Any, ...]) -> tuple[float, float, str]:
    global _job
    before = _peak_megabytes()
    _job = build(*arguments)
    return _time_one_call(), before, getattr(_job, "note", "")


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
