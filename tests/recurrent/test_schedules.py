"""The fast schedules against plain autodiff, under every transform and at awkward sizes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxnn import recurrent
from jaxnn.recurrent import GRU, LSTM, Elman, choose_schedule
from jaxnn.recurrent.fast import gated_scan, stepwise
from jaxnn.recurrent.fast.gate_derivatives import summed_gates
from tests.helpers import assert_close, normal, random_params
from tests.recurrent.cells import Peephole, name_of

FAST = ["stepwise", "hoisted"]


def loss_of(cell, schedule, **options):
    def loss(params, xs):
        state, ys = recurrent.unroll(cell, params, xs, schedule=schedule, **options)
        return (jnp.sin(ys).sum() + jnp.cos(jax.tree.leaves(state)[-1]).sum()) / len(xs)

    return loss


def grad(f):
    return jax.grad(f, (0, 1))


def push(f):
    return lambda *at: jax.jvp(f, at, jax.tree.map(jnp.cos, at))[1]


def total(f):
    return lambda *at: sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(f(*at)))


def pair(f):
    return lambda *at: jax.vmap(f)(*jax.tree.map(lambda a: jnp.stack([a, -a]), at))


def looped(f):
    return lambda params, xs: jax.lax.map(functools.partial(f, params), jnp.stack([xs, -xs])).sum()


TRANSFORMS = {
    "jvp": push,
    "jvp of jvp": lambda f: push(push(f)),
    "jvp of grad": lambda f: push(grad(f)),
    "grad of jvp": lambda f: grad(push(f)),
    "grad of grad": lambda f: grad(total(grad(f))),
    "vmap of grad": lambda f: pair(grad(f)),
    "grad of vmap": lambda f: grad(total(pair(f))),
    "grad of checkpoint": lambda f: grad(jax.checkpoint(f)),
    "grad of grad of scan": lambda f: grad(total(grad(looped(f)))),
    "transposed vjp": lambda f: lambda *at: jax.linear_transpose(jax.vjp(f, *at)[1], 1.0)(at),
    "hessian": lambda f: jax.hessian(f, 1),
}


@functools.cache
def transformed(name, schedule):
    cell = GRU(2, 3)
    flags = {"mask": normal(1, 2, 4) > -0.5, "reset": normal(2, 2, 4) > 0.5}
    run = jax.jit(TRANSFORMS[name](loss_of(cell, schedule, **flags)))
    return run(random_params(cell), normal(0, 2, 4, 2))


@pytest.mark.parametrize("schedule", FAST)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform_equals_the_plain_scan(name, schedule):
    assert_close(transformed(name, schedule), transformed(name, "plain"))


def test_forward_mode_multiplies_no_tangent_that_is_zero():
    cell = GRU(2, 3)
    params, xs = random_params(cell), normal(0, 2, 4, 2)

    def products(schedule):
        def run(state):
            return recurrent.unroll(cell, params, xs, state, schedule=schedule)[1]

        return jax.jit(push(run)).lower(normal(1, 2, 3)).as_text().count("dot_general")

    assert products("hoisted") == products("plain") + 2  # the forward pass runs apart


def test_two_orders_of_derivatives_equal_finite_differences(unroll, float64):
    cell = LSTM(2, 2)
    at = random_params(cell), normal(0, 3, 2).astype(float)
    check_grads(jax.jit(lambda params, xs: unroll(cell, params, xs)[1]), at, order=2)


@pytest.mark.parametrize("name", ["jvp", "grad of grad", "vmap of grad"])
def test_the_accelerator_path_lowers_for_cuda_and_is_right(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    cell = LSTM(2, 70)
    assert choose_schedule(cell, (64,)) == "hoisted"
    at = random_params(cell, scale=0.1), normal(0, 2, 6, 2)
    run = jax.jit(TRANSFORMS[name](loss_of(cell, None)))
    assert "stablehlo.while" in run.trace(*at).lower(lowering_platforms=("cuda",)).as_text()
    assert_close(run(*at), jax.jit(TRANSFORMS[name](loss_of(cell, "plain")))(*at), 1e-4)


def test_a_precision_asked_for_inside_the_loss_reaches_the_backward_pass(unroll):
    cell = GRU(2, 3)

    def loss(params, xs):
        with jax.default_matmul_precision("highest"):
            return unroll(cell, params, xs)[1].sum()

    with jax.default_matmul_precision("default"):
        text = jax.jit(grad(loss)).lower(random_params(cell), normal(0, 2, 4, 2)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) >= 5
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(("schedule", "module"), [("stepwise", stepwise), ("hoisted", gated_scan)])
def test_grad_takes_our_backward_pass(schedule, module, monkeypatch):
    calls, backpropagate = [], module.backpropagate
    spy = lambda *args, **options: calls.append(1) or backpropagate(*args, **options)  # noqa: E731
    monkeypatch.setattr(module, "backpropagate", spy)
    grad(loss_of(GRU(2, 9), schedule))(random_params(GRU(2, 9)), normal(0, 2, 4, 2))
    assert calls


def test_a_gate_function_can_be_debugged(unroll, capsys):
    class Chatty(Elman):
        def gates(self, *arguments):
            h = super().gates(*arguments)
            jax.debug.print("h is {}", h)
            return h

    unroll(Chatty(2, 3), random_params(Elman(2, 3)), normal(0, 4, 2))
    jax.effects_barrier()
    assert capsys.readouterr().out.count("h is") == 4


def test_on_a_cpu_the_schedule_follows_the_shapes(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert choose_schedule(LSTM(8, 32), ()) == "hoisted"
    assert choose_schedule(LSTM(8, 32), (4, 8)) == "stepwise"


def test_cells_that_differ_in_an_option_do_not_share_compiled_code():
    class Scaled(Elman):
        def __init__(self, scale):
            super().__init__(2, 3)
            self.scale = scale

        def gates(self, *arguments):
            return self.scale * super().gates(*arguments)

    params, x = random_params(Elman(2, 3)), normal(0, 1, 2)
    once, twice = (recurrent.unroll(Scaled(scale), params, x)[1] for scale in (1, 2))
    assert_close(twice, 2 * once)


def test_a_gated_cell_may_count_in_integers():
    class Counting(Elman):
        def initial_state(self, params, batch_shape):
            return super().initial_state(params, batch_shape), jnp.zeros(batch_shape, int)

        def gates(self, from_input, from_hidden, state, extra):
            return super().gates(from_input, from_hidden, state[0], extra), state[1] + 1

    def gradient(cell):
        loss = jax.grad(lambda params: recurrent.unroll(cell, params, normal(0, 4, 2))[1].sum())
        return loss(random_params(cell))

    assert_close(gradient(Counting(2, 3)), gradient(Elman(2, 3)))


def test_an_overridden_projection_is_honoured():
    class Squashed(GRU):
        def project_input(self, params, x):
            return super().project_input(params, jnp.tanh(x))

    params, xs = random_params(GRU(2, 3)), normal(0, 30, 4, 2)
    expected = recurrent.unroll(GRU(2, 3), params, np.tanh(xs))
    assert_close(recurrent.unroll(Squashed(2, 3), params, xs), expected)


def test_an_overridden_step_is_honoured():
    class Doubled(GRU):
        def step(self, params, state, x, key=None):
            state, y = super().step(params, state, x)
            return state, 2 * y

    params, xs = random_params(GRU(2, 3)), normal(0, 4, 2)
    doubled, usual = (recurrent.unroll(cell(2, 3), params, xs)[1] for cell in (Doubled, GRU))
    assert_close(doubled, 2 * usual)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [(LSTM(2, 3), [1, 1, 1, 1]), (GRU(2, 3), [1, 1, 0]), (Peephole(2, 3), [1, 0, 1])],
    ids=name_of,
)
def test_gates_that_add_their_projections_are_recognised(cell, expected):
    params = random_params(cell)
    assert summed_gates(cell, params, np.ones(2), cell.initial_state(params, ())) == expected


def test_new_values_do_not_compile_again(compilations):
    cell = LSTM(3, 7)
    params = random_params(cell)
    recurrent.unroll(cell, params, normal(0, 2, 5, 3), mask=normal(1, 2, 5) > 0)
    compilations.clear()
    recurrent.unroll(LSTM(3, 7), params, normal(2, 2, 5, 3), mask=normal(3, 2, 5) > 0)
    assert not compilations
