import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
