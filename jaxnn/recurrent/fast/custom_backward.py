"""A backward pass of our own that, unlike `jax.custom_vjp`, keeps every other transform.

`jax.custom_jvp` cannot serve either: under `vmap` inside `jit`, it assumes that a rule puts the
batch axis where the function does, and two different schedules need not.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxnn.core import PyTree

# Computes `fast(*arrays)`. It is differentiated and transposed as `slow`, the same function in
# plain JAX, unless it has a `jvp` or `transpose` rule of its own.
_shortcut = Primitive("shortcut")
_shortcut.multiple_results = True


def _evaluate(*args: Array, fast: Callable, **_: Any) -> list[Array]:
    return fast(*args)


def _types_and_effects(*args: Any, fast: Callable, **_: Any) -> tuple:
    traced = jax.make_jaxpr(fast)(*args)
    return traced.out_avals, traced.effects


def _jvp(args: Sequence, tangents: Sequence, *, slow: Callable, jvp: Any, **_: Any) -> tuple:
    args, tangents = tuple(args), tuple(map(ad.instantiate_zeros, tangents))
    return jvp(args, tangents) if jvp else jax.jvp(slow, args, tangents)


def _transpose(cotangents: Sequence, *args: Any, slow: Callable, transpose: Any, **_: Any) -> list:
    linear = list(map(ad.is_undefined_primal, args))
    at = [jnp.zeros_like(a.aval) if wanted else a for a, wanted in zip(args, linear, strict=True)]
    cotangents = list(map(ad.instantiate_zeros, cotangents))
    gradients = transpose(at, cotangents) if transpose else jax.vjp(slow, *at)[1](cotangents)
    return [g if wanted else None for g, wanted in zip(gradients, linear, strict=True)]


def _batch(args: Sequence, axes: Sequence, *, fast: Callable, slow: Callable, **_: Any) -> tuple:
    fast, slow = (jax.vmap(function, tuple(axes)) for function in (fast, slow))
    outputs = _shortcut.bind(*args, fast=fast, slow=slow, jvp=None, transpose=None)
    return outputs, [0] * len(outputs)


_shortcut.def_impl(_evaluate)
_shortcut.def_effectful_abstract_eval(_types_and_effects)
mlir.register_lowering(_shortcut, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_shortcut] = _jvp
ad.primitive_transposes[_shortcut] = _transpose
batching.primitive_batchers[_shortcut] = _batch


class Passes(NamedTuple):
    """Ways to compute one function of `(operands, flags)`. None may close over a tracer."""

    reference: Callable
    """`(operands, flags) -> outputs`, in plain JAX."""
    alone: Callable
    """As `forward`, for when no gradient is asked for."""
    forward: Callable
    """`(operands, flags) -> (outputs, saved)`."""
    backward: Callable
    """`(operands, flags, saved, d_outputs) -> d_operands`."""


def with_backward_pass(passes: Passes, operands: PyTree, flags: PyTree) -> PyTree:
    """`reference(operands, flags)`, computed by `forward` and back-propagated by `backward`.

    Forward mode, second derivatives and the gradient of a `vmap` differentiate `reference`.
    `operands` are arrays of floats, and `flags` are arrays that are not differentiated.
    """
    # The rules run later, perhaps outside the caller's `with jax.default_matmul_precision(...)`.
    as_called = jax.default_matmul_precision(jax.config.values["jax_default_matmul_precision"])
    reference, alone, forward, backward = map(as_called, passes)
    alone = jax.jit(alone)  # traced once for all its uses
    outputs_like = jax.eval_shape(alone, operands, flags)[0]

    def call(fast: Callable, slow: Callable, args: tuple, like: PyTree, **rules: Callable) -> Any:
        """Bind the primitive to functions of pytrees, whose result is structured as `like` is."""
        leaves, structure = jax.tree.flatten(args)

        def flat(function: Callable) -> Callable:
            return lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

        results = _shortcut.bind(
            *leaves, fast=flat(fast), slow=flat(slow), **{"jvp": None, "transpose": None} | rules
        )
        return _shaped_like(like, results)

    def push(operands: PyTree, flags: PyTree, saved: PyTree, direction: PyTree) -> PyTree:
        return jax.jvp(lambda at: reference(at, flags), (operands,), (direction,))[1]

    def pull(operands: PyTree, flags: PyTree, saved: PyTree, d_outputs: PyTree) -> PyTree:
        return jax.vjp(lambda at: reference(at, flags), operands)[1](d_outputs)[0]

    inputs_like = _skeleton((operands, flags))

    def jvp(leaves: Sequence, tangents: Sequence) -> tuple[list, list]:
        inputs, (direction, _) = (_shaped_like(inputs_like, a) for a in (leaves, tangents))
        # A second derivative goes through `reference`, where no record has to be differentiated.
        outputs, saved = forward(*jax.lax.stop_gradient(inputs))
        outputs = call(lambda a, _: a, lambda _, a: reference(*a), (outputs, inputs), outputs)
        args = (*inputs, saved, direction)
        args_like = _skeleton(args)

        def transpose(leaves: Sequence, cotangents: Sequence) -> list:
            *known, direction = _shaped_like(args_like, leaves)
            d_outputs = _shaped_like(outputs_like, cotangents)
            gradient = call(backward, pull, (*known, d_outputs), direction)
            return [None] * len(jax.tree.leaves(known)) + jax.tree.leaves(gradient)

        pushed = call(push, push, args, outputs_like, transpose=transpose)
        return jax.tree.leaves(outputs), jax.tree.leaves(pushed)

    return call(lambda *a: alone(*a)[0], reference, (operands, flags), outputs_like, jvp=jvp)


def _skeleton(tree: PyTree) -> PyTree:
    """The containers alone, which a rule can keep without keeping tracers."""
    return jax.tree.map(lambda _: 0, tree)


def _shaped_like(tree: PyTree, leaves: Sequence) -> PyTree:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)
