"""Stand-ins for what the interpreter cannot run, and for the whole loop, which it runs slowly."""

import collections
import queue

import jax
import jax.numpy as jnp
import numpy as np


def mma(total, weights, operand):
    return total + jnp.matmul(weights, operand, preferred_element_type=jnp.float32)


def from_product(product):
    """A thread's rows `r` and `r + 8` of its warp's 16 become the units `2r` and `2r + 1`."""
    return product.reshape(4, 2, 8, 8).transpose(3, 0, 2, 1).reshape(8, 64)


class Mailbox:
    """Passes the tiles through queues on the host, where each block is a thread."""

    def __init__(self):
        self.queues, self.outgoing = collections.defaultdict(queue.Queue), []

    def send(self, mailbox, tile, turn, receiver):
        self.outgoing.append((receiver, tile))

    def wait(self, mailbox, turn):
        (receivers, tiles), self.outgoing = zip(*self.outgoing, strict=True), []

        def exchange(block, tiles):
            for receiver, tile in zip(receivers, np.asarray(tiles), strict=True):
                self.queues[int(block), receiver].put(tile)
            return np.stack([self.queues[s, int(block)].get(timeout=60) for s in range(len(tiles))])

        tiles = jnp.stack(tiles)
        self.come = jax.pure_callback(exchange, tiles, jax.lax.axis_index("block"), tiles)
        if tiles.dtype != jnp.float32:
            mailbox.slots[turn & 1] = self.come

    def total(self, mailbox, turn):
        return self.come.sum(0)


def run_loop(loop, weights, carry, fixed, inputs, flags):
    """As `persistent_loop.run_loop`, with all units and sequences in one tile."""
    units, half = len(weights), weights.dtype
    matrix = weights.reshape(units, -1).astype(jnp.float32)

    def split(stack, width=units):
        starts = np.arange(0, stack.shape[-1], width)
        planes = [stack[:, start : start + width].astype(jnp.float32) for start in starts]
        return [jnp.tile(plane, (1, units // width)) for plane in planes]

    def multiply(operands):
        joined, size = jnp.concatenate(operands, 1), 1
        if loop.reverse:
            by_block = jnp.abs(jnp.stack(operands)).reshape(len(operands), -1, units // 64, 64)
            size = jnp.ldexp(1.0, jnp.maximum(jnp.frexp(by_block.max((0, 3)))[1] - 15, -126))
            size = jnp.tile(jnp.repeat(size, 64, 1), (1, len(operands)))
        rounded = (joined / size).astype(half).astype(jnp.float32) * size
        return split(jnp.matmul(rounded, matrix.T if loop.reverse else matrix, precision="highest"))

    def step(carry, now):
        given = [*map(split, now[0]), *(split(stack, 64) for stack in now[1])]
        products = [] if loop.reverse else multiply(carry[:1])
        operands, carry, results = loop.step(products, carry, split(fixed[0]), given)
        if loop.reverse:
            carry = [carry[0] + multiply(operands)[0], *carry[1:]]
        pairs = zip(results, loop.outputs, strict=True)
        return carry, [jnp.concatenate(tiles, 1).astype(dtype) for tiles, (_, dtype) in pairs]

    last, outputs = jax.lax.scan(step, split(carry[0]), (inputs, flags), reverse=loop.reverse)
    return jnp.concatenate(last, 1)[None], outputs
