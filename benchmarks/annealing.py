"""Simulated annealing of Gset graphs, with equal numbers of chains and sweeps."""

from benchmarks.harness import Case, Job
from experiments.datasets import gset

CHAINS, SWEEPS = 64, 1000


def with_jaxnn(graph: str) -> Job:
    import jax

    from jaxnn import energy, interop

    problem, key = interop.read_gset(gset(graph)), jax.random.key(0)
    return lambda: jax.block_until_ready(
        energy.anneal(key, problem.machine, problem.params, CHAINS, SWEEPS)
    )


def with_dwave(graph: str) -> Job:
    import dimod
    import numpy as np
    from dwave.samplers import SimulatedAnnealingSampler

    edges = np.loadtxt(gset(graph), int, skiprows=1).tolist()
    model = dimod.BinaryQuadraticModel.from_ising({}, {(i, j): w for i, j, w in edges})
    return lambda: SimulatedAnnealingSampler().sample(model, num_reads=CHAINS, num_sweeps=SWEEPS)


CASES = [
    Case("Annealing", graph, (graph,), {"jaxnn": with_jaxnn, "dwave-samplers": with_dwave})
    for graph in ("G1", "G11", "G14")
]
