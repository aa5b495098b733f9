"""One layer of a built-in cell: its outputs, or the gradient of Σy² by its parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.harness import Case, Job, jax_job, normal, small_params

GATES = {"LSTM": 4, "GRU": 3, "Elman": 1}
MODES = {"gradient": True, "forward": False}


class Shape(NamedTuple):
    time: int
    batch: int
    inputs: int
    hidden: int

    def __str__(self) -> str:
        return "T={} B={} I={} H={}".format(*self)

    def flops(self, gates: int, gradient: bool) -> int:
        """Both projections; and for the gradient, both again and the one that carries it back."""
        summed = 2 * self.inputs + 3 * self.hidden if gradient else self.inputs + self.hidden
        return 2 * self.time * self.batch * summed * gates * self.hidden


SHAPES = [
    Shape(636, 1, 11, 34),
    Shape(152, 6, 26, 48),
    Shape(79, 13, 38, 105),
    Shape(126, 32, 40, 150),
    Shape(60, 68, 81, 201),
    Shape(32, 70, 311, 567),
]


def with_jaxnn(kind: str, shape: Shape, gradient: bool) -> Job:
    from jaxnn import recurrent

    return unrolled(getattr(recurrent, kind)(shape.inputs, shape.hidden), shape, gradient)


def with_flax(kind: str, shape: Shape, gradient: bool) -> Job:
    return flax_unrolled(flax_cell(kind, shape.hidden), shape, gradient)


def with_equinox(kind: str, shape: Shape, gradient: bool) -> Job:
    import equinox
    import jax
    import jax.numpy as jnp

    def init(key: Any) -> Any:
        if kind == "Elman":  # it has no such cell
            return [equinox.nn.Linear(n, shape.hidden, key=key) for n in shape[2:]]
        return getattr(equinox.nn, f"{kind}Cell")(shape.inputs, shape.hidden, key=key)

    def outputs(cell: Any, xs: Any) -> Any:
        one = (lambda x, h: jnp.tanh(cell[0](x) + cell[1](h))) if kind == "Elman" else cell

        def step(state: Any, x: Any) -> tuple:
            state = jax.vmap(one)(x, state)
            return state, jax.tree.leaves(state)[0]

        zeros = jnp.zeros((shape.batch, shape.hidden))
        return jax.lax.scan(step, (zeros, zeros) if kind == "LSTM" else zeros, xs)[1]

    return compiled(outputs, gradient, small_params(init), normal(*shape[:3]))


def with_torch(kind: str, shape: Shape, gradient: bool) -> Job:
    import torch

    layer, xs = torch_layer(kind, shape), torch.tensor(normal(*shape[:3]))
    return torch_job(lambda: layer(xs)[0], gradient, list(layer.parameters()))


def unrolled(
    layer: Any,
    shape: Shape,
    gradient: bool,
    mask: Any = None,
    dtype: str = "float32",
    **options: Any,
) -> Job:
    import jax

    from jaxnn.recurrent import unroll

    def outputs(params: Any, xs: Any, mask: Any) -> Any:
        return unroll(layer, params, xs, mask=mask, **options)[1]

    arrays = small_params(layer.init), normal(shape.batch, shape.time, shape.inputs)
    return compiled(outputs, gradient, *jax.tree.map(lambda a: a.astype(dtype), arrays), mask)


def flax_cell(kind: str, hidden: int) -> Any:
    from flax import linen

    cells = {"LSTM": linen.OptimizedLSTMCell, "GRU": linen.GRUCell, "Elman": linen.SimpleCell}
    return cells[kind](hidden)


def flax_unrolled(cell: Any, shape: Shape, gradient: bool) -> Job:
    from flax import linen

    layer, xs = linen.RNN(cell, time_major=True), normal(*shape[:3])
    return compiled(layer.apply, gradient, small_params(layer.init, xs[:1]), xs)


def torch_layer(kind: str, shape: Shape, **options: Any) -> Any:
    import torch

    return getattr(torch.nn, kind.replace("Elman", "RNN"))(shape.inputs, shape.hidden, **options)


def compiled(outputs: Callable, gradient: bool, *arguments: Any) -> Job:
    import jax

    function = jax.grad(lambda *given: (outputs(*given) ** 2).sum()) if gradient else outputs
    return jax_job(jax.jit(function), *arguments)


def torch_job(outputs: Callable, gradient: bool, params: list) -> Job:
    import torch

    if gradient:
        return lambda: torch.autograd.grad((outputs() ** 2).sum(), params)
    return torch.inference_mode()(outputs)


_ALL = {"jaxnn": with_jaxnn, "Flax": with_flax, "Equinox": with_equinox, "PyTorch": with_torch}
CASES = [
    Case(f"{kind} {mode}", str(shape), (kind, shape, gradient), _ALL, shape.flops(gates, gradient))
    for mode, gradient in MODES.items()
    for kind, gates in GATES.items()
    for shape in SHAPES
]
