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
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Job: TypeAlias = Callable[[], object]
"""Does the work once, or the part that its attribute `share` says; returns when that is done."""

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
    """How far its process grew, with the data; on a GPU, the most that it had allocated there."""
    note: str = ""
    """The job's attribute of that name."""


class _Entrant(NamedTuple):
    worker: ProcessPoolExecutor
    prepared: Future


def race(case: Case, turns: int) -> dict[str, Timing]:
    """The timing of each contender: the median over its turns of the median call in a turn."""
    return race_several([case], turns, together=False)[0]


def race_several(cases: Sequence[Case], turns: int, together: bool) -> list[dict[str, Timing]]:
    """If `together`, all contenders compile at the same time. They are always timed alone."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share any GPU
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with contextlib.ExitStack() as stack:

        def enter(build: Callable[..., Job], arguments: tuple) -> _Entrant:
            worker = stack.enter_context(ProcessPoolExecutor(1, context))
            prepared = worker.submit(_prepare, build, arguments)
            wait([] if together else [prepared])
            return _Entrant(worker, prepared)

        fields = [
            {n: enter(b, case.arguments) for n, b in case.contenders.items()} for case in cases
        ]
        wait([entrant.prepared for field in fields for entrant in field.values()])
        return [_time(c.group, field, turns) for c, field in zip(cases, fields, strict=True)]


def _time(group: str, field: dict[str, _Entrant], turns: int) -> dict[str, Timing]:
    prepared = {}
    for name, entrant in field.items():
        try:
            prepared[name] = entrant.prepared.result()
        except ModuleNotFoundError as error:
            print(f"{name} is left out of {group}: {error}", file=sys.stderr)

    samples: dict[str, list[float]] = {name: [] for name in prepared}
    for _ in range(turns):
        for name in prepared:
            time.sleep(_SECONDS_BETWEEN_TURNS)
            samples[name].append(field[name].worker.submit(_take_turn).result())

    timings = {}
    for name, (first, before, note) in prepared.items():
        seconds = statistics.median(samples[name])
        growth = field[name].worker.submit(_megabytes_since, before).result()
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
    return (time.perf_counter() - start) / getattr(_job, "share", 1)


def _megabytes_since(before: float) -> float:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e6
    import jax

    on_the_gpu = jax.live_arrays() and jax.local_devices()[0].memory_stats()
    return on_the_gpu["peak_bytes_in_use"] / 1e6 if on_the_gpu else _peak_megabytes() - before


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
