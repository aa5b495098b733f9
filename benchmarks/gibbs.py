"""Heat-bath sweeps of spin glasses at a temperature of 1: fully connected, and on lattices."""

import functools
import importlib
from typing import Any

import numpy as np

from benchmarks.harness import Case, Job, jax_job, normal

SWEEPS = 200


def spin_glass(units: int | tuple[int, ...]) -> Any:
    """A machine and its parameters: with that many units, or on a lattice of that shape."""
    from jaxnn.energy import Boltzmann, BoltzmannParams, Graph

    graph = None if isinstance(units, int) else Graph.lattice(*units)
    machine = Boltzmann(int(np.prod(units)), graph=graph)
    couplings = normal(machine.edge_count) / (2 * machine.edge_count / machine.size) ** 0.5
    return machine, BoltzmannParams(couplings, 0 * normal(machine.size))


def as_dimod(machine: Any, params: Any) -> Any:
    import dimod

    linear, couplings = -np.asarray(params.biases), -np.asarray(params.couplings)
    return dimod.BQM.from_numpy_vectors(linear, (*machine.edges.T, couplings), 0, "SPIN")


def with_jaxnn(units: Any, chains: int, fused: bool = False) -> Job:
    import jax

    from jaxnn import energy

    (machine, params), key = spin_glass(units), jax.random.key(0)
    sample = functools.partial(energy.sample, key, machine, sampler=energy.Gibbs(fused=fused))
    return jax_job(lambda params: sample(params, chains, SWEEPS), params)


def with_blocks(library: str, units: Any, chains: int) -> Job:
    """THRML and hamon have one interface."""
    import jax
    import jax.numpy as jnp

    peer, models = (importlib.import_module(name) for name in (library, f"{library}.models"))
    machine, params = spin_glass(units)
    nodes = [peer.SpinNode() for _ in range(machine.size)]
    edges = [(nodes[i], nodes[j]) for i, j in machine.edges]
    model = models.IsingEBM(nodes, edges, *map(jnp.asarray, (params.biases, params.couplings, 1.0)))
    # Exact sampling allows no two coupled units in a block.
    colours = np.arange(machine.size) if machine.graph is None else machine.graph.colours
    members = [np.flatnonzero(colours == colour) for colour in np.unique(colours)]
    blocks = [peer.Block([nodes[unit] for unit in own]) for own in members]
    program = models.IsingSamplingProgram(model, blocks, [])
    schedule = peer.SamplingSchedule(n_warmup=SWEEPS, n_samples=1, steps_per_sample=1)
    start, observed = [jnp.ones(len(own), bool) for own in members], [peer.Block(nodes)]
    run = jax.vmap(lambda key: peer.sample_states(key, program, schedule, start, [], observed))
    return jax_job(jax.jit(run), jax.random.split(jax.random.key(0), chains))


def with_dwave(units: Any, chains: int) -> Job:
    from dwave.samplers import SimulatedAnnealingSampler

    return functools.partial(
        SimulatedAnnealingSampler().sample,
        as_dimod(*spin_glass(units)),
        num_reads=chains,
        beta_schedule_type="custom",
        beta_schedule=np.ones(SWEEPS),
        proposal_acceptance_criteria="Gibbs",
    )


_TWO: dict = {"jaxnn": with_jaxnn, "dwave-samplers": with_dwave}
_ALL = _TWO | {name: functools.partial(with_blocks, name.lower()) for name in ("THRML", "hamon")}
# Beyond this, THRML and hamon compile for minutes.
_MOST_BLOCKS = 60

CASES = [
    *(
        Case(
            "Dense Gibbs",
            f"{units} units, {chains} chains",
            (units, chains),
            _ALL if units <= _MOST_BLOCKS else _TWO,
            2 * SWEEPS * units**2 * chains,
        )
        for units, chains in [(26, 1), (35, 258), (45, 45), (176, 8), (411, 82), (702, 26)]
    ),
    *(
        Case(
            "Lattice Gibbs", f"{'×'.join(map(str, shape))}, {chains} chains", (shape, chains), _ALL
        )
        for shape, chains in [
            ((10, 10), 1),
            ((83, 83), 1),
            ((16, 16), 19),
            ((7, 7, 7), 91),
            ((62, 62), 10),
            ((31, 31), 112),
        ]
    ),
]
