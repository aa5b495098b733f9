"""A backward pass of our own that, unlike `jax.custom_vjp`, keeps every other transform."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxnn.core import PyTree

# The linear map from input tangents to output tangents. It is evaluated, differentiated and
# batched as `push`; only when reverse mode transposes it does `pull` run instead.
_tangent_map = Primitive("tangent_map")
_tangent_map.multiple_results = True


def _evaluate(*args: Array, push: Callable, **_: Any) -> list[Array]:
    return push(*args)


def _output_types(*args: Any, push: Callable, out_types: Sequence, **_: Any) -> list:
    return list(out_types)


def _differentiate(args: Sequence, tangents: Sequence, *, push: Callable, **_: Any) -> tuple:
    return jax.jvp(push, tuple(args), tuple(map(ad.instantiate_zeros, tangents)))


def _batch(args: Sequence, axes: Sequence, *, push: Callable, **_: Any) -> tuple:
    outputs = jax.vmap(push, tuple(axes))(*args)
    return outputs, [0] * len(outputs)


def _transpose(cotangents: Sequence, *args: Any, pull: Callable, fixed: int, **_: Any) -> list:
    gradients = pull(args[:fixed], list(map(ad.instantiate_zeros, cotangents)))
    wanted = map(ad.is_undefined_primal, args[fixed:])
    return [None] * fixed + [g if w else None for g, w in zip(gradients, wanted, strict=True)]


_tangent_map.def_impl(_evaluate)
_tangent_map.def_abstract_eval(_output_types)
mlir.register_lowering(_tangent_map, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_tangent_map] = _differentiate
ad.primitive_transposes[_tangent_map] = _transpose
batching.primitive_batchers[_tangent_map] = _batch


def with_backward_pass(reference: Callable, forward: Callable, backward: Callable) -> Callable:
    """`reference(operands, flags)`, computed by `forward` and back-propagated by `backward`.

    Forward mode, second derivatives and the gradient of a `vmap` differentiate `reference`.
    None of the three functions may close over a tracer.

    Args:
        reference: `(operands, flags) -> outputs`, in plain JAX.
        forward: `(operands, flags) -> (outputs, saved)`.
        backward: `(operands, flags, saved, d_outputs) -> d_operands`.
    """

    @jax.custom_jvp
    def gradient(operands: PyTree, flags: PyTree, saved: PyTree, d_outputs: PyTree) -> PyTree:
        return backward(operands, flags, saved, d_outputs)

    @gradient.defjvp
    def second_derivative(primals: tuple, tangents: tuple) -> tuple:
        def reference_gradient(operands: PyTree, flags: PyTree, _: PyTree, d: PyTree) -> PyTree:
            return jax.vjp(lambda operands: reference(operands, flags), operands)[1](d)[0]

        return jax.jvp(reference_gradient, primals, tangents)

    @jax.custom_jvp
    def function(operands: PyTree, flags: PyTree) -> PyTree:
        return forward(operands, flags)[0]

    @function.defjvp
    def first_derivative(primals: tuple, tangents: tuple) -> tuple:
        outputs, saved = forward(*primals)
        fixed, fixed_tree = jax.tree.flatten((*primals, saved))
        linear, linear_tree = jax.tree.flatten(tangents[0])
        output_leaves, output_tree = jax.tree.flatten(outputs)
        count = len(fixed)

        def push(*args: Array) -> list[Array]:
            operands, flags, _ = jax.tree.unflatten(fixed_tree, args[:count])
            direction = jax.tree.unflatten(linear_tree, args[count:])
            _, tangent = jax.jvp(lambda at: reference(at, flags), (operands,), (direction,))
            return jax.tree.leaves(tangent)

        def pull(fixed: Sequence[Array], cotangents: list[Array]) -> list[Array]:
            d_outputs = jax.tree.unflatten(output_tree, cotangents)
            return jax.tree.leaves(gradient(*jax.tree.unflatten(fixed_tree, fixed), d_outputs))

        types = tuple(jax.typeof(leaf) for leaf in output_leaves)
        pushed = _tangent_map.bind(
            *fixed, *linear, push=push, pull=pull, fixed=count, out_types=types
        )
        return outputs, jax.tree.unflatten(output_tree, pushed)

    return function
