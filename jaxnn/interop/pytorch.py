"""Recurrent layers to and from PyTorch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core import Cell, PyTree
from jaxnn.core.checks import check_params
from jaxnn.core.extras import import_extra
from jaxnn.interop.refusals import check_exportable
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, GatedParams, LSTMExtra, Stack


def from_torch(module: Any) -> tuple[Cell, PyTree]:
    """The layer and a copy of the parameters of a `torch.nn.RNN`, `LSTM` or `GRU`.

    Several layers become a `Stack`, and two directions a `Bidirectional`. `unroll` always takes
    `[..., time, inputs]`, whatever the module's `batch_first`. A module without biases gets biases
    of zero.
    """
    torch = import_extra("torch", "torch")

    if not isinstance(module, torch.nn.RNN | torch.nn.LSTM | torch.nn.GRU):
        raise TypeError(f"Expected a torch.nn.RNN, LSTM or GRU, got {type(module).__name__}.")

    layers, params = zip(*(_layer(module, i) for i in range(module.num_layers)), strict=True)
    if module.num_layers == 1:
        return layers[0], params[0]
    return Stack(layers, dropout=module.dropout), params


def to_torch(layer: Cell, params: PyTree) -> Any:
    """A `torch.nn.RNN`, `LSTM` or `GRU` with a copy of the parameters, the inverse of `from_torch`.

    The module takes the batch first, and is in evaluation mode.
    """
    torch = import_extra("torch", "torch")

    levels = _levels(layer, params)
    cell, own = levels[0][0]
    options: dict[str, Any] = {"num_layers": len(levels), "bidirectional": len(levels[0]) == 2}
    if type(cell) is Elman:
        options["nonlinearity"] = "relu" if cell.activation is jax.nn.relu else "tanh"
    if cell.output_size != cell.hidden:
        options["proj_size"] = cell.output_size
    if isinstance(layer, Stack) and len(levels) > 1:
        options["dropout"] = layer.dropout
    kind = getattr(torch.nn, "RNN" if type(cell) is Elman else type(cell).__name__)
    # On the meta device nothing is drawn, so PyTorch's random stream stays where it was.
    module = kind(cell.inputs, cell.hidden, batch_first=True, device="meta", **options)
    module = module.to_empty(device="cpu").to(getattr(torch, str(own.bias.dtype)))

    tensors = {}
    for depth, level in enumerate(levels):
        for suffix, (_, own) in zip(("", "_reverse"), level, strict=False):
            arrays = {
                "weight_ih": own.input_weights,
                "weight_hh": own.hidden_weights,
                "bias_ih": own.bias,
                "bias_hh": jnp.zeros_like(own.bias) if own.hidden_bias is None else own.hidden_bias,
            }
            if own.extra is not None:
                arrays["weight_hr"] = own.extra.projection
            for name, array in arrays.items():
                tensors[f"{name}_l{depth}{suffix}"] = torch.tensor(np.asarray(array, float).T)
    module.load_state_dict(tensors)
    return module.eval()


def _levels(layer: Cell, params: PyTree) -> list[list[tuple[Any, GatedParams]]]:
    """The cells and their parameters, by depth and then by direction."""
    check_params(layer, params)
    if isinstance(layer, Stack):
        check_exportable(layer, "PyTorch", {Stack: ("layers", "dropout")})
    levels: list[list[tuple[Any, GatedParams]]] = [
        list(zip(part.parts, own, strict=True)) if type(part) is Bidirectional else [(part, own)]
        for part, own in (
            zip(layer.layers, params, strict=True)
            if isinstance(layer, Stack)
            else [(layer, params)]
        )
    ]
    first: Any = levels[0][0][0]
    for depth, level in enumerate(levels):
        for cell, _ in level:
            is_relu = getattr(cell, "activation", None) is jax.nn.relu
            allowed = {
                Elman: ("inputs", "hidden", *["activation"] * is_relu),
                LSTM: ("inputs", "hidden", "chrono", "projection"),
                GRU: ("inputs", "hidden", "chrono"),
            }
            check_exportable(cell, "PyTorch", allowed)
            inputs = first.output_size * len(level) if depth else first.inputs
            expected = inputs, len(levels[0]), _design(first)
            if (cell.inputs, len(level), _design(cell)) != expected:
                raise ValueError(
                    f"A PyTorch module's layers share their kind, size and directions, but {cell} "
                    f"does not follow {first}. Convert the layers one by one."
                )
    return levels


def _design(cell: Any) -> tuple:
    return type(cell), cell.hidden, cell.output_size, cell.activation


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
    sizes = len(input_weights), module.hidden_size
    if module.mode == "GRU":
        # The candidate's hidden bias sits inside the reset gate, so the two cannot be added.
        return GRU(*sizes), GatedParams(input_weights, hidden_weights, bias, hidden_bias)
    params = GatedParams(input_weights, hidden_weights, bias + hidden_bias)
    if module.proj_size:
        extra = LSTMExtra(projection=copy("weight_hr"))
        return LSTM(*sizes, projection=module.proj_size), params.replace(extra=extra)
    if module.mode == "LSTM":
        return LSTM(*sizes), params
    return Elman(*sizes, jax.nn.relu if module.nonlinearity == "relu" else jnp.tanh), params
