import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn.recurrent import GRU, LSTM, Elman, FunctionCell, unroll
from tests.helpers import assert_close, normal, random_params
from tests.recurrent.cells import name_of


@pytest.mark.parametrize("cell", [Elman(3, 6), LSTM(3, 6), GRU(3, 6)], ids=name_of)
def test_each_gate_starts_orthogonal_and_unlike_the_others(cell, key):
    gates = np.split(np.asarray(cell.init(key).hidden_weights), cell.gate_count, axis=1)
    for gate in gates:
        assert_close(gate.T @ gate, np.eye(6))
    assert len({gate.tobytes() for gate in gates}) == cell.gate_count


def test_the_forget_gate_starts_open(key):
    cell = LSTM(3, 4)
    (_, c), _ = cell.step(cell.init(key), (jnp.zeros(4), jnp.ones(4)), jnp.zeros(3))
    assert_close(c, np.full(4, 1 / (1 + np.exp(-1))))


def running_sum(params, total, x):
    return total + x, total + x


def test_a_function_gets_masks_resets_and_reversal():
    xs = np.array([1.0, 2, 4, 8, 16])[:, None]
    flags = {"mask": np.array([1, 1, 0, 1, 1], bool), "reset": np.array([0, 0, 1, 0, 0], bool)}
    cell = FunctionCell(running_sum, state=1)
    assert unroll(cell, None, xs, **flags)[1].ravel().tolist() == [1, 3, 0, 8, 24]
    assert unroll(cell, None, xs, **flags, reverse=True)[1].ravel().tolist() == [3, 2, 0, 24, 16]


def test_a_function_may_keep_any_pytree_and_draw_at_each_step(key):
    def walk(scale, state, x, key):
        move = scale * jax.random.normal(key, x.shape)
        return {"steps": state["steps"] + 1}, {"move": move}

    cell = FunctionCell(walk, lambda _, batch: {"steps": jnp.zeros(batch, int)}, lambda key: 2.0)
    mask = np.arange(4)[None] < np.array([[4], [1]])
    state, ys = unroll(cell, cell.init(key), np.zeros((2, 4, 1)), mask=mask, key=key)
    assert state["steps"].tolist() == [4, 1]
    assert len(np.unique(ys["move"][0])) == 4


def test_padding_gives_no_nan_gradient_to_a_cell_that_divides_by_its_input():
    def direction(scale, total, x):
        return running_sum(None, total, scale * x / jnp.linalg.norm(x, axis=-1, keepdims=True))

    cell, xs = FunctionCell(direction, state=2), np.array([[0.0, 0], [3, 4], [np.nan, 0]])
    mask = np.array([False, True, False])
    assert_close(jax.grad(lambda s: unroll(cell, s, xs, mask=mask)[0].sum())(1.0), 1.4)


@dataclass
class Unhashable:
    init = initial_state = step = print


class ReturnsOutputToo(Elman):
    def gates(self, *arguments):
        return (super().gates(*arguments),) * 2


class KeepsADict(Elman):
    def initial_state(self, params, batch_shape):
        return {"h": super().initial_state(params, batch_shape)}


ELMAN = random_params(Elman(3, 4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"xs": np.zeros((2, 5), int)}, r"\[\.\.\., 3\], got \[2, 5\].*one-hot"),
        ({"xs": np.zeros(3)}, r"\[\.\.\., time, inputs\]"),
        ({"mask": np.ones((5, 2), bool)}, r"mask must have shape \[2, 5\]"),
        ({"mask": np.array([5, 3])}, "mask must be boolean.*lengths"),
        ({"reset": np.ones(5, bool)}, r"reset must have shape \[2, 5\]"),
        ({"state": (np.zeros((3, 4)),) * 2}, "batch of another size"),
        ({"state": np.zeros((2, 4))}, "state must be shaped"),
        ({"params": random_params(LSTM(3, 5))}, r"input_weights must have shape \[3, 16\]"),
        ({"params": {}}, "params must be like"),
        ({"schedule": "fast"}, "schedule must be one of"),
        ({"cell": running_sum}, "FunctionCell"),
        ({"cell": Unhashable()}, "frozen=True"),
        ({"cell": FunctionCell(running_sum, 3), "schedule": "hoisted"}, "needs a GatedCell"),
        ({"cell": FunctionCell(running_sum, lambda *_: jnp.zeros(3))}, "start with the batch"),
        ({"cell": FunctionCell(running_sum, lambda _, b: jnp.full((*b, 3), 0))}, "from floats"),
        ({"cell": ReturnsOutputToo(3, 4), "params": ELMAN}, "next state alone"),
        ({"cell": KeepsADict(3, 4), "params": ELMAN}, "tuple that starts with h"),
    ],
)
def test_errors_name_the_cause(change, message):
    call = {"cell": LSTM(3, 4), "params": random_params(LSTM(3, 4)), "xs": normal(0, 2, 5, 3)}
    with pytest.raises((ValueError, TypeError), match=message):
        unroll(**call | change)


def test_sizes_must_be_positive_integers():
    with pytest.raises(ValueError, match="hidden must be an integer of at least 1, got 0"):
        GRU(3, 0)


def test_init_has_no_batched_qr_decomposition_which_can_hang_a_cpu(key):
    init = jax.vmap(LSTM(3, 5, projection=4).init)
    lowered = jax.jit(init).trace(jax.random.split(key, 2)).lower(lowering_platforms=("cpu",))
    assert set(re.findall(r'geqrf.*?num_batch_dims = "(\d+)"', lowered.as_text())) == {"0"}
