"""Recurrent layers from Flax Linen, and ours as Linen modules."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.feedforward import Dense, DenseParams, Embedding, EmbeddingParams
from jaxnn.recurrent import GRU, LSTM, Bidirectional, Elman, GatedParams, Reversed, Stack


def as_linen(layer: Any, name: str | None = None) -> Any:
    """A Linen module around any of our models, whose parameters it keeps as `"params"/"layer"`.

    Calling it is `unroll(layer, params, ...)`, or `layer.apply(params, ...)` for a model with that
    method. If Linen has a `"dropout"` stream, the key comes from there.

    >>> module, xs = as_linen(GRU(3, 8)), jnp.ones((2, 5, 3))
    >>> state, ys = module.apply(module.init(jax.random.key(0), xs), xs)
    >>> ys.shape
    (2, 5, 8)
    """
    from jaxnn.interop.linen_module import Wrapped  # late, because Linen is slow to import

    return Wrapped(layer, name=name)


def from_flax(module: Any, variables: Mapping[str, Any]) -> tuple[Any, PyTree]:
    """The layer and parameters of a Linen module, given what its `init` returned.

    It takes `SimpleCell`, `LSTMCell`, `OptimizedLSTMCell`, `GRUCell`, `RNN`, `Bidirectional`,
    `Embed`, `Dense` and a `Sequential` of them. Linen's LSTM carries `(c, h)`, and ours `(h, c)`.

    >>> from flax import linen
    >>> module = linen.RNN(linen.GRUCell(8))
    >>> from_flax(module, module.init(jax.random.key(0), jnp.ones((1, 5, 3))))[0]
    GRU(inputs=3, hidden=8)
    """
    from flax import linen

    if not isinstance(module, linen.Module):
        raise TypeError(f"Expected a Linen module, got {type(module).__name__}.")
    return _convert(module.bind(variables if "params" in variables else {"params": variables}))


def _convert(module: Any) -> tuple[Any, PyTree]:
    from flax import linen

    kind = type(module)
    if kind is linen.Sequential:
        layers, params = zip(*map(_convert, module.layers), strict=True)
        return Stack(layers), params
    if kind is linen.Bidirectional:
        _refuse(module, "merge_fn", module.merge_fn is not linen.Bidirectional.merge_fn)
        (ahead, first), (back, second) = map(
            _convert_rnn, (module.forward_rnn, module.backward_rnn)
        )
        return Bidirectional(ahead, back), (first, second)
    if kind is linen.RNN:
        _refuse(module, "reverse without keep_order", module.reverse and not module.keep_order)
        layer, own = _convert_rnn(module)
        return (Reversed(layer), (own,)) if module.reverse else (layer, own)

    cells = linen.SimpleCell, linen.LSTMCell, linen.OptimizedLSTMCell, linen.GRUCell
    if kind not in (*cells, linen.Embed, linen.Dense):
        raise TypeError(f"from_flax has no counterpart of {getattr(module, '__name__', kind)}.")
    _refuse(module, "dtype", module.dtype not in (None, module.param_dtype))
    try:
        weights = jax.tree.map(jnp.array, linen.meta.unbox(module.variables["params"]))
        if kind is linen.Embed:
            return Embedding(*weights["embedding"].shape), EmbeddingParams(weights["embedding"])
        if kind is linen.Dense:
            return Dense(*weights["kernel"].shape), _side_by_side(weights)
        return _convert_cell(module, weights)
    except KeyError as error:
        raise ValueError(
            f"variables lacks {error} for the {kind.__name__}. Pass what this module's init "
            "returned or, for a part of a larger model, the cell and its own parameters."
        ) from error


def _convert_rnn(module: Any) -> tuple[Any, PyTree]:
    from flax import linen

    if type(module) is not linen.RNN:
        raise TypeError(f"from_flax has no counterpart of {type(module)} as a direction.")
    return _convert(module.cell)


def _convert_cell(module: Any, weights: Mapping[str, Any]) -> tuple[Any, GatedParams]:
    start = module.initialize_carry(jax.random.key(0), (1,))
    _refuse(module, "carry_init", any(leaf.any() for leaf in jax.tree.leaves(start)))
    kind = type(module).__name__
    gates = {"SimpleCell": [""], "GRUCell": list("rzn")}.get(kind, list("ifgo"))
    x, h = (_side_by_side(*(weights[side + gate] for gate in gates)) for side in "ih")
    sizes = len(x.weights), module.features
    params = GatedParams(x.weights, h.weights, x.bias + h.bias)
    if kind == "SimpleCell":
        _refuse(module, "residual", module.residual)
        return Elman(*sizes, module.activation_fn), params
    options = {"activation": module.activation_fn, "gate_activation": module.gate_fn}
    if kind == "GRUCell":
        return GRU(*sizes, **options), params.replace(bias=x.bias, hidden_bias=h.bias)
    return LSTM(*sizes, **options), params


def _side_by_side(*layers: Mapping[str, Array]) -> DenseParams:
    biases = [layer.get("bias", jnp.zeros_like(layer["kernel"][0])) for layer in layers]
    return DenseParams(jnp.hstack([layer["kernel"] for layer in layers]), jnp.hstack(biases))


def _refuse(module: Any, option: str, is_set: bool) -> None:
    if is_set:
        raise ValueError(f"jaxnn cannot represent the {option} of this {type(module).__name__}.")
