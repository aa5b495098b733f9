"""The fused recurrence against the plain scan in exact float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxnn import recurrent
from jaxnn.recurrent import GRU, LSTM, Elman, explain_schedule
from jaxnn.recurrent.kernels import fused_scan
from tests.helpers import normal
from tests.kernels import emulation
from tests.kernels.conftest import ON_A_GPU
from tests.recurrent.test_schedules import TRANSFORMS


class LearntStart(recurrent.GatedCell):
    """A user's cell with per-unit parameters that are mixed before they are used."""

    gate_count = 2

    def init(self, key):
        return super().init(key).replace(extra=jax.random.normal(key, (2, self.hidden)))

    def initial_state(self, params, batch_shape):
        return jnp.broadcast_to(jnp.tanh(params.extra[0]), (*batch_shape, self.hidden))

    def gates(self, from_input, from_hidden, h, extra):
        leak = jnp.broadcast_to(jax.nn.softmax(extra[1]), h.shape)
        keep = jnp.exp(-jax.nn.softplus(from_input[0] + from_hidden[0]) - leak)
        return keep * h + (1 - keep) * jnp.tanh(from_input[1] * (1 + from_hidden[1]))


class ManyStates(recurrent.GatedCell):
    gate_count = 4

    def initial_state(self, params, batch_shape):
        return (super().initial_state(params, batch_shape),) * 3

    def gates(self, from_input, from_hidden, state, extra):
        return jnp.tanh(sum(map(jnp.multiply, from_input, from_hidden))), *state[:2]


def problem(cell, time=4, batch=3, flagged=True, scale=1.0, **options):
    """A function from the schedule to a loss with its outputs, and that loss's arguments."""
    params = jax.jit(cell.init)(jax.random.key(0))
    state = jax.tree.map(lambda a: normal(3, *a.shape), cell.initial_state(params, (batch,)))
    if flagged:
        options |= {"mask": normal(1, batch, time) > -0.7, "reset": normal(2, batch, time) > 0.6}

    def loss_by(schedule):
        def loss(params, xs, state):
            outputs = recurrent.unroll(cell, params, xs, state, schedule=schedule, **options)
            return scale * sum(jnp.sin(a).sum() for a in jax.tree.leaves(outputs)), outputs

        return jax.grad(loss, (0, 1, 2), has_aux=True)

    return loss_by, (params, normal(0, batch, time, cell.inputs), state)


def worst_error(running, loss_by, arguments):
    with running():
        got = jax.block_until_ready(jax.jit(loss_by("fused"))(*arguments))
    with jax.default_matmul_precision("highest"):
        want = jax.jit(loss_by("plain"))(*arguments)
    pairs = zip(*(jax.tree.leaves(tree) for tree in (got, want)), strict=True)
    return np.max([relative_error(*pair) for pair in pairs])


def relative_error(got, want):
    got, want = np.float64(got), np.float64(want)
    return np.linalg.norm(got - want) / (np.linalg.norm(want) + 1e-300)


RUNS = {
    "LSTM, tiny loss": (LSTM(3, 64), {"flagged": False, "scale": 1e-8, "time": 5}),
    "GRU in reverse, huge loss": (GRU(3, 20), {"reverse": True, "scale": 1e4, "batch": 9}),
    "a cluster of three, with weights in shared memory": (LSTM(3, 130), {"time": 3}),
    "own cell": (LearntStart(3, 9), {}),
    "three parts of state": (ManyStates(3, 9), {}),
}


@pytest.mark.parametrize("name", RUNS)
def test_values_and_gradients_are_within_a_thousandth(name, running):
    cell, options = RUNS[name]
    # An error of only float32's size would mean that the scan ran instead.
    assert 1e-5 < worst_error(running, *problem(cell, **options)) < 1e-3


LONG_RUNS = {
    "long memories": (LSTM(8, 64, chrono=1000), {"time": 1000, "flagged": False}),
    "a cluster's width": (LSTM(8, 200, peepholes=True), {"time": 300, "scale": 1e-8}),
    "GRU": (GRU(8, 130), {"time": 500, "flagged": False, "scale": 1e4}),
    "two blocks": (LSTM(8, 100), {"time": 101, "batch": 27}),
    "six blocks": (GRU(8, 380), {"time": 50, "reverse": True}),
    "eight blocks": (LSTM(8, 512), {"time": 50, "flagged": False, "batch": 16}),
    "unbounded": (Elman(8, 64, jax.nn.softplus), {"time": 300, "flagged": False}),
}


@pytest.mark.parametrize("name", LONG_RUNS)
def test_rounding_stays_within_a_thousandth_over_long_sequences(name, running, monkeypatch):
    if not ON_A_GPU:
        monkeypatch.setattr(fused_scan, "run_loop", emulation.run_loop)
    cell, options = LONG_RUNS[name]
    assert 1e-5 < worst_error(running, *problem(cell, **options)) < 1e-3


def test_bfloat16_is_as_close_as_its_digits_allow(running):
    loss_by, arguments = problem(GRU(3, 20))
    arguments = jax.tree.map(lambda a: jnp.asarray(a, jnp.bfloat16), arguments)
    assert worst_error(running, loss_by, arguments) < 0.03


def test_the_scan_takes_over_beyond_the_range_of_float16(running):
    loss_by, (params, xs, state) = problem(Elman(3, 8, jax.nn.softplus), flagged=False)
    with running():
        gradients, (_, ys) = jax.jit(loss_by("fused"))(params, 1e6 * xs, state)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    want = recurrent.unroll(Elman(3, 8, jax.nn.softplus), params, 1e6 * xs, state)[1]
    assert np.linalg.norm(ys - want) < 1e-3 * np.linalg.norm(want)


@pytest.mark.parametrize("gain", [0.4, 2.5, 1e-7], ids=["fading", "exploding", "tiny weights"])
def test_a_gradient_keeps_its_digits_at_every_lag(gain, running):
    cell, time = Elman(2, 8, lambda z: z), 3 if gain < 0.1 else 40
    params = cell.init(jax.random.key(0))
    params = params.replace(hidden_weights=gain * np.roll(np.eye(8, dtype=np.float32), 1, 0))
    weights = normal(1, 2, 8) * np.float32([[1], [1e-12]])

    def by_lag(schedule):
        def loss(xs):
            return (weights * recurrent.unroll(cell, params, xs, schedule=schedule)[0]).sum()

        return jax.jit(jax.grad(loss))(jnp.zeros((2, time, 2))).reshape(-1, 2)

    with running():
        got = jax.block_until_ready(by_lag("fused"))
    with jax.default_matmul_precision("highest"):
        # Each step rounds the one weight the same way.
        assert 1e-5 < np.max([*map(relative_error, got, by_lag("plain"))]) < 5e-4 * time


def of_everything(z):
    smooth = jax.nn.gelu(z) + jax.nn.silu(z) + jax.nn.elu(z) + jax.nn.soft_sign(z) + z**-2
    rough = jnp.clip(z, -1, 1) + jnp.sign(z) + jax.lax.clamp(-z, z, z) + jax.nn.leaky_relu(z)
    flags = ((z > 0) & ~(z == 1)) | (z != 2)
    return smooth + rough + flags * jnp.sqrt(jnp.square(z) + 1) * jax.lax.rsqrt(jnp.log(z * z + 2))


@pytest.mark.parametrize("activation", [of_everything, jnp.ones_like])
def test_every_pointwise_operation_lowers_for_cuda(activation, kernels_in):
    loss_by, arguments = problem(Elman(3, 8, activation))
    arguments = jax.tree.map(lambda a: jnp.asarray(a, jnp.bfloat16), arguments)
    assert kernels_in(loss_by("fused"), *arguments) == 2


def test_float32_lowers_for_cuda_while_float64_is_enabled(kernels_in):
    loss_by, arguments = problem(GRU(3, 70))
    with jax.enable_x64(True):
        assert kernels_in(loss_by("fused"), *arguments) == 2


@pytest.mark.parametrize(
    "cell",
    [LSTM(3, 128, peepholes=True), LSTM(3, 512, peepholes=True), LearntStart(3, 9)],
    ids=repr,
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_both_kernels_lower_for_cuda(cell, dtype, kernels_in):
    loss_by, arguments = problem(cell)
    arguments = jax.tree.map(lambda a: jnp.asarray(a, dtype), arguments)
    assert kernels_in(loss_by("fused"), *arguments) == 2


@pytest.mark.parametrize("name", ["jvp", "grad of grad", "vmap of grad", "grad of vmap", "hessian"])
def test_other_transforms_lower_for_cuda(name, kernels_in):
    cell = Elman(2, 3)

    def loss(params, xs):
        return jnp.sin(recurrent.unroll(cell, params, xs, schedule="fused")[1]).sum()

    like = jax.eval_shape(cell.init, jax.random.key(0)), normal(0, 2, 4, 2)
    assert kernels_in(TRANSFORMS[name](loss), *like) == (name == "jvp")


def test_a_sharded_batch_and_the_default_take_the_scan(kernels_in):
    loss_by, (params, xs, state) = problem(Elman(2, 3), batch=2)
    assert kernels_in(loss_by(None), params, xs, state) == 0
    rows = NamedSharding(AbstractMesh((2,), ("rows",)), PartitionSpec("rows"))
    like = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), (params, state))
    sharded = jax.ShapeDtypeStruct(xs.shape, xs.dtype, sharding=rows)
    assert kernels_in(loss_by("fused"), like[0], sharded, like[1]) == 0


def test_what_rules_the_kernel_out_is_named():
    def explanation(cell):
        return explain_schedule(cell, jax.eval_shape(cell.init, jax.random.key(0)), (8,))

    assert "would run the kernel" in explanation(GRU(3, 8))
    assert "which is not pointwise" in explanation(LSTM(3, 8, layer_norm=True))
    assert "not one number a unit" in explanation(LSTM(3, 8, projection=4))
    assert "have a kink" in explanation(Elman(3, 8, jax.nn.relu))
    assert "have a kink" in explanation(GRU(3, 8, activation=jax.nn.hard_tanh))
    assert "only float32" in explanation(Elman(3, 8, lambda z: z + z.astype(int)))
    assert "fail on a lone sequence" in explanation(Elman(3, 8, lambda z: z[:, ::-1]))
    assert "no recurrent dropout" in explanation(GRU(3, 8, zoneout=0.1))
    with jax.default_matmul_precision("highest"):
        assert "more precision" in explanation(GRU(3, 8))
