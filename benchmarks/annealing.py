"""Annealing Gset graphs and fully connected spin glasses, to the peer's mean energy or below."""

import functools
import itertools
from typing import Any

from benchmarks.gibbs import as_dimod, spin_glass
from benchmarks.harness import Case, Job, jax_job
from experiments.datasets import locate

SWEEPS = 1000
_COMPARED_CHAINS = 32


def _problem(name: str | int) -> tuple:
    from jaxnn import interop

    if isinstance(name, int):
        return spin_glass(name)
    problem = interop.read_gset(locate(f"gset/{name}.txt"))
    return problem.machine, problem.params


def with_jaxnn(name: str | int, chains: int) -> Job:
    """With as many sweeps as the peer, or more if it takes more to match its mean energy."""
    import jax

    from jaxnn import energy

    machine, params = _problem(name)
    theirs = with_dwave(name, _COMPARED_CHAINS)().record.energy.mean()
    anneal = functools.partial(energy.anneal, jax.random.key(0), machine)
    for sweeps in (round(SWEEPS * 1.25**step) for step in itertools.count()):
        ours = float(anneal(params, _COMPARED_CHAINS, sweeps).energies.mean())
        if ours <= theirs:
            break
    jax.clear_caches()
    job: Any = jax_job(lambda params: anneal(params, chains, sweeps), params)
    job.note = f"{sweeps:,} sweeps: {ours:.1f} against {theirs:.1f}"
    return job


def with_dwave(name: str | int, chains: int) -> Any:
    from dwave.samplers import SimulatedAnnealingSampler

    model, sample = as_dimod(*_problem(name)), SimulatedAnnealingSampler().sample
    return functools.partial(sample, model, num_reads=chains, num_sweeps=SWEEPS, seed=0)


_PROBLEMS: list[tuple[str | int, int]] = [("G14", 1), ("G1", 34), ("G11", 54), ("G14", 56)]
_PROBLEMS += [(144, 86), (530, 23)]
CASES = [
    Case(
        "Annealing",
        f"{name}{' units' * isinstance(name, int)}, {chains} chains",
        (name, chains),
        {"jaxnn": with_jaxnn, "dwave-samplers": with_dwave},
    )
    for name, chains in _PROBLEMS
]
