"""The hoisted schedule's two loops, each as one kernel.

The products' operands are rounded to float16, which has the digits of a GPU's default TF32 but not
its range. Gradients are rescaled at every step. The forward pass reports whether its operands
stayed in range, and where they did not, the caller takes the scan for both passes.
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
from jaxnn.recurrent.gated import GatedCell, GatedParams
from jaxnn.recurrent.kernels.persistent_loop import MOST_UNITS, Loop, Tiles, run_loop
from jaxnn.recurrent.kernels.planes import Planes
from jaxnn.recurrent.kernels.tile_functions import NotPointwiseError, TileFunction
from jaxnn.recurrent.plain_scan import Flags, Operands, apply_reset, entering_states

_MOST_GATES = 4
# Float16 keeps its digits down to 6e-5.
_SMALLEST_SIZE = 1e-4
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
    if has_jumps and params.hidden_weights.dtype == _F32:
        return "its gates have a kink, as a ReLU has, where rounding would change the gradient"
    return platform_obstacle()


def forward(
    cell: GatedCell, operands: Operands, flags: Flags, records: bool
) -> tuple[PyTree, list[Array], Array | None]:
    """The last state, each part of the state after every step, and the tape for `backward`.

    Unless it `records`, there is no tape, and the only part is `h`.
    """
    params, xs, half = operands.params, operands.xs, _half(operands)
    planes, G = Planes(xs.shape[1], cell.hidden), cell.gate_count
    gates, apart = _gates(cell, params), _gates_apart(cell, operands)
    start = jax.tree.leaves(_first_state(operands, flags))
    restart = [] if flags.reset is None else jax.tree.leaves(operands.restart)
    biases = [b for both in (params.bias, params.hidden_bias) for b in _by_gate(both, G)]

    def step(products: Tiles, old: Tiles, fixed: Tiles, now: list[Tiles]) -> tuple:
        (mask, reset), rest = _read_flags(flags, now[-1]), fixed[len(biases) :]
        from_input = list(map(jnp.add, now[0], fixed[:G]))
        from_hidden = products
        if params.hidden_bias is not None:
            from_hidden = list(map(jnp.add, products, fixed[G:]))
        state = select(mask, gates(rest[len(restart) :], from_input, from_hidden, old), old)
        entering = apply_reset(reset, rest[: len(restart)], state)
        tape = [h if g in apart else from_input[g] + h for g, h in enumerate(from_hidden)]
        results = [[part] for part in state] + [tape + [from_input[g] for g in apart]]
        return entering[:1], entering, results[: len(outputs)]

    outputs = [(1, part.dtype) for part in start] + [(G + len(apart), xs.dtype)]
    outputs = outputs if records else outputs[:1]
    last, results = run_loop(
        Loop(step, outputs, reverse=False),
        planes.weights(params.hidden_weights, half, "edge"),
        planes.stack(start, _F32),
        planes.stack(biases + restart + gates.fixed, _F32),
        [planes.pad_sequences(xs) @ planes.pad_units(params.input_weights)],
        planes.flags(_step_flags(flags)),
    )
    state = _like(operands.state, [part[0] for part in planes.unstack(last)])
    return state, list(map(planes.trim, results[: len(start)])), results[-1] if records else None


def blank_tape(cell: GatedCell, operands: Operands) -> Array:
    """Zeros, shaped as the tape is."""
    time, batch, _ = operands.xs.shape
    sequences, units = Planes(batch, cell.hidden).padded
    count = cell.gate_count + len(_gates_apart(cell, operands))
    return jnp.zeros((time, sequences, count * units), operands.xs.dtype)


def stayed_in_range(operands: Operands, flags: Flags, hs: Array) -> Array:
    """Whether half precision held the weights, and the `h` that entered each step."""
    state, restart = (jax.tree.leaves(tree)[0] for tree in (operands.state, operands.restart))
    entering = entering_states(operands._replace(state=state, restart=restart), flags, hs)

    def fits(values: Array) -> Array:
        sizes = jnp.abs(values.astype(_F32))
        usual, largest = sizes.mean((-2, -1)), sizes.max((-2, -1))
        is_small = (usual < _SMALLEST_SIZE) & (largest > 0)
        return jnp.all((largest < float(jnp.finfo(jnp.float16).max)) & ~is_small)

    if _half(operands) == jnp.bfloat16:
        return jnp.bool_(True)
    return fits(entering) & fits(operands.params.hidden_weights)


def backward(
    cell: GatedCell, operands: Operands, flags: Flags, states: PyTree, tape: Array, d_outputs: tuple
) -> Operands:
    """The gradient of every operand."""
    params, xs, *_ = operands
    planes, G = Planes(xs.shape[1], cell.hidden), cell.gate_count
    entering, apart = entering_states(operands, flags, states), _gates_apart(cell, operands)
    olds, d_last = jax.tree.leaves(entering), jax.tree.leaves(d_outputs[0])
    pullback, has_extra = _pullback(cell, params), bool(jax.tree.leaves(params.extra))

    def projections(taped: list[Array]) -> tuple[list[Array], list[Array]]:
        own = dict(zip(apart, taped[G:], strict=True))
        return [own.get(g, jnp.zeros_like(taped[0])) for g in range(G)], taped[:G]

    def step(_: Tiles, carry: Tiles, fixed: Tiles, now: list[Tiles]) -> tuple:
        taped, (d_y,), *parts = now
        old, (mask, reset) = [part[0] for part in parts[: len(olds)]], _read_flags(flags, now[-1])
        d, d_restart = carry[: len(old)], carry[len(old) :]
        if reset is not None:
            d_restart = list(map(jnp.add, d_restart, zero_masked(reset, d)))
            d = select(reset, list(map(jnp.zeros_like, d)), d)
        d = [d[0] + d_y, *d[1:]]
        d_new = zero_masked(mask, d)
        d_input, d_hidden, d_old = pullback(fixed, *projections(taped), old, d_new)
        results = [d_hidden, *[d_input] * bool(apart), *[d_new] * has_extra]
        return d_hidden, select(mask, d_old, d) + d_restart, results

    carry = d_last + [jnp.zeros_like(d) for d in d_last if flags.reset is not None]
    d_ys = zero_masked(flags.mask, d_outputs[1])
    outputs = [(G, xs.dtype)] * (1 + bool(apart)) + [(len(olds), _F32)] * has_extra
    last, results = run_loop(
        Loop(step, outputs, reverse=True),
        planes.weights(params.hidden_weights, _half(operands), "constant"),
        planes.stack(carry, _F32, "constant"),
        planes.stack(pullback.fixed, _F32),
        [
            tape,
            planes.stack([d_ys], d_ys.dtype, "constant"),
            *(planes.stack([old], old.dtype) for old in olds),
        ],
        planes.flags(_step_flags(flags)),
    )

    hidden_delta = planes.trim(results[0])
    input_delta = planes.trim(results[1]) if apart else hidden_delta
    d_params = weight_gradients(Rows(), params, xs, olds[0], input_delta, hidden_delta)
    if has_extra:
        given = *projections(planes.unstack(tape)), entering
        _, pull = jax.vjp(lambda extra: cell.update(*given, extra), params.extra)
        (d_extra,) = pull(_like(entering, planes.unstack(results[-1])))
        d_params = d_params.replace(extra=d_extra)
    d_first = [d[0] for d in planes.unstack(last)]
    d_start, d_restart = _before_the_first_step(flags, d_first[: len(olds)], d_first[len(olds) :])
    gradients = d_params, input_delta @ params.input_weights.T, d_start, d_restart
    return _like(operands, jax.tree.leaves(gradients))


def _gates_apart(cell: GatedCell, operands: Operands) -> list[int]:
    """The gates that do more than add their two projections. For the rest, the tape has the sum."""
    summed = summed_gates(cell, operands.params, operands.xs[0], operands.state)
    return [gate for gate, only_adds in enumerate(summed) if not only_adds]


def _by_gate(bias: Array | None, gates: int) -> list[Array]:
    return [] if bias is None else jnp.split(bias, gates)


def _gates(cell: GatedCell, params: GatedParams) -> TileFunction:
    """`(from_input, from_hidden, state) -> state`."""
    update, projection, state = _for_one_sequence(cell, params)
    return TileFunction(update, (projection, projection, state), cell.hidden)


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


def _like(tree: PyTree, leaves: list[Array]) -> PyTree:
    return cast_like(jax.tree.unflatten(jax.tree.structure(tree), leaves), tree)
