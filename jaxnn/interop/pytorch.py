"""Recurrent layers from PyTorch."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.recurrent import GRU, LSTM, Elman, GatedCell, GatedParams

_ONLY_SUPPORTED_VALUE = {"num_layers": 1, "bidirectional": False, "proj_size": 0}


def from_torch(module: Any) -> tuple[GatedCell, GatedParams]:
    """The cell and a copy of the parameters of a one-layer `torch.nn.RNN`, `LSTM` or `GRU`.

    `unroll` always takes `[..., time, inputs]`, whatever the module's `batch_first`. A module
    without biases gets biases of zero.
    """
    import torch

    if not isinstance(module, torch.nn.RNN | torch.nn.LSTM | torch.nn.GRU):
        raise TypeError(f"Expected a torch.nn.RNN, LSTM or GRU, got {type(module).__name__}.")
    for option, supported in _ONLY_SUPPORTED_VALUE.items():
        if getattr(module, option) != supported:
            raise ValueError(
                f"{option}={getattr(module, option)} is not supported: from_torch takes a single "
                "layer, in one direction, without projection."
            )

    def copy(name: str) -> Array:
        tensor = getattr(module, f"{name}_l0").detach().cpu()
        dtype = jax.dtypes.canonicalize_dtype(jnp.dtype(str(tensor.dtype).removeprefix("torch.")))
        return jnp.array(tensor.double().numpy().T, dtype)  # NumPy has no bfloat16 of PyTorch's

    input_weights, hidden_weights = copy("weight_ih"), copy("weight_hh")
    zeros = jnp.zeros_like(input_weights[0])
    bias, hidden_bias = (copy("bias_ih"), copy("bias_hh")) if module.bias else (zeros, zeros)
    sizes = module.input_size, module.hidden_size
    if isinstance(module, torch.nn.GRU):
        # The candidate's hidden bias sits inside the reset gate, so the two cannot be added.
        return GRU(*sizes), GatedParams(input_weights, hidden_weights, bias, hidden_bias)
    params = GatedParams(input_weights, hidden_weights, bias + hidden_bias)
    if isinstance(module, torch.nn.LSTM):
        return LSTM(*sizes), params
    return Elman(*sizes, jax.nn.relu if module.nonlinearity == "relu" else jnp.tanh), params
