"""The hoisted schedule's two loops, each as one kernel.

The products' operands are rounded to float16, which has the digits of a GPU's default TF32 but not
its range. So the weights are rescaled once, and the gradients at every step. Where `h` leaves the
range, the caller repeats the forward pass with the scan.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core import PyTree
from jaxnn.core.arrays import add_bias, cast_like, select, zero_masked
from jaxnn.core.mosaic import platform_obstacle
from jaxnn.recurrent.fast.bptt import weight_gradients
from jaxnn.recurrent.fast.gate_derivatives import summed_gates
from jaxnn.recurrent.fast.layouts import Rows
from jaxnn.recurrent.gated import GatedCell, GatedParams
from jaxnn.recurrent.kernels.persistent_loop import MOST_UNITS, Loop, Tiles, run_loop
from jaxnn.recurrent.kernels.planes import Planes
from jaxnn.recurrent.kernels.tile_functions import NotPointwiseError, TileFunction
from jaxnn.recurrent.plain_scan import Flags, Operands, apply_reset, entering_states

_MOST_GATES = 4
# Float16 keeps its digits down to 6e-5.
_SMALLEST_SIZE = 1e-4
# Larger weights would magnify what it loses of the units that are below that.
_LARGEST_WEIGHT = 1e3
_F32 = jnp.float32


def obstacle(cell: GatedCell, params: GatedParams) -> str | None:
    """Why the kernel cannot run this cell here, if it cannot."""
    state = jax.tree.leaves(jax.eval_shape(lambda p: cell.initial_state(p, ()), params))
    if cell.hidden > MOST_UNITS or cell.gate_count > _MOST_GATES:
        return f"the kernel takes up to {MOST_UNITS} units and {_MOST_GATES} gates"
    if any(leaf.shape != (cell.hidden,) for leaf in state):
        return "its state is not one number a unit"
    if cell.recurrent_dropout or cell.zoneout:
        return "the kernel has no recurrent dropout or zoneout"
    precision = jax.config.values["jax_default_matmul_precision"]
    dtypes = {leaf.dtype for leaf in jax.tree.leaves((params, state))}
    if jnp.dtype("float64") in dtypes or precision not in (None, "default", "bfloat16"):
        return "more precision is asked for than the kernel's products have"
    try:
        has_jumps = _pullback(cell, jax.tree.map(jnp.zeros_like, params)).has_jumps
    except NotPointwiseError as error:
        return str(error)
    except (IndexError, TypeError, ValueError) as error:
        return f"its gates fail on a lone sequence in float32 ({error})"
    if has_jumps and params.hidden_weights.dtype == _F32:
        return "its gates have a kink, as a ReLU has, where rounding would change the gradient"
    return platform_obstacle()


def forward(
    cell: GatedCell, operands: Operands, flags: Flags, records: bool
) -> tuple[PyTree, list[Array]]:
    """The last state; and after every step `h`, or if it `records`, each part of the state."""
    params, xs, *_ = operands
    planes, gates = Planes(xs.shape[1], cell.hidden), _gates(cell, params)
    weights, size = planes.weights(params.hidden_weights, _half(operands), "edge")
    start = jax.tree.leaves(_first_state(operands, flags))
    restart = [] if flags.reset is None else jax.tree.leaves(operands.restart)
    outputs = [(1, part.dtype) for part in (start if records else start[:1])]

    def step(products: Tiles, old: Tiles, fixed: Tiles, now: list[Tiles]) -> tuple:
        (mask, reset), (size, *fixed) = _read_flags(flags, now[-1]), fixed
        new = gates(fixed[len(restart) :], now[0], [size * tile for tile in products], old)
        state = select(mask, new, old)
        entering = apply_reset(reset, fixed[: len(restart)], state)
        return entering[:1], entering, [[part] for part in state[: len(outputs)]]

    last, states = run_loop(
        Loop(step, outputs, reverse=False),
        weights,
        planes.stack(start, _F32),
        planes.stack([size, *restart, *gates.fixed], _F32),
        [planes.product([xs], [params.input_weights])],
        planes.flags(_step_flags(flags)),
    )
    state = _like(operands.state, [part[0] for part in planes.unstack(last)])
    return state, list(map(planes.trim, states))


def stayed_in_range(operands: Operands, flags: Flags, hs: Array) -> Array | bool:
    """Whether half precision held the `h` that entered each step."""
    if _half(operands) == jnp.bfloat16:
        return True
    state, restart = (jax.tree.leaves(tree)[0] for tree in (operands.state, operands.restart))
    sizes = jnp.abs(entering_states(operands._replace(state=state, restart=restart), flags, hs))
    usual, largest = sizes.mean((1, 2), _F32), sizes.max((1, 2))
    fits = (largest < jnp.finfo(jnp.float16).max) & ((usual > _SMALLEST_SIZE) | (largest == 0))
    return fits.all() & (jnp.abs(operands.params.hidden_weights).max() < _LARGEST_WEIGHT)


def backward(
    cell: GatedCell, operands: Operands, flags: Flags, states: PyTree, d_outputs: tuple
) -> Operands:
    """The gradient of every operand. The projections are computed again, for all steps at once."""
    params, xs, start, _ = operands
    planes, pullback = Planes(xs.shape[1], cell.hidden), _pullback(cell, params)
    weights, size = planes.weights(params.hidden_weights, _half(operands), "constant")
    entering, has_extra = (
        entering_states(operands, flags, states),
        bool(jax.tree.leaves(params.extra)),
    )
    olds, d_last = jax.tree.leaves(entering), jax.tree.leaves(d_outputs[0])

    # Where the gates only add their two projections, one product and one δ serve for both.
    factors, matrices = [olds[0], xs], [params.hidden_weights, params.input_weights]
    sides = [slice(2)] if all(summed_gates(cell, params, xs[0], start)) else [slice(1), slice(1, 2)]
    projections = [planes.product(factors[side], matrices[side]) for side in sides]

    def both(given: list[Tiles]) -> tuple[Tiles, Tiles]:
        return given[1] if len(sides) == 2 else list(map(jnp.zeros_like, given[0])), given[0]

    def step(_: Tiles, carry: Tiles, fixed: Tiles, now: list[Tiles]) -> tuple:
        d_y, *old = (planes[0] for planes in now[len(sides) : len(sides) + 1 + len(olds)])
        (mask, reset), (size, *fixed) = _read_flags(flags, now[-1]), fixed
        d, d_restart = carry[: len(old)], carry[len(old) :]
        if reset is not None:
            d_restart = list(map(jnp.add, d_restart, zero_masked(reset, d)))
            d = select(reset, list(map(jnp.zeros_like, d)), d)
        d = [d[0] + d_y, *d[1:]]
        d_new = zero_masked(mask, d)
        d_input, d_hidden, d_old = pullback(fixed, *both(now), old, d_new)
        results = [d_hidden, d_input][: len(sides)] + [d_new] * has_extra
        return [size * tile for tile in d_hidden], select(mask, d_old, d) + d_restart, results

    carry = d_last + [jnp.zeros_like(d) for d in d_last if flags.reset is not None]
    d_ys = zero_masked(flags.mask, d_outputs[1])
    outputs = [(cell.gate_count, xs.dtype)] * len(sides) + [(len(olds), _F32)] * has_extra
    last, results = run_loop(
        Loop(step, outputs, reverse=True),
        weights,
        planes.stack(carry, _F32, "constant"),
        planes.stack([size, *pullback.fixed], _F32),
        [
            *projections,
            planes.stack([d_ys], d_ys.dtype, "constant"),
            *(planes.stack([old], old.dtype) for old in olds),
        ],
        planes.flags(_step_flags(flags)),
    )

    deltas = list(map(planes.trim, results[: len(sides)]))
    d_params = weight_gradients(Rows(), params, xs, olds[0], deltas[-1], deltas[0])
    if has_extra:
        given = *_add_biases(params, *both(list(map(planes.unstack, projections)))), entering
        _, pull = jax.vjp(lambda extra: cell.update(*given, extra), params.extra)
        (d_extra,) = pull(_like(entering, planes.unstack(results[-1])))
        d_params = d_params.replace(extra=d_extra)
    d_first = [d[0] for d in planes.unstack(last)]
    d_start, d_restart = _before_the_first_step(flags, d_first[: len(olds)], d_first[len(olds) :])
    gradients = d_params, deltas[-1] @ params.input_weights.T, d_start, d_restart
    return _like(operands, jax.tree.leaves(gradients))


def _gates(cell: GatedCell, params: GatedParams) -> TileFunction:
    """`(x·W, h·U, state) -> state`."""
    update, projection, state = _for_one_sequence(cell, params)
    return TileFunction(update, (projection, projection, state), cell.hidden)


def _pullback(cell: GatedCell, params: GatedParams) -> TileFunction:
    """`(x·W, h·U, state, d_state)` to the gradients of the first three."""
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
        given = *_add_biases(params, from_input, from_hidden), jax.tree.unflatten(structure, state)
        return jax.tree.leaves(cell.update(*given, params.extra))

    return update, [units] * cell.gate_count, [units] * len(leaves)


def _add_biases(params: GatedParams, from_input: Tiles, from_hidden: Tiles) -> tuple[Tiles, Tiles]:
    def add(products: Tiles, bias: Array | None) -> Tiles:
        if bias is None:
            return products
        return list(map(add_bias, products, jnp.split(bias.astype(_F32), len(products))))

    return add(from_input, params.bias), add(from_hidden, params.hidden_bias)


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


def _like(tree: PyTree, leaves: list[Array]) -> PyTree:
    return cast_like(jax.tree.unflatten(jax.tree.structure(tree), leaves), tree)
