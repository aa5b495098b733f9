import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn.core.arrays import put
from jaxnn.core.one_kernel import in_one_kernel
from tests.helpers import assert_close, normal

W = normal(0, 40, 40) / 6


def iterate(h, offset=0.5):
    # XLA folds a constant into the loop, and leaves its argument unused.
    offset = jnp.asarray(offset)
    return in_one_kernel(lambda: jax.lax.fori_loop(0, 3, lambda _, h: jnp.tanh(h @ W + offset), h))


@pytest.mark.parametrize(
    ("function", "shape", "fits"),
    [(iterate, (1, 40), True), (iterate, (9, 40), False), (jax.vmap(iterate), (9, 1, 40), False)],
    ids=["a vector", "a matrix", "vmap"],
)
def test_only_a_loop_that_can_be_one_kernel_is_marked(function, shape, fits, optimized):
    want = h = normal(1, *shape)
    for _ in range(3):
        want = np.tanh(want @ W + 0.5)
    assert_close(jax.jit(function)(h), want)
    needs_a_mark = jax.__version_info__ < (0, 12) and jax.default_backend() == "cpu"
    assert ("small_call" in jax.jit(function).lower(h).as_text()) == (fits and needs_a_mark)


def test_derivatives_pass_through():
    h, nudge = normal(1, 1, 40), 1e-2
    slope = (iterate(h, 0.5 + nudge).sum() - iterate(h, 0.5 - nudge).sum()) / (2 * nudge)
    assert_close(jax.grad(lambda offset: iterate(h, offset).sum())(0.5), slope, 1e-2)


def test_an_array_that_is_updated_in_part_is_not_copied(optimized):
    def fill(table):
        def step(row, table):
            return in_one_kernel(lambda: put(row, 0, table, jnp.full(7, row / 2)), updates=table)

        return jax.lax.fori_loop(0, len(table), step, table)

    table = jnp.zeros((99, 7))
    compiled = jax.jit(fill, donate_argnums=0).lower(table).compile()
    assert not re.search(r"f32\[99,7\]\S* copy\(", compiled.as_text())
    assert_close(compiled(table), np.tile(np.arange(99)[:, None] / 2, 7))
