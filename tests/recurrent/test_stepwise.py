"""Every choice that the CPU's schedule makes, forced on small cells, against the plain scan."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn.recurrent import GRU, LSTM, Elman, GatedCell, unroll
from jaxnn.recurrent.fast import stepwise
from jaxnn.recurrent.fast.batches import run_gated
from jaxnn.recurrent.fast.gate_derivatives import gate_use
from jaxnn.recurrent.fast.layouts import AlignedRows, Columns
from jaxnn.recurrent.noise import Elapsed, draw_noise
from jaxnn.recurrent.plain_scan import Flags, Operands, plain_scan
from tests.helpers import assert_close, normal, random_like, random_params
from tests.recurrent.cells import Peephole, name_of


def with_gates(function):
    class Own(GatedCell):
        gate_count = 2

        def gates(self, from_input, from_hidden, h, extra):
            return function(*from_input, *from_hidden, h)

    return Own(3, 5)


def operands_for(cell, batch, time):
    params = random_params(cell, scale=0.3)
    restart = cell.initial_state(params, (batch,))
    return Operands(params, normal(0, time, batch, cell.inputs), random_like(restart), restart)


def assert_equals_the_plain_scan(cell, batch, time, flagged=False):
    operands, flags = operands_for(cell, batch, time), Flags(None, None)
    if flagged:
        mask, reset = normal(1, time, batch) > -1, normal(2, time, batch) > 1
        rates = cell.recurrent_dropout, cell.zoneout
        noise = draw_noise(jax.random.key(0), operands.state, *rates, time, reset, Elapsed())
        flags = Flags(mask, reset, noise)

    def results(scan):
        def loss(operands):
            return sum(jnp.sin(a).sum() for a in jax.tree.leaves(scan(operands, flags))) / batch

        return jax.jit(lambda at: (scan(at, flags), jax.value_and_grad(loss)(at)))(operands)

    fast = functools.partial(run_gated, cell, "stepwise")
    assert_close(results(fast), results(functools.partial(plain_scan, cell)), 2e-5)


NOISY = LSTM(3, 5, projection=4, recurrent_dropout=0.3, zoneout=0.2)
CHOICES = {
    "columns": {"layout": Columns()},
    "rows": {},
    "recomputed": {"tapes": False, "layout": AlignedRows()},
}


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize(
    ("cell", "batch", "time", "flagged"),
    [
        (LSTM(3, 5), 20, 70, False),  # several chunks, of which the last two overlap
        (GRU(3, 5), 33, 41, True),
        (Peephole(3, 5), 33, 41, True),
        (NOISY, 20, 70, True),
        (Elman(3, 5), 700, 3, True),  # one step a chunk
    ],
    ids=name_of,
)
def test_chunks_and_layouts_equal_the_plain_scan(cell, batch, time, flagged, choice, monkeypatch):
    plan = stepwise._plan
    monkeypatch.setattr(stepwise, "_plan", lambda *of: plan(*of)._replace(**CHOICES[choice]))
    monkeypatch.setattr(stepwise, "_CHUNK_ENTRIES", 0)  # or such small cells would fit one chunk
    assert_equals_the_plain_scan(cell, batch, time, flagged)


@pytest.mark.parametrize("time", [1, 3])
def test_gates_may_leave_what_they_are_given_unused(time, optimized):
    # XLA aborts on a kernel with an argument that it does not read.
    assert_equals_the_plain_scan(with_gates(lambda a, b, c, d, h: jnp.tanh(a)), 4, time)


@pytest.mark.parametrize(
    ("gates", "only_adds"),
    [
        (lambda a, b, c, d, h: jnp.tanh(a + c) * (d + b), True),
        (lambda a, b, c, d, h: jnp.tanh(a + d) * (b + c), False),
        (lambda a, b, c, d, h: jnp.tanh(a + c) * (b - d), False),
        (lambda a, b, c, d, h: jnp.where(c > 0, jnp.tanh(a + c), b + d), False),
        (lambda a, b, c, d, h: c, False),
    ],
    ids=["sums", "crossed", "a difference", "a use that has no gradient", "returned"],
)
def test_projections_are_summed_only_if_the_gates_read_nothing_else(gates, only_adds):
    cell = with_gates(gates)
    assert gate_use(cell, operands_for(cell, 2, 3)).only_adds == only_adds
    assert_equals_the_plain_scan(cell, 2, 3)


@pytest.mark.parametrize("inputs", [3, 100], ids=["one product", "two"])
def test_summed_projections_keep_both_biases(inputs):
    class Biased(Elman):
        def init(self, key):
            return super().init(key).replace(hidden_bias=jnp.ones(self.hidden))

    assert_equals_the_plain_scan(Biased(inputs, 5), 2, 3)


def test_without_a_gradient_the_gates_need_no_derivative():
    def on_the_host(x):
        return jax.pure_callback(np.tanh, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    for kind in (Elman, LSTM):
        params, xs = random_params(kind(3, 5)), normal(0, 20, 4, 3)
        assert_close(
            *(unroll(kind(3, 5, activation=f), params, xs) for f in (on_the_host, jnp.tanh))
        )


def test_the_usual_shapes_take_the_intended_paths():
    def plan(cell, batch, time):
        return stepwise._plan(cell, operands_for(cell, batch, 1)._replace(xs=shaped(time, batch)))

    def shaped(time, batch):
        return jax.ShapeDtypeStruct((time, batch, 3), jnp.float32)

    assert type(plan(LSTM(3, 128), 32, 50).layout) is Columns
    assert type(plan(LSTM(3, 128), 48, 5).layout) is AlignedRows
    assert type(plan(LSTM(3, 512), 48, 5).layout) is Columns
    assert type(plan(LSTM(3, 128), 33, 50).layout) is AlignedRows
    assert plan(LSTM(3, 8), 4, 50).sums_projections
    assert not plan(GRU(3, 8), 4, 50).sums_projections


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads the CPU compiler's figures")
def test_a_long_run_of_a_small_cell_stores_little_but_its_states(optimized):
    cell, shape = LSTM(3, 64), (32, 4000, 3)
    gradient = jax.jit(jax.grad(lambda params, xs: (unroll(cell, params, xs)[1] ** 2).sum()))
    compiled = gradient.lower(random_params(cell), jax.ShapeDtypeStruct(shape, "float32")).compile()
    one_number_a_unit = 4 * 32 * 4000 * 64
    assert compiled.memory_analysis().temp_size_in_bytes < 3.5 * one_number_a_unit  # a tape has 7
