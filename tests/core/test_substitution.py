import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn.core.substitution import in_turn_under_vmap
from tests.helpers import assert_close, normal


def waves(x, scale):
    return in_turn_under_vmap(lambda: {"wave": jnp.sin(scale * x)}, most=3)["wave"]


@pytest.mark.parametrize(("members", "in_turn"), [(0, False), (3, True), (4, False)])
def test_few_members_take_turns_with_the_same_values_and_gradients(members, in_turn):
    xs, mapped = normal(0, 5, members), jax.jit(jax.vmap(waves, (1, None), 1))
    assert ("while" in mapped.lower(xs, 2.0).as_text()) == in_turn
    np.testing.assert_allclose(mapped(xs, 2.0), np.sin(2 * xs), atol=1e-6)
    slope = jax.grad(lambda scale: mapped(xs, scale).sum())(2.0)
    assert_close(slope, (xs * np.cos(2 * xs)).sum())


def test_a_function_that_prints_still_does(capsys):
    def chatty(x):
        return in_turn_under_vmap(lambda: jax.debug.print("x is {}", x), most=3)

    jax.jit(jax.vmap(chatty))(np.arange(2))
    jax.effects_barrier()
    assert capsys.readouterr().out.count("x is") == 2
