"""How ONNX names activations and orders gates."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

ACTIVATIONS: dict[str, Callable] = {
    "Relu": jax.nn.relu,
    "Sigmoid": jax.nn.sigmoid,
    "Softplus": jax.nn.softplus,
    "Softsign": jax.nn.soft_sign,
    "Tanh": jnp.tanh,
}

GATE_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}
"""Which of our gates stands at each of ONNX's places."""

PEEPHOLE_ORDER = [0, 2, 1]


def reorder(gates: np.ndarray, order: Sequence[int] | np.ndarray) -> np.ndarray:
    """Rearrange equal blocks along the first axis."""
    return gates.reshape(len(order), -1, *gates.shape[1:])[np.asarray(order)].reshape(gates.shape)
