"""Which ways a cell can be run through time, and the choice between them."""

import math
from typing import Literal, TypeAlias, cast, get_args

import jax

from jaxnn.core import Cell, PyTree
from jaxnn.recurrent.composites import Composite
from jaxnn.recurrent.gated import GatedCell
from jaxnn.recurrent.kernels.fused_scan import obstacle
from jaxnn.recurrent.linear import LinearCell

Schedule: TypeAlias = Literal["plain", "stepwise", "hoisted", "parallel", "fused"]

# On a CPU, hoisting pays only while launching a step's kernels costs more than running them.
_LARGEST_HOISTED_CPU_STATE = 64
_REASONS = {
    "plain": "only a GatedCell or a LinearCell with the standard step allows another",
    "stepwise": "a CPU does best to finish each step while its arrays are in the cache",
    "hoisted": "each operation inside the loop costs more to launch than to run",
    "parallel": "an accelerator has cores enough for all steps at once",
}


def choose_schedule(cell: Cell, batch_shape: tuple[int, ...]) -> Schedule:
    """The schedule that `unroll` takes on the default device.

    >>> from jaxnn.recurrent import LSTM
    >>> choose_schedule(LSTM(8, 32), batch_shape=(1,))
    'hoisted'
    """
    if isinstance(cell, Composite):
        raise TypeError(f"Each cell of a {type(cell).__name__} has its own schedule: ask for one.")
    schedules, on_cpu = schedules_of(cell), jax.default_backend() == "cpu"
    if "parallel" in schedules:  # it does twice the work, which pays only on thousands of cores
        return "hoisted" if on_cpu else "parallel"
    if "stepwise" in schedules:
        state_size = math.prod(batch_shape) * cast(GatedCell, cell).hidden
        return "stepwise" if on_cpu and state_size > _LARGEST_HOISTED_CPU_STATE else "hoisted"
    return "plain"


def explain_schedule(cell: Cell, params: PyTree, batch_shape: tuple[int, ...]) -> str:
    """Which schedule `unroll` takes and why, and what `schedule="fused"` would do instead.

    >>> from jaxnn.recurrent import LSTM
    >>> cell = LSTM(8, 600)
    >>> print(explain_schedule(cell, jax.eval_shape(cell.init, jax.random.key(0)), (1,)))
    It takes ...
    "fused" would run "hoisted": the kernel takes up to 512 units and 4 gates.
    """
    schedule = choose_schedule(cell, batch_shape)
    first = f'It takes "{schedule}": {_REASONS[schedule]}.'
    if "fused" not in schedules_of(cell):
        return first
    if found := obstacle(cast(GatedCell, cell), params):
        return f'{first}\n"fused" would run "hoisted": {found}.'
    return f'{first}\n"fused" would run the kernel, which has not been tried on a GPU.'


def schedules_of(cell: Cell) -> tuple[Schedule, ...]:
    """All that a cell allows. The fast ones never call `step`, so overriding it rules them out."""
    projections = "project_input", "project_hidden", "split_gates"
    if inherits(cell, GatedCell, "step", "advance", *projections):
        return (
            ("plain",)
            if cast(GatedCell, cell).reproject
            else ("plain", "stepwise", "hoisted", "fused")
        )
    return ("plain", "hoisted", "parallel") if inherits(cell, LinearCell, "step") else ("plain",)


def inherits(cell: Cell, base: type, *methods: str) -> bool:
    """Whether a cell is of a class, and leaves these methods of it as they are."""
    return isinstance(cell, base) and all(
        getattr(type(cell), method) is getattr(base, method) for method in methods
    )


def check_schedule(cell: Cell, schedule: Schedule) -> None:
    """Require a schedule that the cell allows."""
    if schedule not in get_args(Schedule):
        raise ValueError(f"schedule must be one of {get_args(Schedule)}, got {schedule!r}.")
    if schedule not in schedules_of(cell):
        kind = "LinearCell" if schedule == "parallel" else "GatedCell"
        raise ValueError(
            f"The {schedule} schedule needs a {kind} with the standard step; "
            f"{cell} allows {schedules_of(cell)}."
        )
