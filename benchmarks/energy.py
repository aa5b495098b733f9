"""One MNIST epoch of an RBM with persistent chains, and Gibbs sweeps of a dense spin glass."""

import numpy as np

from benchmarks.harness import Case, Job
from experiments.datasets import mnist

SWEEPS = 20


def rbm_with_jaxnn(hidden: int, batch_size: int) -> Job:
    import jax
    import optax

    import jaxnn

    rbm, key, pixels = jaxnn.energy.RBM(784, hidden), jax.random.key(0), mnist("train").inputs
    rule, sgd = jaxnn.energy.ContrastiveDivergence(rbm, persistent=True), optax.sgd(0.05)
    return lambda: jaxnn.fit(
        key,
        rule,
        rbm.init(key),
        pixels,
        optimizer=sgd,
        batch_size=batch_size,
        epochs=1,
        shuffle=False,  # as in scikit-learn's RBM
        progress=False,
    )


def rbm_with_sklearn(hidden: int, batch_size: int) -> Job:
    from sklearn.neural_network import BernoulliRBM

    pixels = mnist("train").inputs
    model = BernoulliRBM(hidden, learning_rate=0.05, batch_size=batch_size, n_iter=1)
    return lambda: model.fit(pixels)


def gibbs_with_jaxnn(units: int, chains: int) -> Job:
    import jax

    from jaxnn import energy

    machine, key = energy.Boltzmann(units), jax.random.key(0)
    params = machine.from_matrix(_spin_glass(units), np.zeros(units))
    return lambda: energy.sample(key, machine, params, chains, SWEEPS).block_until_ready()


def gibbs_with_thrml(units: int, chains: int) -> Job:
    import jax
    import jax.numpy as jnp
    import thrml
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes = [thrml.SpinNode() for _ in range(units)]
    pairs = np.triu_indices(units, 1)
    edges = [(nodes[i], nodes[j]) for i, j in zip(*pairs, strict=True)]
    couplings = jnp.asarray(_spin_glass(units)[pairs])
    model = IsingEBM(nodes, edges, jnp.zeros(units), couplings, jnp.array(1.0))
    # All units are coupled, so exact sampling allows only one of them in a block.
    program = IsingSamplingProgram(model, [thrml.Block([node]) for node in nodes], [])
    schedule = thrml.SamplingSchedule(n_warmup=SWEEPS, n_samples=1, steps_per_sample=1)
    start, observed = [jnp.ones(1, bool)] * units, [thrml.Block(nodes)]
    run = jax.jit(
        jax.vmap(lambda key: thrml.sample_states(key, program, schedule, start, [], observed))
    )
    keys = jax.random.split(jax.random.key(0), chains)
    return lambda: jax.block_until_ready(run(keys))


def _spin_glass(units: int) -> np.ndarray:
    upper = np.triu(np.random.default_rng(0).standard_normal((units, units), np.float32), 1)
    return (upper + upper.T) / units**0.5


CASES = [
    *(
        Case(
            "RBM",
            f"784×{hidden}, batch {batch_size}",
            (hidden, batch_size),
            {"jaxnn": rbm_with_jaxnn, "scikit-learn": rbm_with_sklearn},
        )
        for hidden, batch_size in [(256, 10), (500, 100)]
    ),
    *(
        Case(
            "Gibbs",
            f"{units} units, {chains} chains, {SWEEPS} sweeps",
            (units, chains),
            {"jaxnn": gibbs_with_jaxnn, "THRML": gibbs_with_thrml},
        )
        for units, chains in [(64, 64), (256, 256)]
    ),
]
