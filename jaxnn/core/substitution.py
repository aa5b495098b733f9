"""A special kernel in the place of plain JAX, wherever nothing needs the plain form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxnn.core.devices import is_sharded_explicitly
from jaxnn.core.protocols import PyTree

# Its operands are the constants of `plain`, a jaxpr, and then the arguments of `special`.
_either = Primitive("substitution")
_either.multiple_results = True


def substitute(
    platform: str, plain: Callable[[], PyTree], special: Callable[..., PyTree], *arguments: PyTree
) -> PyTree:
    """`special(*arguments)` when compiled for one device of that platform, and else `plain()`.

    Derivatives and `vmap` also get `plain`. `special` may not close over a tracer, and is traced
    only where it is used.
    """
    traced, like = jax.make_jaxpr(plain, return_shape=True)()
    (leaves, structure), count = jax.tree.flatten(arguments), len(traced.consts)

    def on_leaves(*operands: Array) -> list[Array]:
        return jax.tree.leaves(special(*jax.tree.unflatten(structure, operands[count:])))

    options = {"special": on_leaves, "platform": platform, "in_turn": 0}
    results = _either.bind(*traced.consts, *leaves, plain=traced.jaxpr, **options)
    return jax.tree.unflatten(jax.tree.structure(like), results)


def in_turn_under_vmap(run: Callable[[], PyTree], most: float) -> PyTree:
    """`run()`. A `vmap` of up to `most` members takes them in turn, so they keep their kernels."""
    traced, like = jax.make_jaxpr(run, return_shape=True)()
    options = {"special": None, "platform": None, "in_turn": most}
    evaluate = _run_plain if traced.effects else _either.bind
    results = evaluate(*traced.consts, plain=traced.jaxpr, **options)
    return jax.tree.unflatten(jax.tree.structure(like), results)


def _run_plain(*operands: Array, plain: Any, **_: Any) -> list[Array]:
    count = len(plain.constvars)
    return jax.core.eval_jaxpr(plain, operands[:count])


def _lower(
    context: Any, *operands: Any, plain: Any, special: Callable, platform: str, **_: Any
) -> Any:
    # No kernel of ours knows how to share its work between devices.
    module = context.module_context
    fits = getattr(module.axis_context, "num_devices", 0) == 1 and {*module.platforms} == {platform}
    chosen = special if fits else functools.partial(_run_plain, plain=plain)
    return mlir.lower_fun(chosen)(context, *operands)


def _jvp(operands: Sequence, tangents: Sequence, *, plain: Any, **_: Any) -> tuple:
    directions = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_run_plain, plain=plain), tuple(operands), directions)


def _batch(operands: Sequence, axes: Sequence, *, plain: Any, in_turn: float, **_: Any) -> tuple:
    run = functools.partial(_run_plain, plain=plain)
    mapped = {i: jnp.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}
    if all(0 < len(a) <= in_turn for a in mapped.values()) and not is_sharded_explicitly(mapped):
        outputs = lax.map(lambda own: run(*(dict(enumerate(operands)) | own).values()), mapped)
    else:
        outputs = jax.vmap(run, tuple(axes))(*operands)
    return outputs, [0] * len(outputs)


_either.def_impl(_run_plain)
_either.def_abstract_eval(lambda *_, plain, **__: [result.aval for result in plain.outvars])
mlir.register_lowering(_either, _lower)
ad.primitive_jvps[_either] = _jvp
batching.primitive_batchers[_either] = _batch
