"""What the drivers (`unroll`, `sample`, `fit`) ask of the rules that they run."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

from jax import Array

from jaxnn.core.mean import Mean

PyTree: TypeAlias = Any

Loss: TypeAlias = Callable[[PyTree, PyTree, Any], Array | Mean]
"""`loss(params, batch, key)`: the mean over the batch's rows, or a `Mean`.

The key is `None` in validation.
"""


@runtime_checkable
class Feedforward(Protocol):
    """A model without state. If `apply` takes a `key`, it is given one in training.

    One that reads integers `[...]` instead of vectors says how many kinds in `tokens`.
    """

    def init(self, key: Array) -> PyTree:
        """Draw the parameters."""

    def apply(self, params: PyTree, x: Array, /) -> Array:
        """From `[..., inputs]` to `[..., outputs]`."""


@runtime_checkable
class Cell(Protocol):
    """One time step of a recurrent network. A cell is hashable and holds no parameters."""

    def init(self, key: Array) -> PyTree:
        """Draw the parameters."""

    def initial_state(self, params: PyTree, batch_shape: tuple[int, ...]) -> PyTree:
        """The state before a sequence: arrays whose shapes start with `batch_shape`."""

    def step(
        self, params: PyTree, state: PyTree, x: Array, key: Array | None = None
    ) -> tuple[PyTree, PyTree]:
        """Read `x: [..., inputs]`; return the next state and the output."""


@runtime_checkable
class Objective(Protocol):
    """A loss with state, such as a recurrent state or persistent chains.

    The state is carried from batch to batch and never differentiated. Validation has a state of
    its own, and `None` for a key. `fit` also looks for three optional members:

    - `check_data(data)` raises if the values do not suit the objective.
    - `window`, an int, says that the data is `[streams, time, ...]`. Batches are then that many
      consecutive time steps, never shuffled, and the state starts afresh with each epoch.
    - `uncentre(state, change)` is a linear map from a change in other coordinates to the change
      of the parameters. The optimiser then works in those coordinates.
    """

    def init(self, key: Array | None, params: PyTree, batch: PyTree) -> PyTree:
        """The first state, given the first batch."""

    def step(
        self, params: PyTree, state: PyTree, batch: PyTree, key: Array | None
    ) -> tuple[Mean, PyTree]:
        """The loss on `batch`, and the state for the next one."""


class Sampler(Protocol):
    """One Markov transition of an energy model's chains. A sampler is hashable."""

    def step(
        self,
        key: Array,
        model: Any,
        params: PyTree,
        state: Array,
        temperature: Array,
        clamp: Array | None,
    ) -> tuple[Array, PyTree]:
        """Move `state: [chains, units]`, except where `clamp` is true; return it and any info."""
