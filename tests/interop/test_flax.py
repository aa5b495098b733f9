import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from jaxnn import MLP, interop
from jaxnn.recurrent import GRU, Stack, unroll
from tests.helpers import assert_close, normal, random_like

XS, LENGTHS = normal(0, 3, 5, 3), np.array([5, 2, 3])
MASK = np.arange(5) < LENGTHS[:, None]


def variables_of(module, xs=XS):
    return random_like(jax.eval_shape(module.init, jax.random.key(0), xs))


def shared():
    both = nn.RNN(nn.GRUCell(4))
    return nn.Bidirectional(both, both)


MODULES = {
    "simple": lambda: nn.RNN(nn.SimpleCell(4, activation_fn=nn.relu)),
    "lstm": lambda: nn.RNN(nn.LSTMCell(4, gate_fn=nn.hard_sigmoid)),
    "reversed": lambda: nn.RNN(nn.GRUCell(4), reverse=True, keep_order=True),
    "both ways": lambda: nn.Bidirectional(nn.RNN(nn.OptimizedLSTMCell(4)), nn.RNN(nn.GRUCell(2))),
    "shared": shared,
}


@pytest.mark.parametrize("name", MODULES)
def test_ragged_outputs_equal_linens(name):
    module = MODULES[name]()
    variables = variables_of(module)
    _, ys = unroll(*interop.from_flax(module, variables), XS, mask=MASK)
    assert_close(ys[MASK], module.apply(variables, XS, seq_lengths=LENGTHS)[MASK])


def test_a_sequential_model_becomes_a_stack():
    module = nn.Sequential([nn.Embed(7, 3), nn.RNN(nn.GRUCell(4)), nn.Dense(7, use_bias=False)])
    tokens = np.array([[1, 6, 0, 3]])
    variables = variables_of(module, tokens)
    _, ys = unroll(*interop.from_flax(module, variables["params"]), tokens)
    assert_close(ys, module.apply(variables, tokens))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.RNN(nn.SimpleCell(4, residual=True)), "residual"),
        (nn.RNN(nn.GRUCell(4, carry_init=nn.initializers.ones)), "carry_init"),
        (nn.RNN(nn.GRUCell(4), reverse=True), "reverse without keep_order"),
        (nn.RNN(nn.GRUCell(4, dtype=jnp.bfloat16)), "dtype"),
        (nn.Bidirectional(nn.RNN(nn.GRUCell(4)), nn.RNN(nn.GRUCell(4)), jnp.add), "merge_fn"),
        (nn.RNN(nn.MGUCell(4)), "MGUCell"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_we_lack_is_refused_by_name(module, message):
    with pytest.raises((ValueError, TypeError), match=message):
        interop.from_flax(module, variables_of(module))


def test_another_modules_variables_are_named():
    with pytest.raises(ValueError, match="variables lacks 'ii'"):
        interop.from_flax(nn.RNN(nn.LSTMCell(4)), variables_of(nn.RNN(nn.GRUCell(4))))


def test_our_layers_train_inside_a_linen_model(key):
    stack, mlp = Stack([GRU(3, 4), GRU(4, 4)], dropout=0.5), MLP((4, 2))

    class Model(nn.Module):
        @nn.compact
        def __call__(self, xs):
            _, ys = interop.as_linen(stack, "body")(xs, mask=MASK)
            return interop.as_linen(mlp, "head")(ys).sum()

    def direct(variables):
        body, head = (variables["params"][name]["layer"] for name in ("body", "head"))
        return mlp.apply(head, unroll(stack, body, XS, mask=MASK)[1]).sum()

    variables = variables_of(Model())
    assert_close(jax.grad(Model().apply)(variables, XS), jax.grad(direct)(variables))
    assert Model().apply(variables, XS, rngs={"dropout": key}) != Model().apply(variables, XS)
