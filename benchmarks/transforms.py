"""The LSTM and the sampler under JAX's other transforms, as a user would compose them."""

from collections.abc import Callable
from typing import Any

from benchmarks import gibbs
from benchmarks.harness import Case, Job, jax_job, normal, small_params
from benchmarks.recurrent import SHAPES, Shape, compiled, flax_cell

_NETWORKS = 4


def over_sequences(outputs: Callable, params: Any, xs: Any, batch_axis: int) -> Job:
    import jax

    return compiled(jax.vmap(outputs, (None, batch_axis), batch_axis), True, params, xs)


def over_networks(outputs: Callable, params: Any, xs: Any, batch_axis: int) -> Job:
    import jax

    stacked = jax.tree.map(lambda a: jax.numpy.stack([a] * _NETWORKS), params)
    return compiled(jax.vmap(outputs, (0, None)), True, stacked, xs)


def hessian_product(outputs: Callable, params: Any, xs: Any, batch_axis: int) -> Job:
    import jax

    def product(params: Any, direction: Any, xs: Any) -> Any:
        gradient = jax.grad(lambda at: (outputs(at, xs) ** 2).sum())
        return jax.jvp(gradient, (params,), (direction,))[1]

    return jax_job(jax.jit(product), params, params, xs)


def with_jaxnn(transform: Callable, shape: Shape) -> Job:
    from jaxnn.recurrent import LSTM, unroll

    cell, xs = LSTM(shape.inputs, shape.hidden), normal(shape.batch, shape.time, shape.inputs)
    return transform(lambda params, xs: unroll(cell, params, xs)[1], small_params(cell.init), xs, 0)


def with_flax(transform: Callable, shape: Shape) -> Job:
    from flax import linen

    layer, xs = linen.RNN(flax_cell("LSTM", shape.hidden), time_major=True), normal(*shape[:3])
    return transform(layer.apply, small_params(layer.init, xs[:1]), xs, 1)


def a_chain_for_each_key(units: tuple[int, ...], chains: int) -> Job:
    import jax

    from jaxnn import energy

    machine, params = gibbs.spin_glass(units)
    run = jax.vmap(lambda key, at: energy.sample(key, machine, at, 1, gibbs.SWEEPS), (0, None))
    return jax_job(jax.jit(run), jax.random.split(jax.random.key(0), chains), params)


_TRANSFORMS = {
    "LSTM mapped over sequences": over_sequences,
    "LSTM mapped over networks": over_networks,
    "LSTM Hessian product": hessian_product,
}
CASES = [
    *(
        Case(group, str(shape), (transform, shape), {"jaxnn": with_jaxnn, "Flax": with_flax})
        for group, transform in _TRANSFORMS.items()
        for shape in SHAPES
    ),
    *(
        Case(
            "Lattice mapped over keys",
            case.label,
            case.arguments,
            {"jaxnn": a_chain_for_each_key, "THRML": case.contenders["THRML"]},
        )
        for case in gibbs.CASES
        if case.group == "Lattice Gibbs"
    ),
]
