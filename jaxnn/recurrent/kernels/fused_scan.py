"""The hoisted schedule's two loops, each as one kernel.

The products' operands are rounded to float16, which has the digits of a GPU's default TF32 but not
its range. So gradients are first scaled to a size near 1, and each pass reports whether its
operands stayed in range. Where they did not, the caller takes the scan.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.arrays import cast_like, select, zero_masked
from jaxnn.core.mosaic import platform_obstacle
from jaxnn.recurrent.fast.bptt import weight_gradients
from jaxnn.recurrent.fast.gate_derivatives import summed_gates
from jaxnn.recurrent.fast.layouts import Rows
from jaxnn.recurrent.gated import GatedCell, GatedParams, Projection
from jaxnn.recurrent.kernels.persistent_loop import MOST_UNITS, Loop, Tiles, run_loop
from jaxnn.recurrent.kernels.planes import Planes
from jaxnn.recurrent.kernels.tile_functions import NotPointwiseError, TileFunction
from jaxnn.recurrent.plain_scan import Flags, Operands, apply_reset, entering_states

# Shared memory holds a few steps of the backward pass, with up to so many bytes for each unit.
_MOST_GATES, _MOST_BYTES = 4, 40
# Float16 keeps its digits down to 6e-5.
_SMALLEST_SIZE = 2e-4
_GRADIENT_SIZE = 4
_F32 = jnp.float32


def obstacle(cell: GatedCell, params: GatedParams) -> str | None:
    """Why the kernel cannot run this cell here, if it cannot."""
    start = jax.eval_shape(lambda p: cell.initial_state(p, ()), params)
    state = jax.tree.leaves(start)
    if cell.hidden > MOST_UNITS or cell.gate_count > _MOST_GATES:
        return f"the kernel takes up to {MOST_UNITS} units and {_MOST_GATES} gates"
    if any(leaf.shape != (cell.hidden,) for leaf in state):
        return "its state is not one number a unit"
    if cell.recurrent_dropout or cell.zoneout:
        return "the kernel has no recurrent dropout or zoneout"
    precision = jax.config.values["jax_default_matmul_precision"]
    if params.hidden_weights.dtype == jnp.float64 or precision not in (None, "default", "bfloat16"):
        return "more precision is asked for than the kernel's products have"
    try:
        has_jumps = _pullback(cell, jax.tree.map(jnp.zeros_like, params)).has_jumps
    except NotPointwiseError as error:
        return str(error)
    if has_jumps and params.hidden_weights.dtype == _F32:
        return "its gates have a kink, as a ReLU has, where rounding would change the gradient"
    summed = summed_gates(cell, params, jnp.zeros(cell.inputs), start)
    projections, copies = 2 * len(summed) - sum(summed), 1 + bool(jax.tree.leaves(params.extra))
    if 6 * projections + 4 * copies * len(state) > _MOST_BYTES:
        return "its gates and its state are too many for the chip's shared memory"
    return platform_obstacle()


def forward(
    cell: GatedCell, operands: Operands, flags: Flags, from_inputs: Projection
) -> tuple[PyTree, Array]:
    """The state after every step, and whether it can be trusted."""
    params, half, whole = operands.params, _half(operands), operands.xs.dtype
    planes = Planes(operands.xs.shape[1], cell.hidden)
    gates = _gates(cell, params)
    start = jax.tree.leaves(_first_state(operands, flags))
    restart = [] if flags.reset is None else jax.tree.leaves(operands.restart)

    def step(products: Tiles, old: Tiles, fixed: Tiles, now: list[Tiles]) -> tuple:
        mask, reset = _read_flags(flags, now[-1])
        state = select(mask, gates(fixed[len(restart) :], now[0], products, old), old)
        entering = apply_reset(reset, fixed[: len(restart)], state)
        return entering[:1], entering, [state]

    _, (states,) = run_loop(
        Loop(step, [(len(start), _F32)], reverse=False),
        planes.weights(params.hidden_weights, half, transposed=False),
        planes.stack(start, _F32),
        planes.stack(restart + gates.fixed, _F32),
        [planes.stack(from_inputs, whole), *planes.flags(_step_flags(flags), half)],
    )
    leaves = planes.unstack(states)
    return _like(operands.state, leaves), _in_range(leaves[0], half)


def backward(
    cell: GatedCell, operands: Operands, flags: Flags, saved: tuple, d_outputs: tuple
) -> tuple[Operands, Array]:
    """The gradient of every operand, and whether it can be trusted."""
    (params, xs, start, _), (from_inputs, states) = operands, saved
    planes, half, G = Planes(xs.shape[1], cell.hidden), _half(operands), cell.gate_count
    entering = entering_states(operands, flags, states)
    olds = jax.tree.leaves(entering)
    from_hiddens = cell.project_hidden(params, olds[0])

    # Where the gates only add a gate's two projections, one plane serves for both.
    apart = [g for g, summed in enumerate(summed_gates(cell, params, xs[0], start)) if not summed]
    sums = [h if g in apart else h + from_inputs[g] for g, h in enumerate(from_hiddens)]
    d_last, d_ys = jax.tree.leaves(d_outputs[0]), zero_masked(flags.mask, d_outputs[1])
    largest = jnp.max(jnp.stack([jnp.abs(d).max().astype(_F32) for d in (*d_last, d_ys)]))
    scale = jnp.ldexp(_F32(_GRADIENT_SIZE), -jnp.frexp(largest)[1])
    pullback, has_extra = _pullback(cell, params), bool(jax.tree.leaves(params.extra))

    def step(products: Tiles, carry: Tiles, fixed: Tiles, now: list[Tiles]) -> tuple:
        (*projections, d_y), old, (mask, reset) = *now[:2], _read_flags(flags, now[-1])
        d, d_restart = [sum(products, carry[0]), *carry[1 : len(old)]], carry[len(old) :]
        if reset is not None:
            d_restart = list(map(jnp.add, d_restart, zero_masked(reset, d)))
            d = select(reset, list(map(jnp.zeros_like, d)), d)
        d[0] += d_y
        own, d_new = dict(zip(apart, projections[G:], strict=True)), zero_masked(mask, d)
        from_input = [own.get(g, jnp.zeros_like(d_y)) for g in range(G)]
        d_input, d_hidden, d_old = pullback(fixed, from_input, projections[:G], old, d_new)
        results = [d_hidden + [d_input[g] for g in apart], *[d_new] * has_extra]
        return d_hidden, select(mask, d_old, d) + d_restart, results

    carry = [scale * d for d in d_last] + [0 * d for d in d_last if flags.reset is not None]
    projections = planes.stack(sums + [from_inputs[g] for g in apart], xs.dtype)
    last, (deltas, *d_news) = run_loop(
        Loop(step, [(G + len(apart), half), *[(len(olds), _F32)] * has_extra], reverse=True),
        planes.weights(params.hidden_weights, half, transposed=True),
        planes.stack(carry, _F32, "constant"),
        planes.stack(pullback.fixed, _F32),
        [
            jnp.concatenate([projections, planes.stack([scale * d_ys], xs.dtype, "constant")]),
            planes.stack(olds, _F32),
            *planes.flags(_step_flags(flags), half),
        ],
    )

    by_gate = planes.unstack(deltas)
    own = dict(zip(apart, by_gate[G:], strict=True))
    hidden_delta = jnp.concatenate(by_gate[:G], -1)
    input_delta = jnp.concatenate([own.get(g, by_gate[g]) for g in range(G)], -1)
    d_params = weight_gradients(Rows(), params, xs, olds[0], input_delta, hidden_delta)
    if has_extra:
        _, pull = jax.vjp(
            lambda extra: cell.update(from_inputs, from_hiddens, entering, extra), params.extra
        )
        (d_extra,) = pull(_like(entering, planes.unstack(d_news[0])))
        d_params = d_params.replace(extra=d_extra)
    d_first = [d[0] for d in planes.unstack(last)]
    d_first[0] += hidden_delta[0] @ params.hidden_weights.T.astype(_F32)
    d_start, d_restart = _before_the_first_step(flags, d_first[: len(olds)], d_first[len(olds) :])
    scaled = d_params, input_delta @ params.input_weights.T.astype(_F32), d_start, d_restart
    gradients = _like(operands, [d / scale for d in jax.tree.leaves(scaled)])
    return gradients, _in_range(hidden_delta, half) & _in_range(input_delta, half)


def _gates(cell: GatedCell, params: GatedParams) -> TileFunction:
    """`(from_input, h·U, state) -> state`."""
    update, projection, state = _for_one_sequence(cell, params)

    def with_bias(from_input: Tiles, products: Tiles, state: Tiles) -> Tiles:
        if params.hidden_bias is not None:
            biases = jnp.split(params.hidden_bias.astype(_F32), len(products))
            products = list(map(jnp.add, products, biases))
        return update(from_input, products, state)

    return TileFunction(with_bias, (projection, projection, state), cell.hidden)


def _pullback(cell: GatedCell, params: GatedParams) -> TileFunction:
    """`(from_input, from_hidden, state, d_state)` to the gradients of the first three."""
    update, projection, state = _for_one_sequence(cell, params)

    def pull(*arguments: Tiles) -> tuple:
        return jax.vjp(update, *arguments[:3])[1](arguments[3])

    return TileFunction(pull, (projection, projection, state, state), cell.hidden)


def _for_one_sequence(cell: GatedCell, params: GatedParams) -> tuple:
    """The gate function on lists of arrays, and the types of a projection and of a state."""
    leaves, structure = jax.tree.flatten(
        jax.eval_shape(lambda p: cell.initial_state(p, ()), params)
    )
    units = jax.ShapeDtypeStruct((cell.hidden,), _F32)

    def update(from_input: Tiles, from_hidden: Tiles, state: Tiles) -> Tiles:
        old = jax.tree.unflatten(structure, state)
        return jax.tree.leaves(cell.update(from_input, from_hidden, old, params.extra))

    return update, [units] * cell.gate_count, [units] * len(leaves)


def _step_flags(flags: Flags) -> list[Array]:
    """The mask, and the reset that follows each step, where there are such."""
    mask, reset, _ = flags
    return jax.tree.leaves((mask, None if reset is None else jnp.pad(reset[1:], ((0, 1), (0, 0)))))


def _read_flags(flags: Flags, tiles: Tiles) -> tuple[Array | None, Array | None]:
    mask = None if flags.mask is None else tiles[0] > 0
    return mask, None if flags.reset is None else tiles[-1] > 0


def _first_state(operands: Operands, flags: Flags) -> PyTree:
    first_reset = None if flags.reset is None else flags.reset[0]
    return apply_reset(first_reset, operands.restart, operands.state)


def _before_the_first_step(flags: Flags, d_state: Tiles, d_restart: Tiles) -> tuple[Tiles, Tiles]:
    if flags.reset is None:
        return d_state, list(map(jnp.zeros_like, d_state))
    restarted = zero_masked(flags.reset[0], d_state)
    return zero_masked(~flags.reset[0], d_state), list(map(jnp.add, d_restart, restarted))


def _half(operands: Operands) -> type:
    return jnp.bfloat16 if operands.xs.dtype == jnp.bfloat16 else jnp.float16


def _in_range(values: Array, half: type) -> Array:
    size, largest = jnp.sqrt(jnp.mean(values**2)), jnp.abs(values).max()
    return (largest < float(jnp.finfo(half).max)) & (size > _SMALLEST_SIZE)


def _like(tree: PyTree, leaves: list[Array]) -> PyTree:
    return cast_like(jax.tree.unflatten(jax.tree.structure(tree), leaves), tree)
