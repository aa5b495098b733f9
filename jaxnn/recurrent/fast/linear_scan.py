"""The fast ways to run a linear cell through time."""

import jax.numpy as jnp
from jax import Array, lax

from jaxnn.core.arrays import select, zero_masked
from jaxnn.recurrent.linear import LinearCell
from jaxnn.recurrent.plain_scan import Flags, Operands


def linear_scan(
    cell: LinearCell, schedule: str, operands: Operands, flags: Flags
) -> tuple[Array, Array]:
    """What `plain_scan` returns, with the coefficients of all steps computed at once."""
    params, xs, state, restart = operands
    a, b = (part.astype(state.dtype) for part in cell.coefficients(params, xs))
    # A masked step is the map h → h, and a step after a reset is a constant.
    a, b = select(flags.mask, (a, b), (jnp.ones_like(a), jnp.zeros_like(b)))
    if flags.reset is not None:
        a, b = select(flags.reset, (jnp.zeros_like(a), a * restart[None] + b), (a, b))

    if schedule == "parallel":
        a, b = lax.associative_scan(_compose, (a, b))
        hs = a * state[None] + b
    else:
        _, hs = lax.scan(lambda h, now: (now[0] * h + now[1],) * 2, state, (a, b))
    return hs[-1], zero_masked(flags.mask, hs)


def _compose(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
    """Two steps of the form `h → a ⊙ h + b` make one of the same form."""
    return then[0] * first[0], then[0] * first[1] + then[1]
