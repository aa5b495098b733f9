"""A training job that the tests run in processes of its own: `worker.py JOB FOLDER [...]`."""

import hashlib
import sys
from pathlib import Path

import jax
import numpy as np
import optax

import jaxnn
from jaxnn import energy, recurrent

RNG = np.random.default_rng(0)
SERIES = RNG.standard_normal((6, 41, 2)).astype(np.float32)
BITS = (RNG.random((50, 6)) < 0.3).astype(np.float32)
STACK = recurrent.Stack([recurrent.GRU(2, 4), jaxnn.Dense(4, 2)], dropout=0.2)
RBM, ADAM = energy.RBM(6, 3), optax.adam(0.01)
# For comparing devices. Adam would hide a gradient's wrong scale, and magnify its rounding.
MOMENTUM = optax.sgd(0.05, momentum=0.9)


def next_step_loss(params, state, batch, key):
    state, ys = recurrent.unroll(STACK, params, batch[0], state, key=key)
    return jaxnn.squared_error(ys, batch[1]), state


def train(job, optimizer=ADAM, **options):
    """Between them, the two jobs have every kind of state that a checkpoint must hold."""
    key, options = jax.random.key(0), options | {"optimizer": optimizer}
    if job == "streams":
        objective = jaxnn.TruncatedBPTT(next_step_loss, STACK.initial_state, window=7)
        data, held_out = (SERIES[:, :-1], SERIES[:, 1:]), (SERIES[:3, 1:], SERIES[:3, :-1])
        return jaxnn.fit(key, objective, STACK.init(key), data, validation=held_out, **options)
    options = {"batch_size": 8, "validation": BITS[:10]} | options
    return jaxnn.fit(key, energy.default_rule(RBM), RBM.init(key), BITS, **options)


def arrays_of(run):
    return [
        np.asarray(a) for a in jax.tree.leaves((run.params, run.state, run.history, run.best_epoch))
    ]


def digest(run):
    return hashlib.sha256(b"".join(a.tobytes() for a in arrays_of(run))).hexdigest()


def check_a_batch_on_explicit_axes(key, devices):
    params, xs = STACK.init(key), SERIES[:devices, :5]
    mesh, rows = jax.make_mesh((devices,), ("rows",)), jax.P("rows")

    def run(params, xs):
        return recurrent.unroll(STACK, params, xs)[1]

    def gradient(run, xs):
        return jax.jit(jax.grad(lambda p, xs: run(p, xs).sum()))(params, xs)[0].hidden_weights

    by_device = jax.shard_map(run, mesh=mesh, in_specs=(jax.P(), rows), out_specs=rows)
    sharded, want = jax.device_put(xs, jax.NamedSharding(mesh, rows)), gradient(run, xs)
    for way in run, by_device:
        np.testing.assert_allclose(gradient(way, sharded), want, atol=1e-5)
    with jax.set_mesh(mesh):  # without it, JAX cannot map a scan over an explicit axis
        np.testing.assert_allclose(gradient(jax.vmap(run, (None, 0)), sharded), want, atol=1e-5)


def sample_and_train(folder, mesh):
    """The same work on any devices."""
    machine, key = (
        energy.Boltzmann(16, graph=energy.Graph.lattice(4, 4), sparse=True),
        jax.random.key(1),
    )
    call = key, machine, jax.tree.map(lambda p: 50 * p, machine.init(key)), 8, 20
    states = energy.sample(*call, mesh=mesh)
    assert mesh is None or states.sharding.shard_shape(states.shape) == (8 // mesh.size, 16)
    if mesh is not None and jax.process_count() == 1:
        check_a_batch_on_explicit_axes(key, mesh.size)
    energies = energy.anneal(*call, mesh=mesh).energies
    runs = [
        train(job, MOMENTUM, epochs=2, mesh=mesh, checkpoints=folder / job)
        for job in ("streams", "chains")
    ]
    sums = [states.sum(0), energies.mean()]
    return [*map(np.asarray, sums), *arrays_of(runs[0]), *arrays_of(runs[1])]


if __name__ == "__main__":
    job, folder, *rest = sys.argv[1:]
    folder = Path(folder)
    if job == "devices":
        devices, processes, process, port = map(int, rest)
        jax.config.update("jax_num_cpu_devices", devices)
        if processes > 1:
            address = f"127.0.0.1:{port}"
            jax.distributed.initialize(
                address,
                processes,
                process,
                coordinator_bind_address=address,
                cluster_detection_method="deactivate",
            )
        results = sample_and_train(folder, jax.make_mesh((jax.device_count(),), ("data",)))
        np.savez(folder / f"results-{process}.npz", *results)
