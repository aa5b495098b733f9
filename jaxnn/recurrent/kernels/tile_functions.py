"""Turning a function of one sequence's units into a function of a kernel's tiles.

A tile holds some of the units of several sequences, so only pointwise operations can act on it.
What depends on the parameters alone, such as picking a row of peepholes, may be anything: it is
computed before the kernel, which reads it as further tiles.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, jaxprs_in_params

from jaxnn.core import PyTree
from jaxnn.core.operations import CALLS, POINTWISE

# Mosaic GPU lacks these, or some of their forms.
_REWRITTEN: dict[str, Callable] = {
    "add_any": lambda x, y: x + y,
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "integer_pow": lambda x, y: math.prod([x if y > 0 else 1 / x] * abs(y), start=jnp.ones_like(x)),
    "log1p": lambda x, **_: jnp.log(1 + x),
    # A division would branch, and take several times as long as this.
    "logistic": lambda x, **_: jnp.square(jax.lax.rsqrt(1 + jnp.exp(-x))),
}
_REWRITTEN |= dict.fromkeys(("broadcast_in_dim", "copy", "stop_gradient"), lambda x, **_: x)
_COMPARISONS = "eq", "ge", "gt", "le", "lt", "sign"


class NotPointwiseError(ValueError):
    """The function mixes units, or uses an operation that a kernel lacks."""


class _Register(NamedTuple):
    """A value that only the kernel will know."""

    number: int


class TileFunction:
    """`function(*arguments)`, where every array in and out is `[units]`, for tiles of any shape.

    Attributes:
        fixed: arrays `[units]` that it needs besides its arguments, each as a tile too.
        has_jumps: whether it compares values, so that rounding them may change it by much.
    """

    def __init__(self, function: Callable, arguments: PyTree, units: int) -> None:
        traced, like = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self.fixed: list[Array] = []
        self.has_jumps = False
        self._units, self._structure = units, jax.tree.structure(like)
        self._steps: list[Callable[[list, Sequence], Array]] = []
        self._inputs = len(jax.tree.leaves(arguments))
        given = list(map(_Register, range(self._inputs)))
        self._results = list(map(self._operand, self._follow(traced.jaxpr, traced.consts, given)))

    def __call__(self, fixed: Sequence[Array], *arguments: PyTree) -> PyTree:
        registers = jax.tree.leaves(arguments)
        for step in self._steps:
            registers.append(step(registers, fixed))
        return jax.tree.unflatten(self._structure, [r(registers, fixed) for r in self._results])

    def _follow(self, jaxpr: Any, consts: Sequence, arguments: Sequence) -> list:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *arguments], strict=True))

        def read(variables: Sequence) -> list:
            return [v.val if isinstance(v, Literal) else values[v] for v in variables]

        for equation in jaxpr.eqns:
            operands = read(equation.invars)
            if equation.primitive.name.startswith(CALLS):
                (inner,) = jaxprs_in_params(equation.params)
                closed = equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
                results = self._follow(inner, getattr(closed, "consts", ()), operands)
            elif any(isinstance(operand, _Register) for operand in operands):
                results = [self._record(equation, operands)]
            else:
                with jax.ensure_compile_time_eval():
                    results = equation.primitive.bind(*operands, **equation.params)
                results = results if equation.primitive.multiple_results else [results]
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _record(self, equation: Any, operands: list) -> _Register:
        primitive, params = equation.primitive, equation.params
        if primitive.name not in POINTWISE or equation.outvars[0].aval.shape != (self._units,):
            raise NotPointwiseError(f"its gates use {primitive.name}, which is not pointwise")
        is_usual = equation.outvars[0].aval.dtype in (np.float32, np.bool_)
        if not is_usual or primitive.name == "reduce_precision":
            raise NotPointwiseError("its gates round, or count, where the kernel has only float32")
        self.has_jumps |= primitive.name in _COMPARISONS and not any(map(_is_infinite, operands))
        apply = _REWRITTEN.get(primitive.name, primitive.bind)
        readers = list(map(self._operand, operands))
        self._steps.append(lambda *known: apply(*(read(*known) for read in readers), **params))
        return _Register(self._inputs + len(self._steps) - 1)

    def _operand(self, value: Any) -> Callable[[list, Sequence], Array]:
        """How the kernel gets a value, from its registers and its fixed tiles."""
        if isinstance(value, _Register):
            return lambda registers, fixed: registers[value.number]
        dtype = jnp.result_type(value)
        if not isinstance(value, jax.core.Tracer) and len(numbers := np.unique(value)) == 1:
            return lambda registers, fixed: jnp.full(registers[0].shape, numbers.item(), dtype)
        self.fixed.append(jnp.broadcast_to(value, self._units).astype(jnp.float32))
        place = len(self.fixed) - 1
        return lambda registers, fixed: (
            fixed[place] != 0 if dtype == np.bool_ else fixed[place].astype(dtype)
        )


def _is_infinite(value: Any) -> bool:
    """Smooth functions such as softplus look out for infinities."""
    return not isinstance(value, _Register | jax.core.Tracer) and bool(np.isinf(value).all())
