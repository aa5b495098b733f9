"""A backward pass of our own that, unlike `jax.custom_vjp`, keeps every other transform.

`jax.custom_jvp` cannot serve either: under `vmap` inside `jit`, it assumes that a rule puts the
batch axis where the function does, and two different schedules need not.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxnn.core import PyTree

# Computes `fast(*arrays)`. It is differentiated and transposed as `slow`, the same function in
# plain JAX, unless it has a `jvp`, `transpose` or `batch` rule of its own.
_shortcut = Primitive("shortcut")
_shortcut.multiple_results = True
_NO_RULES = {"jvp": None, "transpose": None, "batch": None}


def _evaluate(*args: Array, fast: Callable, **_: Any) -> list[Array]:
    return fast(*args)


def _types_and_effects(*args: Any, fast: Callable, **_: Any) -> tuple:
    traced = jax.make_jaxpr(fast)(*args)
    return traced.out_avals, traced.effects


def _jvp(args: Sequence, tangents: Sequence, *, slow: Callable, jvp: Any, **_: Any) -> tuple:
    moves = [not isinstance(t, ad.Zero) and t.dtype != jax.dtypes.float0 for t in tangents]
    direction = list(compress(tangents, moves))
    if jvp:
        return jvp(args, moves, direction)
    function, at = _restricted(slow, args, moves)
    return jax.jvp(function, (at,), (direction,))


def _restricted(function: Callable, args: Sequence, moves: Sequence[bool]) -> tuple[Callable, list]:
    """A function of only the arguments that move, so no work goes to the others; and those."""
    return lambda new: function(*_replaced(args, moves, new)), list(compress(args, moves))


def _replaced(values: Sequence, where: Sequence[bool], new: Sequence) -> list:
    remaining = iter(new)
    return [next(remaining) if here else old for old, here in zip(values, where, strict=True)]


def _transpose(cotangents: Sequence, *args: Any, slow: Callable, transpose: Any, **_: Any) -> list:
    linear = list(map(ad.is_undefined_primal, args))
    zeros = [ad.instantiate_zeros(ad.Zero(a.aval)) for a in compress(args, linear)]
    at = _replaced(args, linear, zeros)
    cotangents = list(map(ad.instantiate_zeros, cotangents))
    gradients = transpose(at, cotangents) if transpose else jax.vjp(slow, *at)[1](cotangents)
    return [g if wanted else None for g, wanted in zip(gradients, linear, strict=True)]


def _batch(args: Sequence, axes: Sequence, *, fast: Any, slow: Any, batch: Any, **_: Any) -> tuple:
    outputs = batch(args, axes) if batch else []
    if not outputs:  # no rule, or one that declines
        fast, slow = (jax.vmap(function, tuple(axes)) for function in (fast, slow))
        outputs = _shortcut.bind(*args, fast=fast, slow=slow, **_NO_RULES)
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

    def mapped(self, is_mapped: tuple[PyTree, PyTree]) -> "Passes":
        """The passes under `vmap`, over the first axis of these operands and flags."""
        axes = jax.tree.map(lambda own: 0 if own else None, is_mapped)

        def backward(*args: PyTree) -> PyTree:
            each = jax.vmap(self.backward, (*axes, 0, 0))(*args)
            return jax.tree.map(lambda d, own: d if own else d.sum(0), each, is_mapped[0])

        mapped = partial(jax.vmap, in_axes=axes)
        return Passes(mapped(self.reference), mapped(self.alone), mapped(self.forward), backward)


def with_backward_pass(
    passes: Passes, operands: PyTree, flags: PyTree, under_vmap: Callable = lambda *_: None
) -> PyTree:
    """`reference(operands, flags)`, computed by `forward` and back-propagated by `backward`.

    Forward mode and second derivatives differentiate `reference`. `operands` are arrays of floats,
    and `flags` are arrays that are not differentiated.

    `under_vmap((operands, flags), is_mapped)` gives the outputs of a `vmap`, whose axis comes first
    in all that has it. Where it gives `None`, the gradient of that `vmap` is `reference`'s.
    """
    # The rules run later, perhaps outside the caller's `with jax.default_matmul_precision(...)`.
    as_called = jax.default_matmul_precision(jax.config.values["jax_default_matmul_precision"])
    reference, alone, forward, backward = map(as_called, passes)
    alone = jax.jit(alone)  # traced once for all its uses
    outputs_like = jax.eval_shape(alone, operands, flags)[0]
    inputs_like = _skeleton((operands, flags))

    def jvp(leaves: Sequence, moves: Sequence[bool], direction: list) -> tuple[list, list]:
        def restricted(inputs: tuple) -> tuple[Callable, list]:
            function = partial(_on_leaves, reference, inputs_like)
            return _restricted(function, jax.tree.leaves(inputs), moves)

        def push(inputs: tuple, saved: PyTree, direction: list) -> list:
            function, at = restricted(inputs)
            return jax.jvp(function, (at,), (direction,))[1]

        def pull(inputs: tuple, saved: PyTree, d_outputs: list) -> list:
            return jax.vjp(*restricted(inputs))[1](d_outputs)[0]

        def pull_fast(inputs: tuple, saved: PyTree, d_outputs: list) -> list:
            gradient = backward(*inputs, saved, _shaped_like(outputs_like, d_outputs))
            return list(compress(jax.tree.leaves(gradient), moves))

        inputs = _shaped_like(inputs_like, leaves)
        # A second derivative goes through `reference`, where no record has to be differentiated.
        outputs, saved = forward(*jax.lax.stop_gradient(inputs))
        outputs = _call(lambda a, _: a, lambda _, a: reference(*a), (outputs, inputs))
        args = inputs, saved, direction
        args_like = _skeleton(args)

        def transpose(leaves: Sequence, d_outputs: list) -> list:
            *known, _ = _shaped_like(args_like, leaves)
            gradient = _call(pull_fast, pull, (*known, d_outputs))
            return [None] * len(jax.tree.leaves(known)) + gradient

        return outputs, _call(push, push, args, transpose=transpose)

    def batch(leaves: Sequence, axes: Sequence) -> list:
        pairs = zip(leaves, axes, strict=True)
        moved = [leaf if axis is None else jnp.moveaxis(leaf, axis, 0) for leaf, axis in pairs]
        is_mapped = [axis is not None for axis in axes]
        given = (_shaped_like(inputs_like, values) for values in (moved, is_mapped))
        return jax.tree.leaves(as_called(under_vmap)(*given))

    outputs = _call(lambda *a: alone(*a)[0], reference, (operands, flags), jvp=jvp, batch=batch)
    return _shaped_like(outputs_like, outputs)


def _call(fast: Callable, slow: Callable, args: tuple, **rules: Callable) -> list[Array]:
    """Bind the primitive to functions of pytrees. Returns the leaves of the result."""
    fast, slow = (partial(_on_leaves, function, _skeleton(args)) for function in (fast, slow))
    return _shortcut.bind(*jax.tree.leaves(args), fast=fast, slow=slow, **_NO_RULES | rules)


def _on_leaves(function: Callable, args_like: tuple, *leaves: Array) -> list[Array]:
    return jax.tree.leaves(function(*_shaped_like(args_like, leaves)))


def _skeleton(tree: PyTree) -> PyTree:
    """The containers alone, which a rule can keep without keeping tracers."""
    return jax.tree.map(lambda _: 0, tree)


def _shaped_like(tree: PyTree, leaves: Sequence) -> PyTree:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)
