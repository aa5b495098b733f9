"""The kernel's loop and its rounding in plain JAX, for sizes that the interpreter cannot run."""

import jax
import jax.numpy as jnp


def run_loop(loop, weights, carry, fixed, inputs):
    """As `persistent_loop.run_loop`, with all units and sequences in one tile."""
    _, units, batch = carry.shape

    def by_time(planes):
        steps = jnp.moveaxis(planes.reshape(*planes.shape[:2], -1, batch), 2, 0)
        return jnp.tile(steps.astype(jnp.float32), (1, 1, units // planes.shape[1], 1))

    def step(before, now):
        shared, carry = before
        rounded = jnp.stack(shared).astype(weights.dtype).astype(jnp.float32)
        products = jnp.matmul(weights.astype(jnp.float32), rounded, precision="highest")
        shared, carry, results = loop.step(list(products), carry, list(fixed), [*map(list, now)])
        pairs = zip(results, loop.outputs, strict=True)
        return (shared, carry), [jnp.stack(tiles).astype(dtype) for tiles, (_, dtype) in pairs]

    shared = [jnp.zeros_like(carry[0])] * len(weights) if loop.reverse else [carry[0]]
    steps = [*map(by_time, inputs)]
    (_, last), outputs = jax.lax.scan(step, (shared, list(carry)), steps, reverse=loop.reverse)
    return jnp.stack(last), [jnp.moveaxis(a, 0, 2).reshape(a.shape[1], units, -1) for a in outputs]
