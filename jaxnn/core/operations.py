"""What a traced function is made of."""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import jaxprs_in_params

POINTWISE = frozenset(
    """abs add add_any and broadcast_in_dim clamp convert_element_type copy div eq exp expm1 ge gt
    integer_pow le log log1p logistic lt max min mul ne neg not one_minus_square or reduce_precision
    rsqrt select_n sign sqrt square stop_gradient sub tanh""".split()  # noqa: SIM905
)
"""Operations whose result has each entry from the same entry of their operands."""

CALLS = "jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat", "checkpoint"
"""How the names start of operations that just call one function."""


def operations_in(jaxpr: Any) -> Iterator[Any]:
    """Every equation, with those that call other functions replaced by the equations of these."""
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith((*CALLS, "scan", "while")):
            for called in jaxprs_in_params(equation.params):
                yield from operations_in(called)
        else:
            yield equation
