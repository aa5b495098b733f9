"""Compiling a loop of small steps, or a part of one step, into one CPU kernel.

XLA's CPU runtime launches each operation of a loop's body by itself, which costs far more than a
short vector operation does. From jax 0.12 on, XLA finds such loops and compiles each as a whole.
Before that it does so only for loops that are marked, and fails on a mark that it cannot honour.
"""

import functools
from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from jaxnn.core.operations import POINTWISE, operations_in
from jaxnn.core.protocols import PyTree
from jaxnn.core.substitution import substitute

_NEEDS_A_MARK = jax.__version_info__ < (0, 12)
_MOVES = {"concatenate", "dynamic_slice", "dynamic_update_slice", "empty", "empty2", "pad"}
_MOVES |= {"reshape", "slice", "split", "squeeze", "transpose"}
_TYPES = tuple(map(np.dtype, (bool, np.int32, np.int64, np.float32, np.float64)))


def in_one_kernel(loop: Callable[[], PyTree], updates: PyTree = None) -> PyTree:
    """`loop()`, with no launches inside it wherever XLA can manage that.

    `updates` are arrays that it returns with a part, and never the whole, written over.
    """
    if not _NEEDS_A_MARK or jax.default_backend() != "cpu":
        return loop()
    traced, like = jax.make_jaxpr(loop, return_shape=True)()
    jaxpr, consts = traced.jaxpr, traced.consts
    if all(map(_fits_in_a_kernel, operations_in(jaxpr))):
        in_place = set(map(id, jax.tree.leaves(updates)))
        marked = functools.partial(_with_the_mark, jaxpr, [id(c) not in in_place for c in consts])
        results = substitute("cpu", lambda: jax.core.eval_jaxpr(jaxpr, consts), marked, consts)
    else:
        results = jax.core.eval_jaxpr(jaxpr, consts)
    return jax.tree.unflatten(jax.tree.structure(like), results)


def _fits_in_a_kernel(operation: Any) -> bool:
    """XLA leaves products of two matrices, and sums, to a library that a kernel cannot call."""
    name, arrays = operation.primitive.name, [v.aval for v in operation.invars + operation.outvars]
    if any(getattr(array, "dtype", None) not in _TYPES or not array.size for array in arrays):
        return False
    if name == "dot_general":
        ((summed, _), _), (vector, matrix, _) = operation.params["dimension_numbers"], arrays
        return matrix.ndim == 2 and len(summed) == 1 and vector.size == vector.shape[summed[0]]
    if name == "reduce_sum":  # over a batch of one
        return arrays[0].size == arrays[1].size
    return name in POINTWISE or name in _MOVES


def _with_the_mark(jaxpr: Any, returned: list[bool], consts: list[Array]) -> list[Array]:
    # XLA aborts on a kernel with an argument that it does not use. So each is also a result, and
    # the barrier keeps XLA from putting a constant in its place. One that is updated in part is
    # surely used, and would have to be copied to be a result as well.
    call = jax.jit(lambda c: (jax.core.eval_jaxpr(jaxpr, c), list(compress(c, returned))))
    (first, *rest), _ = call(jax.lax.optimization_barrier(consts))
    return [set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *rest]
