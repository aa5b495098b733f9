"""Recurrent layers from PyTorch."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import Cell, PyTree
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, GatedParams, Stack


def from_torch(module: Any) -> tuple[Cell, PyTree]:
    """The layer and a copy of the parameters of a `torch.nn.RNN`, `LSTM` or `GRU`.

    Several layers become a `Stack`, and two directions a `Bidirectional`. `unroll` always takes
    `[..., time, inputs]`, whatever the module's `batch_first`. A module without biases gets biases
    of zero.
    """
    import torch

    if not isinstance(module, torch.nn.RNN | torch.nn.LSTM | torch.nn.GRU):
        raise TypeError(f"Expected a torch.nn.RNN, LSTM or GRU, got {type(module).__name__}.")
    if module.proj_size:
        raise ValueError(
            f"proj_size={module.proj_size} is not supported: our LSTM has no projection."
        )

    layers, params = zip(*(_layer(module, i) for i in range(module.num_layers)), strict=True)
    if module.num_layers == 1:
        return layers[0], params[0]
    return Stack(layers, dropout=module.dropout), params


def _layer(module: Any, depth: int) -> tuple[Cell, PyTree]:
    cell, params = _cell(module, f"l{depth}")
    if not module.bidirectional:
        return cell, params
    backward_cell, backward_params = _cell(module, f"l{depth}_reverse")
    return Bidirectional(cell, backward_cell), (params, backward_params)


def _cell(module: Any, suffix: str) -> tuple[Cell, GatedParams]:
    def copy(name: str) -> Array:
        tensor = getattr(module, f"{name}_{suffix}").detach().cpu()
        dtype = jax.dtypes.canonicalize_dtype(jnp.dtype(str(tensor.dtype).removeprefix("torch.")))
        return jnp.array(tensor.double().numpy().T, dtype)  # NumPy has no bfloat16 of PyTorch's

    input_weights, hidden_weights = copy("weight_ih"), copy("weight_hh")
    zeros = jnp.zeros_like(input_weights[0])
    bias, hidden_bias = (copy("bias_ih"), copy("bias_hh")) if module.bias else (zeros, zeros)
    sizes = len(input_weights), len(hidden_weights)
    if module.mode == "GRU":
        # The candidate's hidden bias sits inside the reset gate, so the two cannot be added.
        return GRU(*sizes), GatedParams(input_weights, hidden_weights, bias, hidden_bias)
    params = GatedParams(input_weights, hidden_weights, bias + hidden_bias)
    if module.mode == "LSTM":
        return LSTM(*sizes), params
    return Elman(*sizes, jax.nn.relu if module.nonlinearity == "relu" else jnp.tanh), params
